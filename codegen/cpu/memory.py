"""Loads and stores of cells, at one offset or at a vector of them."""

from __future__ import annotations

from hcl.codegen.cpu.builder import Builder, Val, constant
from hcl.ir.storage import cell_bits, cell_bytes
from hcl.ir.types import BOOL, Float, Type, integer


def _cell_type(dtype: Type) -> Type:
    return dtype if isinstance(dtype, Float) else integer(dtype.signed, cell_bits(dtype.bits))


def _alignment(dtype: Type) -> str:
    return f"align {min(cell_bytes(dtype), 8)}"


def _address(b: Builder, base: str, offset: Val, dtype: Type) -> tuple[str, str]:
    """The type and value of one pointer or, unless the cells are adjacent, of one for each lane."""
    is_scattered = offset.lanes and offset.stride != 1
    # A lane that is switched off may point outside the buffer.
    promise = "" if offset.lanes else "inbounds "
    index = b.spread(offset, offset.lanes) if is_scattered else Val(offset.ref, offset.dtype)
    pointer = b.assign(f"getelementptr {promise}[{cell_bytes(dtype)} x i8], ptr {base}, {index}")
    return f"<{offset.lanes} x ptr>" if is_scattered else "ptr", pointer


def _masked_name(verbs: tuple[str, str], cells: Val, pointer_type: str) -> str:
    if pointer_type == "ptr":
        return f"@llvm.masked.{verbs[0]}.{cells.mangled}.p0"
    return f"@llvm.masked.{verbs[1]}.{cells.mangled}.v{cells.lanes}p0"


def load(b: Builder, base: str, offset: Val, dtype: Type, active: Val | None) -> Val:
    cells = Val("zeroinitializer", _cell_type(dtype), offset.lanes)
    pointer_type, pointer = _address(b, base, offset, dtype)
    if pointer_type == "ptr" and (active is None or not offset.lanes):
        text = f"load {cells.type}, ptr {pointer}, {_alignment(dtype)}"
    else:
        mask = active or b.spread(constant(1, BOOL), offset.lanes)
        name = _masked_name(("load", "gather"), cells, pointer_type)
        b.declarations.add(
            f"declare {cells.type} {name}({pointer_type}, {mask.type}, {cells.type})"
        )
        address = f"{pointer_type} {_alignment(dtype)} {pointer}"
        text = f"call {cells.type} {name}({address}, {mask}, {cells})"
    return b.resize(b.value(text, cells.dtype, cells.lanes), dtype)


def store(b: Builder, base: str, offset: Val, value: Val, active: Val | None) -> None:
    dtype, lanes = value.dtype, max(offset.lanes, value.lanes)
    cells = b.spread(b.resize(value, _cell_type(dtype)), lanes)
    pointer_type, pointer = _address(
        b, base, offset if offset.lanes else b.spread(offset, lanes), dtype
    )
    if pointer_type == "ptr" and (active is None or not lanes):
        b.line(f"store {cells}, ptr {pointer}, {_alignment(dtype)}")
        return
    mask = active or b.spread(constant(1, BOOL), lanes)
    name = _masked_name(("store", "scatter"), cells, pointer_type)
    b.declarations.add(f"declare void {name}({cells.type}, {pointer_type}, {mask.type})")
    b.line(f"call void {name}({cells}, {pointer_type} {_alignment(dtype)} {pointer}, {mask})")
