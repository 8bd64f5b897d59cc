"""Operations in terms of others. What they work out from weights alone is folded at import."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch.nn import functional

aten = torch.ops.aten


def _for_each(rank: int, values: Sequence[Any]) -> list[Any]:
    return list(values) * (rank // len(values))


def _batch_norm(
    x: Any, weight: Any, bias: Any, mean: Any, variance: Any, momentum: float, eps: float
) -> Any:
    """One multiplication and one addition, which finish the sum that comes before."""
    scale = torch.rsqrt(variance + eps)
    scale = scale if weight is None else scale * weight
    shift = -mean * scale if bias is None else bias - mean * scale
    shape = (-1, *[1] * (x.dim() - 2))
    return x * scale.view(shape) + shift.view(shape), mean.new_empty(0), mean.new_empty(0)


def _transposed_convolution(
    x: Any,
    weight: Any,
    bias: Any,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    output_padding: Sequence[int],
    groups: int,
) -> Any:
    """A plain convolution with a filter for each phase of the stride, whose results interleave."""
    if not transposed:
        return NotImplemented
    rank = x.dim() - 2
    stride, padding, dilation, output_padding = (
        _for_each(rank, each) for each in (stride, padding, dilation, output_padding)
    )
    # As (filters, channels, phases..., taps...), one dimension at a time.
    kernel, sizes = weight.unflatten(0, (groups, -1)).transpose(1, 2).flatten(0, 1), []
    for dim, (step, gap) in enumerate(zip(stride, dilation, strict=True)):
        reach = (weight.shape[2 + dim] - 1) * gap + 1
        spaced = functional.pad(kernel.movedim(2 + dim, -1).unsqueeze(-1), (0, gap - 1))
        whole = functional.pad(spaced.flatten(-2)[..., :reach], (0, -reach % step))
        kernel = whole.unflatten(-1, (-1, step)).flip(-2).movedim(-1, 2 + dim)
        sizes.append((x.shape[2 + dim] - 1) * step + reach - 2 * padding[dim] + output_padding[dim])
    kernel, ones = kernel.movedim(1, 1 + rank).flatten(0, rank), [1] * rank
    margins = [taps - 1 for taps in kernel.shape[2:]]
    result = aten.convolution(x, kernel, None, ones, margins, ones, False, [0] * rank, groups)
    order = [each for dim in range(rank) for each in (2 + rank + dim, 2 + dim)]
    result = result.unflatten(1, (-1, *stride)).permute(0, 1, *order)
    for dim in range(rank):
        result = result.flatten(2 + dim, 3 + dim)
    crops = [(-p, n + p - has) for p, n, has in zip(padding, sizes, result.shape[2:], strict=True)]
    result = functional.pad(result, [each for pair in reversed(crops) for each in pair])
    return (result if bias is None else result + bias.view(-1, *ones)).contiguous()


def _convolution_backward(
    gradient: Any,
    x: Any,
    weight: Any,
    bias_sizes: Any,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    output_padding: Sequence[int],
    groups: int,
    wanted: Sequence[bool],
) -> Any:
    """Of the input, the weight and the bias. For the weight, the batch stands as channels."""
    rank = x.dim() - 2
    stride, padding, dilation = (_for_each(rank, each) for each in (stride, padding, dilation))
    zeros = [0] * rank
    spare = zeros if transposed else [step - 1 for step in stride]
    of_input = aten.convolution(
        gradient, weight, None, stride, padding, dilation, not transposed, spare, groups
    )
    image, kernel = (gradient, x) if transposed else (x, gradient)
    image = image.unflatten(1, (groups, -1)).transpose(0, 2).flatten(1, 2)
    of_weight = aten.convolution(
        image, kernel.transpose(0, 1), None, dilation, padding, stride, False, zeros, groups
    ).transpose(0, 1)
    results = (
        of_input[tuple(map(slice, x.shape))].contiguous(),
        of_weight[tuple(map(slice, weight.shape))].contiguous(),
        gradient.sum([0, *range(2, 2 + rank)]),
    )
    return tuple(each if kept else None for each, kept in zip(results, wanted, strict=True))


def _separably(
    x: Any, extents: Sequence[int], operation: Callable[..., Any], *, backward: bool = False
) -> Any:
    """A linear operation that treats each of the last dimensions alone, as a product for each.

    `operation(image, pick)` is tried on unit vectors along a row, which gives one matrix.
    `pick(values, neutral)` makes its arguments for that, from those for all the dimensions.
    """
    rank = len(extents)
    for dim, extent in enumerate(extents):

        def pick(values: Sequence[Any], neutral: Any, dim: int = dim) -> list[Any]:
            return [*[neutral] * (rank - 1), _for_each(rank, values)[dim]]

        units = torch.eye(extent, dtype=x.dtype).view(extent, 1, *pick(extents, 1))
        matrix = operation(units, pick).reshape(extent, -1)
        x = (x.movedim(dim - rank, -1) @ (matrix.t() if backward else matrix)).movedim(
            -1, dim - rank
        )
    return x.contiguous()


def _resampling(resample: Any, size: Sequence[int], rest: Sequence[Any]) -> Callable[..., Any]:
    corners = [each for each in rest[:1] if isinstance(each, bool)]
    scales = rest[len(corners) :] or [None]
    return lambda units, pick: resample(units, pick(size, 1), *corners, *pick(scales, None))


def _antialiased(resample: Any, x: Any, size: Sequence[int], *rest: Any) -> Any:
    # The unit vectors come back here, and are left for PyTorch to fold.
    if x.shape[1] == 1 and x.shape[2] == 1:
        return NotImplemented
    return _separably(x, x.shape[2:], _resampling(resample, size, rest))


def _upsample_backward(resample: Any, gradient: Any, size: Any, shape: Any, *rest: Any) -> Any:
    return _separably(gradient, shape[2:], _resampling(resample, size, rest), backward=True)


def _adaptive_pool_backward(gradient: Any, x: Any) -> Any:
    def pool(units: Any, pick: Any) -> Any:
        return functional.adaptive_avg_pool2d(units, pick(gradient.shape[-2:], 1))

    return _separably(gradient, x.shape[-2:], pool, backward=True)


def _avg_pool_backward(
    gradient: Any,
    x: Any,
    size: Any,
    stride: Any,
    padding: Any,
    ceil: bool,
    pads: bool,
    divisor: Any,
) -> Any:
    def pool(units: Any, pick: Any) -> Any:
        window = pick(size, 1), pick(stride or size, 1), pick(padding, 0)
        return functional.avg_pool2d(units, *window, ceil, pads, divisor and 1)

    return _separably(gradient / (divisor or 1), x.shape[-2:], pool, backward=True)


def _max_pool_backward(gradient: Any, x: Any, *rest: Any) -> Any:
    zeros = x.new_zeros(x.shape).flatten(-2)
    return zeros.scatter_add(-1, rest[-1].flatten(-2), gradient.flatten(-2)).view(x.shape)


def _kth_value(x: Any, k: int, dim: int = -1, keepdim: bool = False) -> Any:
    if not x.dim():
        return _kth_value(x[None], k)
    picked = (each.narrow(dim, k - 1, 1) for each in x.sort(dim=dim, stable=True))
    return tuple((each if keepdim else each.squeeze(dim)).contiguous() for each in picked)


def _median(x: Any, dim: int, keepdim: bool = False) -> Any:
    """NaN sorts last, and is the median of any row that has one."""
    count = x.shape[dim] if x.dim() else 1
    middle, last = (_kth_value(x, k, dim, keepdim) for k in ((count + 1) // 2, count))
    return tuple(torch.where(last[0].isnan(), *pair) for pair in zip(last, middle, strict=True))


def _distances(a: Any, b: Any, p: float, compute_mode: Any) -> Any:
    return torch.linalg.vector_norm(a.unsqueeze(-2) - b.unsqueeze(-3), p, -1)


def _bilinear(a: Any, b: Any, weight: Any, bias: Any = None) -> Any:
    left = functional.linear(a, weight.transpose(1, 2).flatten(0, 1))
    result = (left.unflatten(-1, (len(weight), -1)) * b.unsqueeze(-2)).sum(-1)
    return result if bias is None else result + bias


_RESAMPLERS = [
    *(f"upsample_nearest{rank}d" for rank in (1, 2, 3)),
    *(f"upsample_{mode}d" for mode in ("linear1", "bilinear2", "bicubic2", "trilinear3")),
]
OWN: dict[Any, Callable[..., Any]] = {
    aten._native_batch_norm_legit_no_training.default: _batch_norm,
    aten.convolution.default: _transposed_convolution,
    aten.convolution_backward.default: _convolution_backward,
    aten._adaptive_avg_pool2d_backward.default: _adaptive_pool_backward,
    aten.avg_pool2d_backward.default: _avg_pool_backward,
    aten.max_pool2d_with_indices_backward.default: _max_pool_backward,
    aten.kthvalue.default: _kth_value,
    aten.median.dim: _median,
    aten.median.default: lambda x: _median(x.flatten(), 0)[0],
    aten._cdist_forward.default: _distances,
    aten.bilinear.default: _bilinear,
    **{
        each.default: partial(_antialiased, each.default)
        for each in (aten._upsample_bilinear2d_aa, aten._upsample_bicubic2d_aa)
    },
    **{
        getattr(aten, f"{name}_backward").default: partial(
            _upsample_backward, getattr(aten, name).default
        )
        for name in _RESAMPLERS
    },
}
