"""hcl: declare compute stages, schedule them, then run, simulate or emit them."""

from __future__ import annotations

import ast
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

_SOURCE = Path(__file__).with_suffix(".py")

# Each of these is carried out when its name is first used, unless an install has no source to read.
if TYPE_CHECKING or not _SOURCE.is_file():
    from hcl import debug, op, operation, ops, platforms, types
    from hcl.arrays import Array, asarray, cast_np
    from hcl.auto import autoschedule
    from hcl.building import Executable, build, lower, parse
    from hcl.checking import verify
    from hcl.codegen.report import Comparison, Report, compare, load_report
    from hcl.console import assert_, print
    from hcl.debug import (
        APIError,
        AssertError,
        BoundsError,
        DeadlockError,
        DeviceError,
        DivisionByZeroError,
        DSLError,
        DTypeError,
        HCLError,
        HCLNotImplementedError,
        HCLValueError,
        IRError,
        LimitError,
        MLIRLimitationError,
        OutOfMemoryError,
        ScheduleError,
        TensorError,
    )
    from hcl.dsl import Stage, and_, break_, elif_, else_, for_, if_, not_, or_, return_, while_
    from hcl.functions import def_
    from hcl.graph import match
    from hcl.intrin import (
        abs,
        ceil,
        clamp,
        cos,
        erf,
        exp,
        floor,
        log,
        log2,
        log10,
        maximum,
        minimum,
        popcount,
        power,
        sigmoid,
        sin,
        sqrt,
        tan,
        tanh,
    )
    from hcl.ir.module import Module
    from hcl.operation import (
        bitcast,
        cast,
        compute,
        const_tensor,
        copy,
        init,
        mutate,
        placeholder,
        scalar,
        select,
        update,
    )
    from hcl.packing import pack, unpack
    from hcl.pictures import ReusePicture, picture_reuse
    from hcl.platforms import Platform, dev
    from hcl.pytorch import from_torch
    from hcl.reductions import max, min, reduce_axis, reducer, sum
    from hcl.schedule import (
        IO,
        Partition,
        Primitive,
        Schedule,
        create_schedule,
        customize,
        register_primitive,
        thread_axis,
    )
    from hcl.scheme import Scheme, create_schedule_from_scheme, create_scheme
    from hcl.trace.tensors import Tensor
    from hcl.tuning import tune
    from hcl.types import (
        Fixed,
        Float,
        Index,
        Int,
        Struct,
        Type,
        UFixed,
        UInt,
        dtype_to_hcl,
        dtype_to_str,
        get_bitwidth,
        get_fractional_bitwidth,
    )
    from hcl.types import settings as config

__version__ = "0.1.0"


@cache
def _homes() -> dict[str, tuple[str, str]]:
    """The module and own name of each import above."""
    source = _SOURCE.read_text(encoding="utf-8")
    block = next(node for node in ast.parse(source).body if isinstance(node, ast.If))
    return {
        alias.asname or alias.name: (statement.module, alias.name)
        for statement in block.body
        if isinstance(statement, ast.ImportFrom) and statement.module and statement.module != "hcl"
        for alias in statement.names
    }


if not TYPE_CHECKING and _SOURCE.is_file():

    def __getattr__(name):
        if name in _homes():
            home, own_name = _homes()[name]
            globals()[name] = getattr(import_module(home), own_name)
            return globals()[name]
        if name.isidentifier() and not name.startswith("_") and find_spec(f"hcl.{name}"):
            return import_module(f"hcl.{name}")
        raise AttributeError(f"module 'hcl' has no attribute {name!r}")

    def __dir__():
        return [*__all__, "__version__"]


__all__ = [
    "IO",
    "APIError",
    "Array",
    "AssertError",
    "BoundsError",
    "Comparison",
    "DSLError",
    "DTypeError",
    "DeadlockError",
    "DeviceError",
    "DivisionByZeroError",
    "Executable",
    "Fixed",
    "Float",
    "HCLError",
    "HCLNotImplementedError",
    "HCLValueError",
    "IRError",
    "Index",
    "Int",
    "LimitError",
    "MLIRLimitationError",
    "Module",
    "OutOfMemoryError",
    "Partition",
    "Platform",
    "Primitive",
    "Report",
    "ReusePicture",
    "Schedule",
    "ScheduleError",
    "Scheme",
    "Stage",
    "Struct",
    "Tensor",
    "TensorError",
    "Type",
    "UFixed",
    "UInt",
    "abs",
    "and_",
    "asarray",
    "assert_",
    "autoschedule",
    "bitcast",
    "break_",
    "build",
    "cast",
    "cast_np",
    "ceil",
    "clamp",
    "compare",
    "compute",
    "config",
    "const_tensor",
    "copy",
    "cos",
    "create_schedule",
    "create_schedule_from_scheme",
    "create_scheme",
    "customize",
    "debug",
    "def_",
    "dev",
    "dtype_to_hcl",
    "dtype_to_str",
    "elif_",
    "else_",
    "erf",
    "exp",
    "floor",
    "for_",
    "from_torch",
    "get_bitwidth",
    "get_fractional_bitwidth",
    "if_",
    "init",
    "load_report",
    "log",
    "log2",
    "log10",
    "lower",
    "match",
    "max",
    "maximum",
    "min",
    "minimum",
    "mutate",
    "not_",
    "op",
    "operation",
    "ops",
    "or_",
    "pack",
    "parse",
    "picture_reuse",
    "placeholder",
    "platforms",
    "popcount",
    "power",
    "print",
    "reduce_axis",
    "reducer",
    "register_primitive",
    "return_",
    "scalar",
    "select",
    "sigmoid",
    "sin",
    "sqrt",
    "sum",
    "tan",
    "tanh",
    "thread_axis",
    "tune",
    "types",
    "unpack",
    "update",
    "verify",
    "while_",
]
