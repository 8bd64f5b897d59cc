"""Pooling and resampling."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from hcl.ir.types import INT32
from hcl.lang import reductions
from hcl.lang.control_flow import and_, or_
from hcl.ops.resampling import overlap, resampled
from hcl.ops.stages import At, Formula, row_major
from hcl.ops.windows import Pool
from hcl.pytorch.rules.registry import Kind, Op, rule, stored
from hcl.pytorch.rules.separable import blended_bytes
from hcl.pytorch.values import Lazy


def _max_pool(
    rank: int,
    op: Op,
    x: Lazy,
    size: Sequence[int],
    stride: Sequence[int] = (),
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
) -> Any:
    pool = Pool(x.in_memory(), rank, size, stride, padding, dilation, ceil_mode)
    if not isinstance(op.node.meta["val"], (tuple, list)):
        return pool.greatest()
    values = stored(op, pool.greatest(), x)
    return values, pool.first_place(values)


def _avg_pool(
    rank: int,
    op: Op,
    x: Lazy,
    size: Sequence[int],
    stride: Sequence[int] = (),
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Formula:
    pool = Pool(x.in_memory(), rank, size, stride, padding, 1, ceil_mode)
    return pool.mean(count_include_pad, divisor_override)


def _adaptive_window(rank: int, op: Op, x: Lazy, at: At) -> tuple[Any, At, Any, list[Any]]:
    axes, place, inside, widths = overlap(at[-rank:], x.shape[-rank:], op.shape[-rank:])
    return axes, (*at[:-rank], *place), inside, widths


def _adaptive_avg_pool(rank: int, op: Op, x: Lazy, size: Sequence[int]) -> Any:
    def element(at: At) -> object:
        axes, place, inside, widths = _adaptive_window(rank, op, x, at)
        return reductions.sum(x[place], axes, inside) / math.prod(widths[1:], start=widths[0])

    x.in_memory()
    return element


def _adaptive_max_pool(rank: int, op: Op, x: Lazy, size: Sequence[int]) -> Any:
    def greatest(at: At) -> object:
        axes, place, inside, _ = _adaptive_window(rank, op, x, at)
        return reductions.max(x[place], axes, inside, dtype=x.dtype)

    def first_place(at: At) -> object:
        axes, place, inside, _ = _adaptive_window(rank, op, x, at)
        found = and_(inside, or_(x[place] == values[at], x[place] != x[place]))
        return reductions.min(row_major(place[-rank:], x.shape[-rank:]), axes, found, dtype=INT32)

    values = stored(op, Formula(op.shape, greatest, x.dtype), x.in_memory())
    return values, first_place


_POOLS: dict[str, Callable[..., Any]] = {
    "max_pool{0}d max_pool{0}d_with_indices": _max_pool,
    "avg_pool{0}d": _avg_pool,
    "adaptive_avg_pool{0}d _adaptive_avg_pool{0}d": _adaptive_avg_pool,
    "adaptive_max_pool{0}d": _adaptive_max_pool,
}
for _rank in (1, 2, 3):
    for _names, _function in _POOLS.items():
        rule(_names.format(_rank), Kind.SUM, whole=True)(partial(_function, _rank))


def _upsample(mode: str, op: Op, x: Lazy, size: Sequence[int] | None, *rest: Any) -> Formula:
    *corners, factors = rest
    scale = None if size else factors
    if x.dtype == "uint8" and corners:
        return blended_bytes(op, x, mode, corners[0], scale)
    channels_last = op.node.args[0].meta["val"].movedim(1, -1).is_contiguous()
    return resampled(x.in_memory(), size, scale, mode, *corners, channels_last=channels_last)


def _upsample_by_dimension(mode: str, op: Op, x: Lazy, size: Sequence[int], *rest: Any) -> Formula:
    corners = [each for each in rest[:1] if isinstance(each, bool)]
    factors = rest[len(corners) :]
    is_scaled = len(factors) == len(size) and all(factors)
    return _upsample(mode, op, x, None if is_scaled else size, *corners, factors)


for _mode, _names in {
    "nearest": "upsample_nearest1d upsample_nearest2d upsample_nearest3d",
    "nearest-exact": " ".join(f"_upsample_nearest_exact{rank}d" for rank in (1, 2, 3)),
    "linear": "upsample_linear1d",
    "bilinear": "upsample_bilinear2d",
    "trilinear": "upsample_trilinear3d",
    "bicubic": "upsample_bicubic2d",
}.items():
    for _name in _names.split():
        rule(f"{_name}.vec", Kind.FORMULA, whole=True)(partial(_upsample, _mode))
        rule(f"{_name}.default", Kind.FORMULA, whole=True)(partial(_upsample_by_dimension, _mode))
