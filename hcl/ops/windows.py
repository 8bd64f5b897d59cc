"""Convolution and pooling. Their padding is a guard on the read, so no padded copy exists."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from hcl import reductions
from hcl.dsl import and_, or_
from hcl.intrin import maximum, minimum
from hcl.ir.errors import ArgumentError
from hcl.ir.types import INT32, Float
from hcl.operation import cast
from hcl.ops import arguments
from hcl.ops.arguments import Shape, Sizes
from hcl.ops.padding import is_inside, read_or
from hcl.ops.stages import At, label, stage, total
from hcl.reductions import ReduceAxis, reduce_axis
from hcl.trace.tensors import Tensor, View
from hcl.trace.values import Value
from hcl.types import TypeLike, dtype_to_hcl

_LOOPS = "n c y x"


@dataclass(frozen=True)
class _Slide:
    """How a window moves along one dimension."""

    extent: int
    taps: int
    stride: int
    dilation: int
    before: int
    after: int

    def positions(self, ceil_mode: bool = False) -> int:
        reach = self.dilation * (self.taps - 1) + 1
        room = self.before + self.extent + self.after - reach + (self.stride - 1) * bool(ceil_mode)
        if room < 0 or not self.taps:
            raise ArgumentError(
                f"a window of {reach} does not fit {self.extent} elements "
                f"padded by {self.before} and {self.after}"
            )
        last = room // self.stride
        return last if ceil_mode and last * self.stride >= self.before + self.extent else last + 1

    def index(self, position: Any, tap: Any) -> Any:
        return position * self.stride + tap * self.dilation - self.before

    def covered(self, position: Any, with_padding: bool) -> Any:
        low, high = (-self.before, self.after) if with_padding else (0, 0)
        start = self.index(position, 0)
        if low <= start.raw_span[0] and start.raw_span[1] + self.taps <= self.extent + high:
            return self.taps
        return minimum(start + self.taps, self.extent + high) - maximum(start, low)


def _slides(
    source: View, taps: Sequence[int], stride: Sizes, padding: Sizes | str, dilation: Sizes
) -> list[_Slide]:
    strides = arguments.sizes(stride, 2, "stride", 1)
    dilations = arguments.sizes(dilation, 2, "dilation", 1)
    if not isinstance(padding, str):
        totals = [2 * each for each in arguments.sizes(padding, 2, "padding", 0)]
    elif arguments.choice(padding, "padding", ("valid", "same")) == "valid":
        totals = [0, 0]
    elif strides != [1, 1]:
        raise ArgumentError('padding="same" needs a stride of 1')
    else:
        totals = [step * (count - 1) for step, count in zip(dilations, taps, strict=True)]
    return [
        _Slide(extent, count, step, spacing, both // 2, both - both // 2)
        for extent, count, step, spacing, both in zip(
            source.shape[-2:], taps, strides, dilations, totals, strict=True
        )
    ]


def _taps(slides: Sequence[_Slide], at: At) -> tuple[list[ReduceAxis], At]:
    """The axes of the window at an output element, and the row and column that they read."""
    axes = [reduce_axis(0, slide.taps, n) for slide, n in zip(slides, ("ry", "rx"), strict=True)]
    return axes, tuple(map(_Slide.index, slides, at[-2:], axes))


def conv2d(
    input: View,
    weight: View,
    bias: View | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    *,
    out_dtype: TypeLike | None = None,
    name: str | None = None,
) -> Tensor:
    """Cross-correlate (N, C, H, W) or (C, H, W) with weights of (filters, C / groups, KH, KW)."""
    source, kernel = (
        arguments.numeric(input, "input", 3, 4),
        arguments.numeric(weight, "weight", 4, 4),
    )
    filters, depth = kernel.shape[:2]
    groups = arguments.whole(groups, "groups", 1)
    if depth * groups != source.shape[-3] or filters % groups:
        raise ArgumentError(
            f"a weight of shape {kernel.shape} with groups={groups} does not suit "
            f"{source.shape[-3]} input channels; it needs a multiple of {groups} filters, each "
            "over channels / groups of them"
        )
    offsets = arguments.optional(bias, "bias", (filters,))
    slides = _slides(source, kernel.shape[2:], stride, padding, dilation)
    dtype = source.dtype if out_dtype is None else dtype_to_hcl(out_dtype)

    def element(at: At) -> Value:
        channel, own = reduce_axis(0, depth, "rc"), at[-3]
        axes, place = _taps(slides, at)
        first = own // max(filters // groups, 1) * depth if groups > 1 else 0
        pixel = read_or(source, (*at[:-3], first + channel, *place), 0)
        result = total(pixel * kernel[(own, channel, *axes)], [channel, *axes], dtype)
        return result if offsets is None else result + offsets[own]

    shape = (*source.shape[:-3], filters, *(slide.positions() for slide in slides))
    return stage(shape, element, label(name, "conv2d"), dtype, _LOOPS)


def _pool(
    source: View, size: Sizes, stride: Sizes | None, padding: Sizes, dilation: Sizes, ceil: bool
) -> tuple[list[_Slide], Shape]:
    taps, margins = (
        arguments.sizes(size, 2, "kernel_size", 1),
        arguments.sizes(padding, 2, "padding", 0),
    )
    if any(margin > count // 2 for margin, count in zip(margins, taps, strict=True)):
        raise ArgumentError(f"padding {padding} is more than half of kernel_size {size}")
    if stride is None or (isinstance(stride, (list, tuple)) and not stride):
        stride = taps
    slides = _slides(source, taps, stride, margins, dilation)
    return slides, (*source.shape[:-2], *(slide.positions(ceil) for slide in slides))


def max_pool2d(
    input: View,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
    *,
    name: str | None = None,
) -> Any:
    """The greatest element of each window; with `return_indices`, also `row * W + column`."""
    source, name = arguments.numeric(input, "input", 3, 4), label(name, "max_pool2d")
    slides, shape = _pool(source, kernel_size, stride, padding, dilation, ceil_mode)
    dtype = source.dtype
    lowest = -math.inf if isinstance(dtype, Float) else dtype.lowest

    def greatest(at: At) -> Value:
        axes, place = _taps(slides, at)
        where = (*at[:-2], *place)
        if dtype.fracs:
            return reductions.max(source[where], axes, is_inside(source, where), dtype=dtype)
        return reductions.max(read_or(source, where, lowest), axes, dtype=dtype)

    def first_place(at: At) -> Value:
        axes, (row, column) = _taps(slides, at)
        value = source[where := (*at[:-2], row, column)]
        found = and_(is_inside(source, where), or_(value == values[at], value != value))
        return reductions.min(row * source.shape[-1] + column, axes, found, dtype=INT32)

    values = stage(shape, greatest, name, dtype, _LOOPS)
    if not return_indices:
        return values
    return values, stage(shape, first_place, f"{name}_indices", INT32, _LOOPS)


def avg_pool2d(
    input: View,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
    *,
    name: str | None = None,
) -> Tensor:
    """The mean of each window. That of integers rounds toward zero."""
    source = arguments.numeric(input, "input", 3, 4)
    slides, shape = _pool(source, kernel_size, stride, padding, 1, ceil_mode)
    if divisor_override is not None and not arguments.whole(divisor_override, "divisor_override"):
        raise ArgumentError("divisor_override cannot be 0")

    def mean(at: At) -> Value:
        axes, place = _taps(slides, at)
        rows, columns = map(_Slide.covered, slides, at[-2:], [count_include_pad] * 2)
        count = cast(INT32, divisor_override or rows * columns)
        return total(read_or(source, (*at[:-2], *place), 0), axes) / count

    return stage(shape, mean, label(name, "avg_pool2d"), source.dtype, _LOOPS)
