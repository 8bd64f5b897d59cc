"""Arguments for a checked run: those that the user gave, and random ones for the rest."""

from __future__ import annotations

import math
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from hcl.ir import storage
from hcl.ir.buffer import Buffer
from hcl.ir.storage import Cells
from hcl.ir.types import Float, Type
from hcl.lang.arrays import Array
from hcl.runtime.arguments import array_for
from hcl.support.errors import APIError
from hcl.trace.state import is_named

# `Pattern.SCALED` multiplies floats by powers of two up to this one, and down to its inverse.
_SCALE_BITS = 14


class Pattern(StrEnum):
    """A way to fill an array. Each value completes the phrase "with ..." in a message."""

    RANDOM = "random inputs"
    HIGHEST = "each input at its highest value"
    LOWEST = "each input at its lowest value"
    HIGH_LOW = "the inputs alternately at their highest and lowest values"
    LOW_HIGH = "the inputs alternately at their lowest and highest values"
    ENDS = "each element at its lowest or highest value"
    SMALL = "small whole numbers as inputs"
    SCALED = "inputs of very different sizes"
    DIAGONAL = "diagonally dominant matrices as inputs"
    EDGES = "inputs at the edges of their types"
    ANY_BITS = "inputs of random bits"


@dataclass(frozen=True)
class Domain:
    """The numbers from `low` up to `high`, exclusive. The default is a type's whole range."""

    low: float = -math.inf
    high: float = math.inf
    # A divisor gets no zero, and no extra edges either, since the difference of two would be zero.
    is_divisor: bool = False
    # For an integer that the program reads as the bits of floats, their type.
    floats: Type | None = None


def named_arrays(params: Sequence[Buffer], inputs: Mapping[str, object] | None) -> dict[int, Array]:
    """Inputs by name, converted to the types of their parameters and keyed by their ids."""
    if inputs is None:
        return {}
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


def random_array(
    param: Buffer, domain: Domain, pattern: Pattern, generator: np.random.Generator
) -> Array:
    dtype, kind, count = param.dtype, storage.cell_dtype(param.dtype), param.size
    if isinstance(dtype, Float):
        cells = _floats(dtype, count, domain, pattern, generator).reshape(param.shape)
        if pattern == Pattern.DIAGONAL and is_square_matrix(param):
            cells += np.eye(param.shape[-1], dtype=kind) * param.shape[-1]
    elif domain.floats is not None:
        count *= dtype.bits // domain.floats.bits
        cells = _floats(domain.floats, count, Domain(), pattern, generator).view(kind)
    else:
        cells = _integers(dtype, count, domain, pattern, generator)
    array = Array(0, dtype)
    array.cells = cells.reshape(param.shape)
    return array


def is_square_matrix(param: Buffer) -> bool:
    """Most random matrices are too ill-conditioned for a solver's results to be compared."""
    shape = param.shape
    return isinstance(param.dtype, Float) and len(shape) > 1 and shape[-1] == shape[-2] > 1


def _integers(
    dtype: Type, count: int, domain: Domain, pattern: Pattern, generator: np.random.Generator
) -> Cells:
    """Also for fixed point, whose raw values are integers."""
    start, stop = domain.low, domain.high
    if pattern == Pattern.SMALL and start < 4:
        start, stop = max(start, -4), min(stop, 5)
    high = dtype.highest if stop == math.inf else min((int(stop) << dtype.fracs) - 1, dtype.highest)
    low = dtype.lowest if start == -math.inf else max(int(start) << dtype.fracs, dtype.lowest)
    low, one = min(low, high), 1 << dtype.fracs
    wanted = dict.fromkeys((high, low, 0, 1, -1, one, -one, high - 1, low + 1, high // 2 + 1))
    edges = storage.encode([value for value in wanted if low <= value <= high], dtype)
    if pattern in (Pattern.HIGHEST, Pattern.LOWEST):
        cells = storage.encode([high if pattern == Pattern.HIGHEST else low], dtype).repeat(count)
    elif pattern in (Pattern.ENDS, Pattern.EDGES):
        cells = generator.choice(edges[:2] if pattern == Pattern.ENDS else edges, count)
    else:
        if dtype.bits <= 64:
            cells = generator.integers(low, high, count, edges.dtype, endpoint=True)
        else:
            wide = random.Random(generator.bytes(8))
            cells = storage.encode([wide.randint(low, high) for _ in range(count)], dtype)
        if not domain.is_divisor:
            # An eighth of the elements are edges, and every edge occurs if there is room.
            places = generator.choice(count, max(count // 8, min(len(edges), count // 2)), False)
            cells[places] = np.resize(edges, len(places))
    if domain.is_divisor:
        cells[cells == storage.encode([0], dtype)] = storage.encode([high or low], dtype)
    return cells


def _floats(
    dtype: Type, count: int, domain: Domain, pattern: Pattern, generator: np.random.Generator
) -> Cells:
    """Most patterns stay between -1 and 1, where sums and products do not overflow."""
    kind = storage.cell_dtype(dtype)
    low, high = (-1, 1) if domain.low < 0 else (domain.low, domain.high)
    if domain == Domain() and pattern == Pattern.ANY_BITS:
        cells = np.frombuffer(generator.bytes(count * kind.itemsize), kind)
        return np.where(np.isnan(cells), 0, cells)
    if domain == Domain() and pattern == Pattern.EDGES:
        limits = np.finfo(kind)
        sizes = np.array([0, limits.smallest_subnormal, limits.tiny, 1, limits.max, np.inf], kind)
        return generator.choice(np.array([*sizes, *-sizes, np.nan], kind), count)
    if pattern in (Pattern.HIGHEST, Pattern.LOWEST):
        return np.full(count, high if pattern == Pattern.HIGHEST else low, kind)
    if pattern == Pattern.ENDS:
        return generator.choice(np.array([low, high], kind), count)
    values = generator.uniform(low, high, count)
    if pattern == Pattern.SCALED and domain == Domain():
        values = np.ldexp(values, generator.integers(-_SCALE_BITS, _SCALE_BITS + 1, count))
    return (np.rint(values) if pattern == Pattern.SMALL else values).astype(kind)
