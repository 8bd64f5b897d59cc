"""Arguments for a checked run: those that the user gave, and random ones for the rest."""

from __future__ import annotations

import copy
import io
from collections.abc import Mapping, Sequence
from contextlib import redirect_stdout

import numpy as np

from hcl.ir import storage
from hcl.ir.buffer import Buffer
from hcl.ir.types import Float
from hcl.lang.arrays import Array
from hcl.runtime.arguments import array_for
from hcl.runtime.executable import Executable
from hcl.support.errors import (
    APIError,
    AssertError,
    BoundsError,
    DivisionByZeroError,
    OutOfMemoryError,
)
from hcl.support.limits import physical_memory
from hcl.trace.state import is_named

# Random integers lie in the first of these ranges on which the program does not stop:
# the later ones suit indices and divisors.
_RANGES = ((-128, 128), (0, 16), (1, 16), (0, 4), (1, 4), (0, 2), (1, 2), (0, 1))
# It is drawn in 64 bits, and converting it takes a copy.
_BYTES_TO_DRAW_AN_ELEMENT = 16
FAULTS = (AssertError, BoundsError, DivisionByZeroError)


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
