"""`interpolate`. Source positions are exact fractions, so schedules can reason about them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, TypeAlias

import numpy as np

from hcl.ir.types import FLOAT32, FLOAT64, INT32, FixedPoint, Type, integer, is_integer
from hcl.lang import reductions
from hcl.lang.compute import cast, const_tensor
from hcl.lang.control_flow import and_
from hcl.lang.intrinsics import clamp, floor, maximum, minimum
from hcl.lang.reductions import ReduceAxis
from hcl.ops import arguments
from hcl.ops.arguments import Sizes
from hcl.ops.stages import At, Formula, axes_over, image_loops, label, sample
from hcl.support.errors import ArgumentError
from hcl.trace.tensors import Tensor, View
from hcl.trace.values import Value
from hcl.trace.widening import is_exact_in

_NEAREST = ("nearest", "nearest-exact")
_SPATIAL_RANKS = {"linear": 1, "bilinear": 2, "trilinear": 3, "bicubic": 2}
_LARGEST_DENOMINATOR = 1 << 24
_CUBIC_SHARPNESS = -0.75
# PyTorch takes its kernel for channels-last images also where a result's sides add up to no more.
_SMALL_IMAGE = 128

# The indices that one output position reads along a dimension, and their weights.
_Taps: TypeAlias = list[tuple[Any, Value]]


@dataclass(frozen=True)
class _Scaling:
    """One dimension. Each output step moves `step` elements through the source."""

    extent: int
    size: int
    step: Fraction

    def nearest(self, dtype: Type, *, from_centre: bool, by_pixel: bool) -> Callable[[Any], Any]:
        """`by_pixel` chooses between PyTorch's two kernels, which pick differently."""
        numerator, denominator = self.step.as_integer_ratio()

        def exact(position: Any) -> Any:
            return (2 * position + int(from_centre)) * numerator // (2 * denominator)

        # PyTorch rounds the position to a float, which now and then picks the element before.
        places = np.arange(arguments.whole(self.size, "size", 0, INT32.highest))
        held: Any = np.float64 if dtype == "float64" and not by_pixel else np.float32
        position = (places + from_centre / 2) * held(float(self.step))
        if from_centre and not by_pixel:
            position = (position - 0.5).astype(held) + 0.5
        chosen = np.minimum(position.astype(np.float32).astype(np.int64), self.extent - 1)
        if by_pixel and not from_centre and self.size in (self.extent, 2 * self.extent):
            chosen = places // (self.size // self.extent)
        if np.array_equal(chosen, exact(places)):
            return exact
        table = const_tensor(chosen, dtype=INT32)
        return lambda position: table[position]

    def taps(self, position: Any, real: Type, *, from_corner: bool, cubic: bool) -> _Taps:
        if self.size == self.extent and not cubic:
            return [(position, cast(real, 1))]
        numerator, denominator = self.step.as_integer_ratio()
        place = position * numerator
        if not from_corner:
            place, denominator = 2 * place + (numerator - denominator), 2 * denominator
        place = place if cubic else maximum(place, 0)
        base = place // denominator
        t = cast(real, place - base * denominator) / float(denominator)
        if cubic:
            weights = [_far(t + 1), _near(t), _near(1 - t), _far(2 - t)]
            return [(clamp(base + k, 0, self.extent - 1), w) for k, w in enumerate(weights, -1)]
        return [(minimum(base + k, self.extent - 1), w) for k, w in enumerate((1 - t, t))]


def _near(distance: Value) -> Value:
    a = _CUBIC_SHARPNESS
    return ((a + 2) * distance - (a + 3)) * distance * distance + 1


def _far(distance: Value) -> Value:
    a = _CUBIC_SHARPNESS
    return ((a * distance - 5 * a) * distance + 8 * a) * distance - 4 * a


def _scalings(
    extents: Sequence[int], size: object, factor: object, *, recompute: bool, from_corner: bool
) -> list[_Scaling]:
    if (size is None) == (factor is None):
        raise ArgumentError("give interpolate either size or scale_factor")
    factors: Sequence[float | None] = [None] * len(extents)
    if size is not None:
        sizes = arguments.sizes(size, len(extents), "size", 1)
    else:
        listed = arguments.each_of(factor, len(extents), "scale_factor")
        given = [arguments.real(each, "scale_factor") for each in listed]
        sizes = [math.floor(extent * each) for extent, each in zip(extents, given, strict=True)]
        factors = factors if recompute else given
    if min(*extents, *sizes) < 1:
        raise ArgumentError(f"cannot interpolate from size {tuple(extents)} to {tuple(sizes)}")
    scalings = []
    for extent, count, each in zip(extents, sizes, factors, strict=True):
        step = Fraction(extent, count) if each is None else 1 / Fraction(each)
        if from_corner:
            step = Fraction(extent - 1, count - 1) if count > 1 else Fraction(0)
        scalings.append(_Scaling(extent, count, step.limit_denominator(_LARGEST_DENOMINATOR)))
    return scalings


def _area(source: View, at: At, scalings: Sequence[_Scaling], real: Type) -> Value:
    """The mean of the elements that an output element overlaps."""
    axes, place, inside, counts = overlap(at[2:], source.shape[2:], [x.size for x in scalings])
    count = math.prod(cast(real, each) for each in counts)
    return reductions.sum(cast(real, source[(*at[:2], *place)]), axes, inside) / count


def overlap(
    at: At, extents: Sequence[int], sizes: Sequence[int]
) -> tuple[list[ReduceAxis], At, Value, list[Any]]:
    """The axes of an adaptive window, what they read, whether that is inside it, and its sides."""
    pairs = list(zip(extents, sizes, strict=True))
    axes = axes_over([-(-extent // size) + bool(extent % size) for extent, size in pairs])
    place, tests, counts = [], [], []
    for index, axis, (extent, size) in zip(at, axes, pairs, strict=True):
        if extent % size:
            start, stop = index * extent // size, ((index + 1) * extent + size - 1) // size
            tests.append(start + axis < stop)
            counts.append(stop - start)
        else:
            start = index * (extent // size)
            counts.append(extent // size)
        place.append(start + axis)
    return axes, tuple(place), and_(*tests), counts


def _blend(source: View, at: At, taps: Sequence[_Taps], real: Type) -> Value:
    if not taps:
        return cast(real, source[at])
    first, *rest = (weight * _blend(source, (*at, i), taps[1:], real) for i, weight in taps[0])
    return sum(rest, first)


def interpolate(
    input: View,
    size: Sizes | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    *,
    name: str | None = None,
) -> Tensor:
    """Resize the dimensions after batch and channel. Integers round to the nearest that fits.

    Modes are "nearest", "nearest-exact", "linear", "bilinear", "trilinear", "bicubic" and "area".
    """
    arguments.flags(align_corners=align_corners, recompute_scale_factor=recompute_scale_factor)
    result = resampled(input, size, scale_factor, mode, align_corners, recompute_scale_factor)
    return result.as_stage(label(name, "interpolate"), image_loops(len(result.shape)))


def resampled(
    input: View,
    size: Sizes | None,
    scale_factor: float | Sequence[float] | None,
    mode: str,
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    *,
    channels_last: bool = False,
) -> Formula:
    """`channels_last` says that PyTorch would hold `input` so."""
    arguments.choice(mode, "mode", (*_NEAREST, *_SPATIAL_RANKS, "area"))
    ranks = (_SPATIAL_RANKS[mode] + 2,) * 2 if mode in _SPATIAL_RANKS else (3, 5)
    source = (arguments.tensor if mode in _NEAREST else arguments.numeric)(input, "input", *ranks)
    if align_corners is not None and mode not in _SPATIAL_RANKS:
        raise ArgumentError(f"align_corners is for {', '.join(_SPATIAL_RANKS)}, not for {mode}")
    from_corner, recompute = bool(align_corners), bool(recompute_scale_factor)
    scalings = _scalings(
        source.shape[2:], size, scale_factor, recompute=recompute, from_corner=from_corner
    )
    dtype = source.dtype
    real = FLOAT32 if is_exact_in(sample(dtype), FLOAT32) else FLOAT64
    is_small = len(scalings) == 2 and sum(each.size for each in scalings) <= _SMALL_IMAGE
    by_pixel = is_small or (channels_last and source.shape[1] > 3)
    picks = [
        each.nearest(dtype, from_centre=mode != "nearest", by_pixel=by_pixel)
        for each in scalings
        if mode in _NEAREST
    ]

    def element(at: At) -> object:
        if picks:
            return source[(*at[:2], *(pick(i) for pick, i in zip(picks, at[2:], strict=True)))]
        if mode == "area":
            result = _area(source, at, scalings, real)
        else:
            taps = [
                each.taps(index, real, from_corner=from_corner, cubic=mode == "bicubic")
                for each, index in zip(scalings, at[2:], strict=True)
            ]
            result = _blend(source, at[:2], taps, real)
        if isinstance(dtype, FixedPoint) and mode == "bicubic":
            # A cubic overshoots, which must not wrap.
            return cast(type(dtype)(dtype.bits, dtype.fracs, dtype.rounding, "saturate"), result)
        if not is_integer(dtype):
            return result
        nearest = cast(integer(True, dtype.bits + 2), floor(result + 0.5))
        return clamp(nearest, dtype.lowest, dtype.highest)

    return Formula((*source.shape[:2], *(each.size for each in scalings)), element, dtype)
