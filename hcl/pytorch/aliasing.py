"""Finds which tensors share memory, and reproduces that aliasing in other tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch


def memory_of(tensor: Any) -> int:
    return int(tensor.untyped_storage()._cdata)


def overlap(a: Any, b: Any) -> bool:
    """Compares addresses, since two tensors made from one array have separate storages."""
    first, second = sorted((a.untyped_storage(), b.untyped_storage()), key=lambda x: x.data_ptr())
    is_near = second.data_ptr() < first.data_ptr() + first.nbytes()
    return is_near and bool(np.shares_memory(a.detach().numpy(), b.detach().numpy()))


def may_repeat(x: Any, *, but_by_expanding: bool = False) -> bool:
    """Whether two of its elements may have the same address."""
    reach = 0
    for stride, extent in sorted(zip(x.stride(), x.shape, strict=True)):
        if extent > 1 and stride <= reach and (stride or not but_by_expanding):
            return True
        reach += stride * max(extent - 1, 0)
    return False


def without_aliasing(examples: Sequence[Any]) -> list[Any]:
    """Returns examples that share no memory, since the next call's arguments may not."""
    found, seen = list(examples), set()
    for at, x in enumerate(examples):
        if torch.is_tensor(x) and x.layout == torch.strided and not x.is_nested:
            if memory_of(x) in seen:
                unused = torch.UntypedStorage(x.untyped_storage().nbytes(), device=x.device)
                found[at] = x.new_empty(0).set_(unused, x.storage_offset(), x.shape, x.stride())
            seen.add(memory_of(x))
    return found


def view_like(given: Any, view: Any, base: Any) -> Any:
    """Returns a view of `given` that is laid out as `view` is within `base`."""
    shift = (given.storage_offset() - base.storage_offset()) * given.element_size()
    offset = view.storage_offset() + shift // view.element_size()
    if view.dtype != given.dtype:
        empty = given.new_empty(0, dtype=view.dtype)
        return empty.set_(given.untyped_storage(), offset, view.shape, view.stride())
    return given.as_strided(view.shape, view.stride(), offset)


def laid_out(results: Sequence[Any], likes: Sequence[Any]) -> Sequence[Any]:
    """Copies the results into one storage, with the strides and offsets of `likes`."""
    first = likes[0]
    if len(likes) == 1 and (first.is_contiguous() or not first.numel()):
        return results
    # An element's gradient goes to the result that was copied there last.
    pairs = sorted(zip(results, likes, strict=True), key=lambda pair: pair[0].requires_grad)
    last = pairs[-1][0]
    size = -(-first.untyped_storage().nbytes() // last.element_size())
    memory = torch.empty(size, dtype=last.dtype, device="cpu")
    for result, like in pairs:
        once = tuple(slice(None if stride else 1) for stride in like.stride())
        view_like(memory, like, memory)[once].copy_(result[once])
    return [view_like(memory, like, memory) for like in likes]
