"""Operations in terms of others. What they work out from weights alone is folded at import."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.nn import functional

aten = torch.ops.aten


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
        list(each) * (rank // len(each)) for each in (stride, padding, dilation, output_padding)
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


OWN: dict[Any, Callable[..., Any]] = {
    aten._native_batch_norm_legit_no_training.default: _batch_norm,
    aten.convolution.default: _transposed_convolution,
}
