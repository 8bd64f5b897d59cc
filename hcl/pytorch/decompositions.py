"""hcl's own decompositions. Their parts that depend only on weights are folded at import."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._prims_common import suggest_memory_format
from torch.nn import functional

from hcl.pytorch.sampling import grid_sample

aten = torch.ops.aten


def _for_each(rank: int, values: Sequence[Any]) -> list[Any]:
    return list(values) * (rank // len(values))


def _batch_norm(
    x: Any, weight: Any, bias: Any, mean: Any, variance: Any, momentum: float, eps: float
) -> Any:
    """Reduces to a multiplication and an addition, which fuse into the preceding sum."""
    scale = torch.rsqrt(variance + eps)
    scale = scale if weight is None else scale * weight
    shift = -mean * scale if bias is None else bias - mean * scale
    shape = (-1, *[1] * (x.dim() - 2))
    return x * scale.view(shape) + shift.view(shape), mean.new_empty(0), mean.new_empty(0)


def _padded(x: Any, dim: int, after: int) -> Any:
    """Appends zeros along `dim`, which is negative and counts from the end."""
    return functional.pad(x, [0, 0] * (-dim - 1) + [0, after])


def _by_phase(x: Any, kernel: Any, steps: Sequence[int], gaps: Sequence[int], groups: int) -> Any:
    """Runs a plain convolution for each stride phase, giving (batch, filter, phases, pixels).

    `kernel` is (filter, phases..., channel, taps...), and gains one phase dimension a recursion.
    Phases with one tap fewer run separately, since a zero weight would spread NaN and infinities.
    """
    rank = len(steps)
    dim = kernel.dim() - rank - 2
    if dim == rank:
        margins = [(taps - 1) * gap for taps, gap in zip(kernel.shape[-rank:], gaps, strict=True)]
        filters, ones, zeros = kernel.flatten(0, rank), [1] * rank, [0] * rank
        result = aten.convolution(x, filters, None, ones, margins, gaps, False, zeros, groups)
        return result.unflatten(1, kernel.shape[: rank + 1])
    step, last = steps[dim], dim - rank
    fewest, longer = divmod(kernel.shape[last], step)
    rows = _padded(kernel.movedim(last, -1), -1, -longer % step).unflatten(-1, (-1, step))

    def phases(start: int, stop: int, taps: int) -> Any:
        own = rows[..., :taps, start:stop].flip(-2).movedim(-1, 1 + dim).movedim(-1, last)
        return _by_phase(x, own, steps, gaps, groups)

    if not longer:
        return phases(0, step, fewest)
    first = phases(0, longer, fewest + 1)
    if not fewest:
        return _padded(first, last - rank, step - longer)
    return torch.cat([first, _padded(phases(longer, step, fewest), last, 1)], 2 + dim)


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
    """Polyphase decomposition: plain convolutions whose results are interleaved."""
    if not transposed:
        return NotImplemented
    rank = x.dim() - 2
    stride, padding, dilation, output_padding = (
        _for_each(rank, each) for each in (stride, padding, dilation, output_padding)
    )
    is_plain = all(suggest_memory_format(each) == torch.contiguous_format for each in (x, weight))
    sizes = []
    for dim, (step, gap) in enumerate(zip(list(stride), dilation, strict=True)):
        span, reach = (x.shape[2 + dim] - 1) * step + 1, (weight.shape[2 + dim] - 1) * gap
        sizes.append(span + reach - 2 * padding[dim] + output_padding[dim])
        if gap > 1 and step > 1:
            # A dilated filter's phases do not line up, so the input is spread out instead.
            spread = _padded(x.unsqueeze(3 + dim), dim - rank, step - 1).flatten(2 + dim, 3 + dim)
            x, stride[dim] = spread.narrow(2 + dim, 0, span), 1
    kernel = weight.unflatten(0, (groups, -1)).transpose(1, 2).flatten(0, 1)
    result = _by_phase(x, kernel, stride, dilation, groups)
    order = [each for dim in range(rank) for each in (2 + rank + dim, 2 + dim)]
    result = result.permute(0, 1, *order)
    for dim in range(rank):
        result = result.flatten(2 + dim, 3 + dim)
    crops = [(-p, n + p - has) for p, n, has in zip(padding, sizes, result.shape[2:], strict=True)]
    result = functional.pad(result, [each for pair in reversed(crops) for each in pair])
    result = result if bias is None else result + bias.view(-1, *[1] * rank)
    if is_plain or rank != 2:
        return result.contiguous()
    return result.contiguous(memory_format=torch.channels_last)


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
    """Returns the input, weight and bias gradients. The weight's treats the batch as channels."""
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


def _max_pool_backward(gradient: Any, x: Any, *rest: Any) -> Any:
    zeros = x.new_zeros(x.shape).flatten(-2)
    return zeros.scatter_add(-1, rest[-1].flatten(-2), gradient.flatten(-2)).view(x.shape)


def _kth_value(x: Any, k: int, dim: int = -1, keepdim: bool = False) -> Any:
    if not x.dim():
        return _kth_value(x[None], k)
    picked = (each.narrow(dim, k - 1, 1) for each in x.sort(dim=dim, stable=True))
    return tuple((each if keepdim else each.squeeze(dim)).contiguous() for each in picked)


def _median(x: Any, dim: int, keepdim: bool = False) -> Any:
    """A row's first NaN is its median."""
    count = x.shape[dim] if x.dim() else 1
    value, index = _kth_value(x, (count + 1) // 2, dim, keepdim)
    if not x.is_floating_point():
        return value, index
    has_nan, first = x.isnan().max(dim, keepdim)
    return value.masked_fill(has_nan, math.nan), torch.where(has_nan, first, index)


def _median_of_all(x: Any) -> Any:
    return _median(x.flatten(), 0)[0] if x.numel() else x.new_full((), math.nan)


def _scatter_mean(x: Any, dim: int, index: Any, src: Any, reduce: str, **options: Any) -> Any:
    """Handles the mean of integers, whose sums and counts wrap in their own type."""
    if reduce != "mean" or x.is_floating_point():
        return NotImplemented
    total, count = (
        start.scatter_reduce(dim, index, terms, "sum", **options)
        for start, terms in ((x, src), (torch.ones_like(x), torch.ones_like(src)))
    )
    return total // count.masked_fill(count == 0, 1)


def _distances(a: Any, b: Any, p: float, compute_mode: Any) -> Any:
    """Unlike the norms, `cdist` keeps a NaN for p=0 and ignores one for p=inf."""
    gaps = (a.unsqueeze(-2) - b.unsqueeze(-3)).abs()
    if p == 0:
        return gaps.ceil().clamp(max=1).sum(-1)
    return torch.linalg.vector_norm(gaps.where(gaps > 0, 0) if p == math.inf else gaps, p, -1)


def _bilinear(a: Any, b: Any, weight: Any, bias: Any = None) -> Any:
    left = functional.linear(a, weight.transpose(1, 2).flatten(0, 1))
    result = (left.unflatten(-1, (len(weight), -1)) * b.unsqueeze(-2)).sum(-1)
    return result if bias is None else result + bias


DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {
    aten._native_batch_norm_legit_no_training.default: _batch_norm,
    aten.convolution.default: _transposed_convolution,
    aten.convolution_backward.default: _convolution_backward,
    aten.max_pool2d_with_indices_backward.default: _max_pool_backward,
    aten.kthvalue.default: _kth_value,
    aten.median.dim: _median,
    aten.median.default: _median_of_all,
    aten.scatter_reduce.two: _scatter_mean,
    aten._cdist_forward.default: _distances,
    aten.bilinear.default: _bilinear,
    aten.grid_sampler_2d.default: grid_sample,
}
