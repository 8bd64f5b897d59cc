"""Rules for separable linear operations, such as antialiased resampling.

The operation is probed by running PyTorch on unit vectors, which gives its banded matrix. Only the
band is applied, since a product with the full matrix would spread a NaN or an infinity.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import torch
from torch.nn import functional

from hcl.ir.types import INT32
from hcl.lang import reductions
from hcl.lang.compute import select
from hcl.lang.intrinsics import clamp
from hcl.ops.stages import At, Formula, axes_over, replaced
from hcl.pytorch.rules.registry import Kind, Op, rule, stored
from hcl.pytorch.values import Constant, Lazy, Recipe

# `pick(values, neutral)` turns an argument for all dimensions into one for a row.
Pick: TypeAlias = Callable[[Sequence[Any], Any], list[Any]]
# An operation on a batch of rows.
Probe: TypeAlias = Callable[[Any, Pick], Any]

_UNITS_AT_ONCE = 256
_MOST_FRACTION_BITS = 22


@dataclass(frozen=True)
class _Band:
    """For each result, the indices that it reads and their weights, padded with zeros."""

    places: Any
    weights: Any


def _band(probe: Probe, pick: Pick, extent: int, size: int, dtype: Any) -> _Band:
    found = []
    for start in range(0, extent, _UNITS_AT_ONCE):
        units = functional.one_hot(torch.arange(extent)[start : start + _UNITS_AT_ONCE], extent)
        rows = units.to(dtype).view(len(units), 1, *pick([extent], 1))
        matrix = probe(rows, pick).reshape(len(units), size)
        sources, results = matrix.nonzero(as_tuple=True)
        found.append((sources + start, results, matrix[sources, results]))
    sources, results, values = map(torch.cat, zip(*found, strict=True))
    first = torch.full((size,), extent - 1).scatter_reduce(0, results, sources, "amin")
    taps = sources - first[results]
    weights = values.new_zeros(size, 1 + max(taps.tolist(), default=0))
    weights[results, taps] = values
    places = (first[:, None] + torch.arange(weights.shape[1])).clamp(max=extent - 1)
    return _Band(places.int(), weights)


def _in_fixed_point(weights: Any) -> tuple[Any, int]:
    """Quantizes as PyTorch does for uint8: to the most fraction bits that fit an int16."""
    fitting = (n for n in range(_MOST_FRACTION_BITS + 1) if weights.max() * 2**n + 0.5 < 2**15)
    bits = max(fitting)
    return (weights * 2**bits + weights.sign() / 2).int(), bits


def _table(op: Op, name: str, tensor: Any) -> Constant:
    return Constant.like(op.memory, Recipe(f"{op.origin.layer}.{name}", lambda: tensor), tensor)


def _blended(op: Op, x: Lazy, dim: int, band: _Band) -> Formula:
    is_bytes = x.dtype == "uint8"
    numbers, bits = _in_fixed_point(band.weights) if is_bytes else (band.weights, 0)
    places, weights = _table(op, "places", band.places), _table(op, "weights", numbers)

    def element(at: At) -> object:
        (tap,) = axes_over(weights.shape[1:])
        weight = weights[at[dim], tap]
        term = select(weight != 0, weight * x[replaced(at, dim, places[at[dim], tap])], 0)
        total = reductions.sum(term, tap, dtype=INT32 if is_bytes else x.dtype)
        return clamp((total + (1 << bits - 1)) >> bits, 0, 255) if is_bytes else total

    return Formula(replaced(x.shape, dim, weights.shape[0]), element, x.dtype)


def _separably(op: Op, x: Lazy, rank: int, probe: Probe) -> Formula:
    """The last dimension goes first, which matters where each step rounds to bytes."""
    dtype = torch.float32 if x.dtype == "float32" else torch.float64

    def along(source: Lazy, dim: int) -> Formula:
        def pick(values: Sequence[Any], neutral: Any) -> list[Any]:
            return [*[neutral] * (rank - 1), values[(dim - x.rank) % len(values)]]

        return _blended(op, source, dim, _band(probe, pick, x.shape[dim], op.shape[dim], dtype))

    partial_result = x.in_memory()
    for dim in range(x.rank - 1, x.rank - rank, -1):
        partial_result = stored(op, along(partial_result, dim), x)
    return along(partial_result, x.rank - rank)


def _scaling(pick: Pick, rest: Sequence[Any]) -> list[Any]:
    """`align_corners` if the operation takes it, and then a scale for each dimension."""
    corners = [each for each in rest[:1] if isinstance(each, bool)]
    scales = [*rest[len(corners) :], None, None, None][: len(pick([1], 1))]
    return [*corners, *pick(scales, None)]


def _resample(op: Op, x: Lazy, size: Sequence[int], *rest: Any) -> Formula:
    def probe(rows: Any, pick: Pick) -> Any:
        return op.node.target(rows, pick(size, 1), *_scaling(pick, rest))

    return _separably(op, x, len(size), probe)


def blended_bytes(
    op: Op, x: Lazy, mode: str, align_corners: bool, factors: Sequence[float] | None
) -> Lazy:
    """Plain interpolation of bytes, which PyTorch rounds after each dimension."""
    rank = x.rank - 2
    resample = getattr(torch.ops.aten, f"upsample_{mode}{rank}d").default

    def probe(rows: Any, pick: Pick) -> Any:
        return resample(rows, pick(op.shape[2:], 1), align_corners, *pick(factors or [None], None))

    return stored(op, _separably(op, x, rank, probe), x)


def _resample_backward(op: Op, gradient: Lazy, size: Any, shape: Any, *rest: Any) -> Formula:
    def probe(rows: Any, pick: Pick) -> Any:
        source = [len(rows), 1, *pick(shape[2:], 1)]
        return op.node.target(rows, pick(size, 1), source, *_scaling(pick, rest))

    return _separably(op, gradient, len(size), probe)


def _adaptive_pool_backward(rank: int, op: Op, gradient: Lazy, x: Lazy) -> Formula:
    def probe(rows: Any, pick: Pick) -> Any:
        return op.node.target(rows, rows.new_zeros(len(rows), 1, *pick(x.shape[-rank:], 1)))

    return _separably(op, gradient, rank, probe)


@rule("avg_pool2d_backward", Kind.SUM, whole=True)
def _avg_pool_backward(
    op: Op,
    gradient: Lazy,
    x: Lazy,
    size: Any,
    stride: Any,
    padding: Any,
    ceil_mode: bool,
    count_include_pad: bool,
    divisor: int | None,
) -> Any:
    def probe(rows: Any, pick: Pick) -> Any:
        source = rows.new_zeros(len(rows), 1, *pick(x.shape[-2:], 1))
        window = pick(size, 1), pick(stride or size, 1), pick(padding, 0)
        return op.node.target(rows, source, *window, ceil_mode, count_include_pad, divisor and 1)

    sums = _separably(op, gradient, 2, probe)
    return (lambda at: sums[at] / divisor) if divisor else sums


_SMOOTHED = [f"_upsample_{mode}2d_aa" for mode in ("bilinear", "bicubic", "lanczos")]
_PLAIN = [
    *(f"upsample_nearest{rank}d" for rank in (1, 2, 3)),
    *(f"_upsample_nearest_exact{rank}d" for rank in (1, 2, 3)),
    *(f"upsample_{mode}d" for mode in ("linear1", "bilinear2", "bicubic2", "trilinear3")),
]
for _name in _SMOOTHED:
    rule(f"{_name}.default", Kind.SUM, whole=True)(_resample)
for _name in (*_SMOOTHED, *_PLAIN):
    rule(f"{_name}_backward", Kind.SUM, whole=True)(_resample_backward)
for _rank in (2, 3):
    _function = partial(_adaptive_pool_backward, _rank)
    rule(f"_adaptive_avg_pool{_rank}d_backward", Kind.SUM, whole=True)(_function)
