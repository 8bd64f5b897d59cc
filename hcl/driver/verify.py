"""Running a schedule beside its unscheduled program, on given or random inputs."""

from __future__ import annotations

import copy
import io
import numbers
from collections.abc import Mapping, Sequence
from contextlib import redirect_stdout
from dataclasses import replace
from typing import Any

import numpy as np

from hcl.driver.build import RUNNABLE_TARGETS, Executable, build, module_of
from hcl.ir import storage
from hcl.ir.buffer import Buffer
from hcl.ir.directives import Layout
from hcl.ir.module import Module
from hcl.ir.stmt import For, Stmt
from hcl.ir.types import Float
from hcl.ir.walk import rewrite
from hcl.lang.arrays import Array
from hcl.runtime.arguments import array_for
from hcl.schedule.schedule import Schedule
from hcl.support.errors import (
    APIError,
    AssertError,
    BoundsError,
    DivisionByZeroError,
    OutOfMemoryError,
    ScheduleError,
)
from hcl.support.limits import physical_memory
from hcl.support.tolerances import TOLERANCES
from hcl.trace.state import is_named

# Random integers lie in the first of these ranges on which the program does not stop:
# the later ones suit indices and divisors.
_RANGES = ((-128, 128), (0, 16), (1, 16), (0, 4), (1, 4), (0, 2), (1, 2), (0, 1))
# It is drawn in 64 bits, and converting it takes a copy.
_BYTES_TO_DRAW_AN_ELEMENT = 16
FAULTS = (AssertError, BoundsError, DivisionByZeroError)


def verify(
    schedule: Schedule | Module,
    target: str = "fpga-sim",
    *,
    inputs: Mapping[str, object] | None = None,
    seed: int = 0,
    **options: Any,
) -> Executable:
    """Raise at the first result that differs from the unscheduled program's on the CPU.

    Parameters that `inputs` does not name are random. Returns the build, whose `report()` is ready.
    """
    if target not in RUNNABLE_TARGETS:
        raise APIError(f"cannot run {target!r}; choose from {', '.join(RUNNABLE_TARGETS)}")
    if isinstance(seed, numbers.Integral) and seed < 0:
        raise APIError(f"seed is an integer from 0 up, not {seed}")
    scheduled: Executable = build(schedule, target, **options)
    reference: Executable = build(unscheduled(schedule))
    params = scheduled.module.params
    given = named_arrays(params, inputs or {})
    actual, expected = example_run(reference, given, seed)
    scheduled(*actual)
    for param, got, want in zip(params, actual, expected, strict=True):
        check_same(param, got, want, target)
    return scheduled


def example_run(
    reference: Executable, given: Mapping[int, Array], seed: int = 0, *, every_bit: bool = False
) -> tuple[list[Array], list[Array]]:
    """Each argument before and after a call that did not stop. Those not `given` are random.

    With `every_bit`, each type's whole range is tried first. That may make a loop all but endless.
    """
    params = reference.module.params
    for span in (None, *_RANGES) if every_bit else _RANGES:
        after = _arguments(params, given, span, seed)
        try:
            with redirect_stdout(io.StringIO()):
                reference(*after)
        except FAULTS as error:
            if all(param.id in given or param.bound is not None for param in params):
                raise
            fault = error
        else:
            return _arguments(params, given, span, seed), after
    advice = "; no random input avoids this, so give the inputs (--input NAME=FILE.npy)"
    raise type(fault)(fault.message.rstrip() + advice, fault.loc)


def unscheduled(schedule: Schedule | Module) -> Module:
    """Layouts stay, since they decide the shapes that the caller passes."""

    def plain(stmt: Stmt) -> Stmt:
        return replace(stmt, hints=()) if isinstance(stmt, For) else stmt

    module = module_of(schedule)
    params = {param.id for param in module.params}
    layouts = tuple(each for each in module.directives_of(Layout) if each.buffer in params)
    if isinstance(schedule, Schedule):
        module = schedule.unscheduled
    return replace(module, body=rewrite(module.body, plain), directives=layouts)


def named_arrays(params: Sequence[Buffer], inputs: Mapping[str, object]) -> dict[int, Array]:
    """Inputs by name, converted to the types of their parameters and keyed by their ids."""
    if not isinstance(inputs, Mapping):
        kind = type(inputs).__name__
        raise APIError(f'inputs takes arrays by name, such as {{"A": a}}, not a {kind}')
    given = {}
    for name, data in inputs.items():
        named = [param for param in params if is_named(param.name, name)]
        if len(named) != 1:
            names = ", ".join(param.name for param in params)
            raise APIError(f"{len(named) or 'no'} parameters are named {name!r}; they are {names}")
        param, array = named[0], array_for(named[0], data)
        if (array.shape or (1,)) != param.shape:
            raise APIError(f"{name} has shape {param.shape}, and was given shape {array.shape}")
        given[param.id] = array
    return given


def _arguments(
    params: Sequence[Buffer], given: Mapping[int, Array], span: tuple[int, int] | None, seed: int
) -> list[Array]:
    generator = np.random.default_rng(seed)
    arguments, room = [], physical_memory()
    for param in params:
        dtype = param.dtype
        data: object
        if param.id in given:
            arguments.append(copy.deepcopy(given[param.id]))
            continue
        try:
            if (room := room - _BYTES_TO_DRAW_AN_ELEMENT * param.size) < 0:
                raise MemoryError
            if param.bound is not None:
                data = param.bound
            elif isinstance(dtype, Float):
                data = generator.uniform(
                    *((-1, 1) if not span or span[0] < 0 else span), param.shape
                )
            elif span is None:
                arguments.append(_random_bits(param, generator))
                continue
            elif dtype.fracs:
                data = generator.uniform(*span, param.shape)
            else:
                data = generator.integers(
                    span[0] if dtype.signed else max(span[0], 0), span[1], param.shape
                )
            arguments.append(Array(data, dtype))
        except MemoryError:
            raise OutOfMemoryError(
                f"there is not enough memory for {param.name}", param.loc
            ) from None
    return arguments


def _random_bits(param: Buffer, generator: np.random.Generator) -> Array:
    array = Array(np.zeros(param.shape, np.uint8), param.dtype)
    cells = np.frombuffer(generator.bytes(array.cells.nbytes), array.cells.dtype)
    if param.dtype.bits != storage.cell_bits(param.dtype.bits):
        cells = storage.encode(storage.decode(cells, param.dtype), param.dtype)
    array.cells[...] = cells.reshape(param.shape)
    return array


def check_same(param: Buffer, got: Array, want: Array, target: str) -> None:
    if got.cells.tobytes() == want.cells.tobytes():
        return
    same = got.cells == want.cells
    if isinstance(param.dtype, Float):
        scale = np.abs(want.cells[np.isfinite(want.cells)]).max(initial=0)
        tolerance = TOLERANCES[param.dtype.bits] * scale
        same = np.isclose(got.cells, want.cells, rtol=0, atol=tolerance, equal_nan=True)
    if not same.all():
        at = tuple(np.argwhere(~same)[0].tolist())
        raise ScheduleError(
            f"on {target}, {param.name}{list(at)} is {got.asnumpy()[at]}, and the unscheduled "
            f"program gives {want.asnumpy()[at]}",
            param.loc,
        )
