"""hcl: declare compute stages, schedule them, then run, simulate or emit them."""

from hcl import debug, op, operation, platforms, types
from hcl.arrays import Array, asarray, cast_np
from hcl.building import Executable, build, lower
from hcl.checking import verify
from hcl.console import assert_, print
from hcl.debug import (
    APIError,
    AssertError,
    BoundsError,
    DeviceError,
    DivisionByZeroError,
    DSLError,
    DTypeError,
    HCLError,
    HCLNotImplementedError,
    HCLValueError,
    IRError,
    MLIRLimitationError,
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
from hcl.platforms import Platform, dev
from hcl.reductions import max, min, reduce_axis, reducer, sum
from hcl.schedule import IO, Partition, Schedule, create_schedule, customize
from hcl.scheme import Scheme, create_schedule_from_scheme, create_scheme
from hcl.trace.tensors import Tensor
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

__version__ = "0.1.0"


def parse(text: str, file: str = "<text>") -> Module:
    """The module that IR text describes. `file` is for error messages."""
    # Imported here, since it loads lark.
    from hcl.ir import parser

    return parser.parse(text, file)


__all__ = [
    "IO",
    "APIError",
    "Array",
    "AssertError",
    "BoundsError",
    "DSLError",
    "DTypeError",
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
    "MLIRLimitationError",
    "Module",
    "Partition",
    "Platform",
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
    "bitcast",
    "break_",
    "build",
    "cast",
    "cast_np",
    "ceil",
    "clamp",
    "compute",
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
    "get_bitwidth",
    "get_fractional_bitwidth",
    "if_",
    "init",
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
    "or_",
    "pack",
    "parse",
    "placeholder",
    "platforms",
    "popcount",
    "power",
    "print",
    "reduce_axis",
    "reducer",
    "return_",
    "scalar",
    "select",
    "sigmoid",
    "sin",
    "sqrt",
    "sum",
    "tan",
    "tanh",
    "types",
    "unpack",
    "update",
    "verify",
    "while_",
]
