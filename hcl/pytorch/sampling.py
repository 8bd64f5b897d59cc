"""Decomposes `grid_sample`. PyTorch's version hides NaNs in the grid and spreads edge ones."""

from __future__ import annotations

from itertools import product
from typing import Any

import torch

_BILINEAR, _NEAREST, _BICUBIC = range(3)
_ZEROS, _BORDER, _REFLECTION = range(3)


def _cubic_weights(t: Any) -> list[Any]:
    """Returns the weights of the four elements around a point `t` past the second."""
    inner = (1 + u * u * (1.25 * u - 2.25) for u in (t, 1 - t))
    outer = -0.75 * t * (1 - t)
    return [outer * (1 - t), *inner, outer * t]


def _taps(grid: Any, extent: int, mode: int, padding: int, corners: bool) -> list[tuple[Any, Any]]:
    """Returns the coordinates read along one dimension, still as floats, with their weights."""
    low, span = (0.0, extent - 1) if corners else (-0.5, extent)

    def bounded(place: Any) -> Any:
        if padding == _REFLECTION:
            distance = (place - low).abs()
            distance = distance - (distance / (2 * span)).trunc() * (2 * span)
            place = torch.minimum(distance, 2 * span - distance) + low
        return place if padding == _ZEROS else place.where(place > 0, 0).clamp(max=extent - 1)

    place = (grid + 1) * (span / 2) + low
    if mode == _BICUBIC:
        base = place.floor()
        return [(bounded(base + k), w) for k, w in enumerate(_cubic_weights(place - base), -1)]
    place = bounded(place)
    if mode == _NEAREST:
        return [(place.round(), 1)]
    base = place.floor()
    return [(base, 1 - (place - base)), (base + 1, place - base)]


def grid_sample(x: Any, grid: Any, mode: int, padding: int, corners: bool) -> Any:
    batch, channels, height, width = x.shape
    images = torch.arange(batch).view(-1, 1, 1, 1), torch.arange(channels).view(-1, 1, 1)

    def reads(coordinate: int, extent: int) -> list[tuple[Any, Any, Any]]:
        found = []
        for place, weight in _taps(grid[:, None, ..., coordinate], extent, mode, padding, corners):
            is_inside = (place >= 0) & (place < extent)
            found.append((place.where(is_inside, 0).long(), is_inside, weight))
        return found

    first, *rest = (
        x[(*images, row, column)].where(has_row & has_column, 0) * (down * across)
        for (row, has_row, down), (column, has_column, across) in product(
            reads(1, height), reads(0, width)
        )
    )
    return sum(rest, first)
