"""Decomposes the fused transformer kernels that `torch.nn` calls when gradients are off."""

from __future__ import annotations

import math
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch.nn import functional

from hcl.pytorch.origins import SUBLAYER


def _layer(name: str, kind: str) -> AbstractContextManager[None]:
    """Labels a sublayer, so that the report has the same rows as with gradients on."""
    labelled: AbstractContextManager[None] = torch.fx.traceback.annotate({SUBLAYER: (name, kind)})
    return labelled


def _attention(
    query: Any,
    key: Any,
    value: Any,
    width: int,
    heads: int,
    in_weight: Any,
    in_bias: Any,
    out_weight: Any,
    out_bias: Any,
    mask: Any = None,
    need_weights: bool = True,
    average_weights: bool = True,
    mask_type: int | None = None,
) -> tuple[Any, Any]:
    parts = zip((query, key, value), in_weight.chunk(3), in_bias.chunk(3), strict=True)
    q, k, v = (
        functional.linear(*part).unflatten(-1, (heads, -1)).transpose(1, 2) for part in parts
    )
    if mask is not None:
        # The kernel hides each key whose entry is not zero. Type 1 has one row for each sequence.
        mask = (mask[:, None, None] if mask_type == 1 else mask) == 0
    weights = None
    if need_weights:
        scores = q @ k.mT / math.sqrt(width // heads)
        weights = (scores if mask is None else scores.where(mask, -math.inf)).softmax(-1)
        mixed, weights = weights @ v, weights.mean(1) if average_weights else weights
    else:
        mixed = functional.scaled_dot_product_attention(q, k, v, mask)
    return functional.linear(mixed.transpose(1, 2).flatten(2), out_weight, out_bias), weights


def _encoder_layer(x: Any, width: int, heads: int, *rest: Any) -> Any:
    projections, (uses_gelu, norm_first, eps), weights = rest[:4], rest[4:7], rest[7:15]
    options = dict(zip(("mask", "mask_type"), rest[15:], strict=False), need_weights=False)

    def attend(x: Any) -> Any:
        with _layer("self_attn", "MultiheadAttention"):
            return _attention(x, x, x, width, heads, *projections, **options)[0]

    def feed_forward(x: Any) -> Any:
        with _layer("linear1", "Linear"):
            x = (functional.gelu if uses_gelu else functional.relu)(
                functional.linear(x, *weights[4:6])
            )
        with _layer("linear2", "Linear"):
            return functional.linear(x, *weights[6:])

    def norm(number: int, x: Any) -> Any:
        with _layer(f"norm{number + 1}", "LayerNorm"):
            return functional.layer_norm(x, (width,), *weights[2 * number : 2 * number + 2], eps)

    for number, block in enumerate((attend, feed_forward)):
        x = x + block(norm(number, x)) if norm_first else norm(number, x + block(x))
    return x


UNFUSED = {
    torch._native_multi_head_attention: _attention,
    torch._transformer_encoder_layer_fwd: _encoder_layer,
}
