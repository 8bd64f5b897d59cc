"""Recognises a store to a bit slice of an element, which the IR writes with masks."""

from __future__ import annotations

from dataclasses import dataclass

from hcl.ir import make
from hcl.ir.expr import Binary, Bitcast, Const, Expr, Load
from hcl.ir.stmt import Store
from hcl.ir.types import integer, is_integer


@dataclass(frozen=True, slots=True)
class Slice:
    low: int
    # Unsigned, and as wide as the slice.
    value: Expr


def stored_slice(store: Store) -> Slice | None:
    """`x = x & 0xf0f | v << 4 & 0x0f0` stores `v` in bits 4 to 7."""
    match _bits(store.value):
        case Binary("or", Binary("and", old, Const(kept)), placed) if is_integer(old.dtype):
            mask = ~int(kept) % (1 << old.dtype.bits)
        case _:
            return None
    low, width = (mask & -mask).bit_length() - 1, mask.bit_count()
    element = Load(store.buffer, store.indices, store.value.dtype)
    if _bits(old) != element or not mask or mask >> low != (1 << width) - 1:
        return None
    match placed:
        case Const(bits) if int(bits) & mask == bits:
            new: Expr = Const(int(bits) >> low, placed.dtype)
        case Binary("and", Binary("shl", x, Const(n)), Const(same)) if (n, same) == (low, mask):
            new = x
        case Binary("and", x, Const(same)) if (0, same) == (low, mask):
            new = x
        case _:
            return None
    return Slice(low, make.cast(new, integer(False, width)))


def _bits(expr: Expr) -> Expr:
    return expr.value if isinstance(expr, Bitcast) else expr
