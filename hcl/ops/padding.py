"""`pad`, and the bounds-guarded read that convolution and pooling also use."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from hcl.lang.compute import cast, select
from hcl.lang.control_flow import and_
from hcl.lang.intrinsics import clamp
from hcl.ops import arguments
from hcl.ops.stages import At, Formula, label
from hcl.support.errors import ArgumentError
from hcl.trace.tensors import Tensor, View
from hcl.trace.values import Value, to_value


def is_inside(source: View, at: At) -> Value:
    """Tests only the sides that these indices can cross."""
    tests = []
    for index, extent in zip(map(to_value, at), source.shape, strict=True):
        low, high = index.raw_span
        tests += [index >= 0] if low < 0 else []
        tests += [index < extent] if high >= extent else []
    return and_(*tests)


def read_or(source: View, at: At, outside: object) -> Value:
    return select(is_inside(source, at), source[at], cast(source.dtype, outside))


def _folded(index: Any, extent: int, mode: str) -> Any:
    """Maps an index in the padding to the index whose element is repeated there."""
    if mode == "replicate":
        return clamp(index, 0, extent - 1)
    if mode == "reflect":
        before, after = -index, 2 * (extent - 1) - index
    else:
        before, after = index + extent, index - extent
    return select(index < 0, before, select(index >= extent, after, index))


def pad(
    input: View,
    pad: Sequence[int],
    mode: str = "constant",
    value: object = None,
    *,
    name: str | None = None,
) -> Tensor:
    """`pad` holds the amounts before and after each dimension, from the last. Negative ones crop.

    Modes are "constant", "reflect", "replicate" and "circular".
    """
    source = arguments.tensor(input, "input")
    fill = arguments.element(value, "value", source.dtype)
    return padded(source, pad, mode, fill).as_stage(label(name, "pad"))


def padded(
    source: View, pad: Sequence[int], mode: str = "constant", value: object = None
) -> Formula:
    arguments.choice(mode, "mode", ("constant", "reflect", "replicate", "circular"))
    rank = len(source.shape)
    if not isinstance(pad, (list, tuple)) or len(pad) % 2 or len(pad) > 2 * rank:
        raise ArgumentError(f"pad holds two amounts for up to {rank} dimensions, not {pad!r}")
    if mode != "constant" and not (
        value is None or (isinstance(value, (int, float)) and not value)
    ):
        raise ArgumentError(f'value is for mode="constant", not for {mode!r}')
    amounts = [*(arguments.whole(each, "an amount of pad") for each in pad), *[0] * 2 * rank]
    margins = [amounts[2 * dim : 2 * dim + 2] for dim in reversed(range(rank))]
    for dim, (extent, margin) in enumerate(zip(source.shape, margins, strict=True)):
        left = extent + sum(min(each, 0) for each in margin)
        most = {"reflect": extent - 1, "circular": left, "replicate": extent and math.inf}
        if left < 0 or max(margin) > max(most.get(mode, math.inf), 0):
            raise ArgumentError(
                f"cannot pad dimension {dim}, of size {extent}, by {tuple(margin)} in mode {mode!r}"
            )

    def element(at: At) -> object:
        inner = tuple(index - before for index, (before, _) in zip(at, margins, strict=True))
        if mode == "constant":
            return read_or(source, inner, 0 if value is None else value)
        folded = []
        for index, extent, margin in zip(inner, source.shape, margins, strict=True):
            # Circular padding wraps around the cropped tensor.
            first, last = (max(-each, 0) if mode == "circular" else 0 for each in margin)
            inside = _folded(index - first, extent - first - last, mode) + first
            folded.append(inside if max(margin) > 0 else index)
        return source[folded]

    shape = tuple(extent + sum(m) for extent, m in zip(source.shape, margins, strict=True))
    return Formula(shape, element, source.dtype)
