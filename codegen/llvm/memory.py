"""Loads and stores, at one offset or at a vector of offsets.

Lanes that lie close together take whole vectors and a shuffle. Others are gathered or scattered.
"""

from __future__ import annotations

from collections.abc import Sequence

from hcl.codegen.llvm.builder import Builder, Val, constant
from hcl.codegen.llvm.processor import Processor
from hcl.ir.storage import cell_bits, cell_bytes
from hcl.ir.types import BOOL, Float, Type, integer

# Past this many elements for each lane, a gather reads less.
_SPARSEST_SHUFFLED = 8


def _stored_type(dtype: Type) -> Type:
    return dtype if isinstance(dtype, Float) else integer(dtype.signed, cell_bits(dtype.bits))


def _alignment(dtype: Type) -> str:
    return f"align {min(cell_bytes(dtype), 8)}"


def address(b: Builder, base: str, offset: Val, dtype: Type, *, inside: bool = True) -> str:
    """An inactive lane may point outside the buffer."""
    element = f"{'inbounds ' * inside}[{cell_bytes(dtype)} x i8]"
    return b.assign(f"getelementptr {element}, ptr {base}, {offset}")


def _run_at(b: Builder, base: str, offset: Val, start: int, dtype: Type, active: Val | None) -> str:
    """The address of the element `start` on from a ramp's scalar."""
    first = Val(offset.ref, offset.dtype)
    first = b.op("add nsw" if active is None else "add", first, start) if start else first
    return address(b, base, first, dtype, inside=active is None)


def has_fast_mask(processor: Processor, offset: Val, dtype: Type) -> bool:
    is_adjacent = offset.offsets is not None and _is_permutation(offset.offsets)
    return is_adjacent and processor.has("avx") and cell_bits(dtype.bits) in (32, 64)


def _masked(b: Builder, verb: str, data: Val, pointer: str, mask: Val) -> Val:
    """A masked load, store, gather or scatter. A read gives `data` in the inactive lanes."""
    is_spread, is_read = verb in ("gather", "scatter"), verb in ("gather", "load")
    kind, result = (
        f"<{data.lanes} x ptr>" if is_spread else "ptr",
        data.type if is_read else "void",
    )
    name = f"masked.{verb}.{data.mangled}.{f'v{data.lanes}' * is_spread}p0"

    def listed(where: str, lanes: object, values: object) -> str:
        return f"{where}, {lanes}, {values}" if is_read else f"{values}, {where}, {lanes}"

    b.declarations.add(f"declare {result} @llvm.{name}({listed(kind, mask.type, data.type)})")
    callee, aligned = f"@llvm.{name}", f"{kind} {_alignment(data.dtype)}"
    if data.dtype.bits < 32 and mask.ref.startswith("%"):
        # Few machines mask narrow lanes, so LLVM makes a branch for each. One copy is shared.
        own = listed(f"{aligned} %at", f"{mask.type} %mask", f"{data.type} %data")
        body = (
            f"{'%read = ' * is_read}call {result} {callee}({own})\nret {result}{' %read' * is_read}"
        )
        callee = f"@hcl.{name}"
        b.declarations.add(f"define internal {result} {callee}({own}) noinline #0 {{\n{body}\n}}")
    text = f"call {result} {callee}({listed(f'{aligned} {pointer}', mask, data)})"
    if is_read:
        return b.value(text, data.dtype, data.lanes)
    b.line(text)
    return data


def _is_permutation(offsets: Sequence[int]) -> bool:
    return sorted(offsets) == list(range(min(offsets), min(offsets) + len(offsets)))


def _in_memory_order(b: Builder, value: Val, offsets: Sequence[int]) -> Val:
    return b.shuffle([value], sorted(range(len(offsets)), key=offsets.__getitem__))


def _plain_load(b: Builder, pointer: str, dtype: Type, lanes: int) -> Val:
    kind = Val("", dtype, lanes).type
    return b.value(f"load {kind}, ptr {pointer}, {_alignment(dtype)}", dtype, lanes)


def load(b: Builder, base: str, offset: Val, dtype: Type, active: Val | None = None) -> Val:
    return b.resize(_load_stored(b, base, offset, _stored_type(dtype), active), dtype)


def _load_stored(b: Builder, base: str, offset: Val, dtype: Type, active: Val | None) -> Val:
    lanes, offsets = offset.lanes, offset.offsets
    if not lanes:
        return _plain_load(b, address(b, base, offset, dtype), dtype, 0)
    zeros = Val("zeroinitializer", dtype, lanes)
    if offsets is not None:
        first, span = min(offsets), max(offsets) - min(offsets) + 1
        if _is_permutation(offsets):
            pointer = _run_at(b, base, offset, first, dtype, active)
            if active is None:
                data = _plain_load(b, pointer, dtype, lanes)
            else:
                data = _masked(b, "load", zeros, pointer, _in_memory_order(b, active, offsets))
            return b.shuffle([data], [each - first for each in offsets])
        if active is None and span <= _SPARSEST_SHUFFLED * lanes:
            # The last piece overlaps the one before, so that nothing past the last lane is read.
            size = 1 << (min(span, lanes).bit_length() - 1)
            starts = [min(at, span - size) for at in range(0, span, size)]
            pointers = (_run_at(b, base, offset, first + at, dtype, None) for at in starts)
            pieces = [_plain_load(b, pointer, dtype, size) for pointer in pointers]
            overlap, last = len(starts) * size - span, (len(starts) - 1) * size
            places = (each - first for each in offsets)
            return b.shuffle(pieces, [at + overlap * (at >= last) for at in places])
    pointers_of_lanes = address(b, base, b.spread(offset, lanes), dtype, inside=False)
    return _masked(
        b, "gather", zeros, pointers_of_lanes, active or b.spread(constant(1, BOOL), lanes)
    )


def store(b: Builder, base: str, offset: Val, value: Val, active: Val | None = None) -> None:
    dtype, lanes, offsets = value.dtype, max(offset.lanes, value.lanes), offset.offsets
    data = b.spread(b.resize(value, _stored_type(dtype)), lanes)
    if not lanes:
        b.line(f"store {data}, ptr {address(b, base, offset, dtype)}, {_alignment(dtype)}")
    elif offsets is not None and _is_permutation(offsets):
        pointer = _run_at(b, base, offset, min(offsets), dtype, active)
        data = _in_memory_order(b, data, offsets)
        if active is None:
            b.line(f"store {data}, ptr {pointer}, {_alignment(dtype)}")
        else:
            _masked(b, "store", data, pointer, _in_memory_order(b, active, offsets))
    else:
        pointers = address(b, base, b.spread(offset, lanes), dtype, inside=False)
        _masked(b, "scatter", data, pointers, active or b.spread(constant(1, BOOL), lanes))
