"""Layers of binary neural networks. A set bit stands for +1, and a clear bit for -1.

`strides`, `padding`, `dilation` and `pooling` are (height, width) pairs; one integer means both.
"""

from __future__ import annotations

import numbers
from collections.abc import Callable, Sequence
from typing import Literal, TypeAlias, TypeVar

from hcl.ir.types import INT32, is_integer
from hcl.lang import reductions
from hcl.lang.compute import cast, compute
from hcl.lang.control_flow import and_
from hcl.lang.intrinsics import popcount
from hcl.lang.reductions import reduce_axis, reducer
from hcl.lang.types import TypeLike
from hcl.support.errors import APIError
from hcl.trace.tensors import Tensor, View
from hcl.trace.values import Value

__all__ = [
    "conv2d_nchw",
    "max_pool2d_nchw",
    "packed_conv2d_nchw",
    "packed_conv2d_nhwc",
    "packed_max_pool2d_nhwc",
]

Pair: TypeAlias = int | Sequence[int]
_Layout: TypeAlias = Literal["nchw", "nhwc"]
_T = TypeVar("_T")


def packed_conv2d_nchw(
    Input: View,
    Filter: View,
    strides: Pair = (1, 1),
    padding: Pair = (0, 0),
    dilation: Pair = (1, 1),
    out_dtype: TypeLike | None = None,
    bitwidth: int | None = None,
    name: str = "packed_binary_conv2d",
) -> Tensor:
    """Convolve (batch, words, height, width) with filters of (out, words, height, width).

    The low `bitwidth` bits of a word (by default, all of Input's) each hold a channel.
    Taps in the padding add 0. The result is Int(32) unless `out_dtype` says otherwise.
    """
    return _conv2d("nchw", Input, Filter, strides, padding, dilation, out_dtype, bitwidth, name)


def packed_conv2d_nhwc(
    Input: View,
    Filter: View,
    strides: Pair = (1, 1),
    padding: Pair = (0, 0),
    dilation: Pair = (1, 1),
    out_dtype: TypeLike | None = None,
    bitwidth: int | None = None,
    name: str = "packed_binary_conv2d",
) -> Tensor:
    """`packed_conv2d_nchw` with the channels last, in Input, Filter and the result."""
    return _conv2d("nhwc", Input, Filter, strides, padding, dilation, out_dtype, bitwidth, name)


def conv2d_nchw(
    Input: View,
    Filter: View,
    strides: Pair = (1, 1),
    padding: Pair = (0, 0),
    dilation: Pair = (1, 1),
    out_dtype: TypeLike | None = None,
    name: str = "binary_conv2d",
) -> Tensor:
    """`packed_conv2d_nchw` with one channel in each element, in its lowest bit."""
    return _conv2d("nchw", Input, Filter, strides, padding, dilation, out_dtype, 1, name)


def max_pool2d_nchw(
    data: View,
    pooling: Pair = (1, 1),
    stride: Pair = (1, 1),
    padding: Pair = (0, 0),
    name: str = "binary_max_pool2d",
) -> Tensor:
    """The bitwise OR of each window, which is the maximum of each of its channels."""
    return _max_pool2d("nchw", data, pooling, stride, padding, name)


def packed_max_pool2d_nhwc(
    data: View,
    pooling: Pair = (1, 1),
    stride: Pair = (1, 1),
    padding: Pair = (0, 0),
    name: str = "packed_binary_max_pool2d",
) -> Tensor:
    """`max_pool2d_nchw` with the channels last."""
    return _max_pool2d("nhwc", data, pooling, stride, padding, name)


def _conv2d(
    layout: _Layout,
    image: View,
    filters: View,
    strides: Pair,
    padding: Pair,
    dilation: Pair,
    out_dtype: TypeLike | None,
    bitwidth: int | None,
    name: str,
) -> Tensor:
    batch, words, height, width = _extents(layout, image, "Input")
    outputs, filter_words, rows, columns = _extents(layout, filters, "Filter")
    if words != filter_words:
        raise APIError(
            f"Input and Filter must agree in dimension {layout.index('c')}, the channels of "
            f"{layout.upper()}; their shapes are {image.shape} and {filters.shape}"
        )
    if not rows or not columns:
        raise APIError(f"Filter needs one row and one column at least, not shape {filters.shape}")
    bits = _channels_per_word(bitwidth, image, filters)
    stride_y, stride_x = _pair(strides, "strides", least=1)
    pad_y, pad_x = _pair(padding, "padding", least=0)
    gap_y, gap_x = _pair(dilation, "dilation", least=1)
    out_height, out_width = _window_counts(
        (height + 2 * pad_y, width + 2 * pad_x),
        ((rows - 1) * gap_y + 1, (columns - 1) * gap_x + 1),
        (stride_y, stride_x),
    )
    rc = reduce_axis(0, words, "rc")
    ry, rx = reduce_axis(0, rows, "ry"), reduce_axis(0, columns, "rx")

    def correlate(n: Value, c: Value, y: Value, x: Value) -> Value:
        row, column = _tap(y, stride_y, ry, gap_y, pad_y), _tap(x, stride_x, rx, gap_x, pad_x)
        inside = [row >= 0, row < height] if pad_y else []
        inside += [column >= 0, column < width] if pad_x else []
        pixel = image[_arranged(layout, n, rc, row, column)]
        weight = filters[_arranged(layout, c, rc, ry, rx)]
        differing = cast(INT32, popcount(pixel[0:bits] ^ weight[0:bits]))
        axes = [rc, ry, rx] if layout == "nchw" else [ry, rx, rc]
        return reductions.sum(bits - 2 * differing, axes, and_(*inside), f"{name}_sum", INT32)

    shape = (batch, outputs, out_height, out_width)
    return _compute(layout, shape, correlate, name, INT32 if out_dtype is None else out_dtype)


def _max_pool2d(
    layout: _Layout, data: View, pooling: Pair, stride: Pair, padding: Pair, name: str
) -> Tensor:
    batch, words, height, width = _extents(layout, data, "data")
    rows, columns = _pair(pooling, "pooling", least=1)
    stride_y, stride_x = _pair(stride, "stride", least=1)
    if _pair(padding, "padding", least=0) != (0, 0):
        raise APIError(f"binary pooling takes no padding, and was given {padding!r}")
    out_height, out_width = _window_counts((height, width), (rows, columns), (stride_y, stride_x))
    ry, rx = reduce_axis(0, rows, "ry"), reduce_axis(0, columns, "rx")
    bitwise_or = reducer(0, lambda word, so_far: word | so_far, data.dtype, f"{name}_or")

    def pool(n: Value, c: Value, y: Value, x: Value) -> object:
        row, column = _tap(y, stride_y, ry), _tap(x, stride_x, rx)
        return bitwise_or(data[_arranged(layout, n, c, row, column)], axis=[ry, rx])

    return _compute(layout, (batch, words, out_height, out_width), pool, name, data.dtype)


def _tap(position: Value, stride: int, offset: Value, gap: int = 1, pad: int = 0) -> Value:
    """The input coordinate that one tap of a window reads; negative in the leading padding."""
    return position * stride + offset * gap - pad


def _arranged(layout: _Layout, n: _T, c: _T, y: _T, x: _T) -> tuple[_T, _T, _T, _T]:
    return (n, c, y, x) if layout == "nchw" else (n, y, x, c)


def _compute(
    layout: _Layout,
    shape: tuple[int, int, int, int],
    body: Callable[[Value, Value, Value, Value], object],
    name: str,
    dtype: TypeLike,
) -> Tensor:
    """A stage in `layout`, from a shape and a body that are both in NCHW order."""
    if layout == "nchw":
        return compute(shape, body, name, dtype)
    return compute(_arranged(layout, *shape), lambda n, y, x, c: body(n, c, y, x), name, dtype)


def _extents(layout: _Layout, tensor: View, role: str) -> tuple[int, ...]:
    """The shape of an argument, in NCHW order."""
    if not isinstance(tensor, View):
        raise APIError(f"{role} must be a tensor, not {type(tensor).__name__}")
    if len(tensor.shape) != len(layout):
        raise APIError(
            f"{role} must have 4 dimensions ({layout.upper()}), and {tensor.name} has shape "
            f"{tensor.shape}"
        )
    if not is_integer(tensor.dtype):
        raise APIError(
            f"{role} must hold its bits in integers, and {tensor.name} is {tensor.dtype}"
        )
    return tuple(tensor.shape[layout.index(dimension)] for dimension in "nchw")


def _channels_per_word(bitwidth: int | None, image: View, filters: View) -> int:
    bits = image.dtype.bits if bitwidth is None else bitwidth
    if not isinstance(bits, numbers.Integral) or bits < 1:
        raise APIError(f"bitwidth must be an integer from 1 up, not {bitwidth!r}")
    for tensor in (image, filters):
        if tensor.dtype.bits < bits:
            raise APIError(f"a bitwidth of {bits} does not fit {tensor.name}, of {tensor.dtype}")
    return int(bits)


def _pair(value: Pair, role: str, *, least: int) -> tuple[int, int]:
    items = list(value) if isinstance(value, Sequence) else [value, value]
    if len(items) != 2 or not all(isinstance(n, numbers.Integral) and n >= least for n in items):
        raise APIError(f"{role} must be two integers from {least} up, not {value!r}")
    return int(items[0]), int(items[1])


def _window_counts(
    size: tuple[int, int], window: tuple[int, int], strides: tuple[int, int]
) -> tuple[int, int]:
    """How many windows fit down and across."""
    if window[0] > size[0] or window[1] > size[1]:
        raise APIError(
            f"the window spans {window[0]}x{window[1]}, more than the {size[0]}x{size[1]} of the "
            "input with its padding"
        )
    return (size[0] - window[0]) // strides[0] + 1, (size[1] - window[1]) // strides[1] + 1
