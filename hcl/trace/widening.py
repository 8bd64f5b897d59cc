"""The type of each operator's result: wide enough that, with a few exceptions, nothing is lost."""

from __future__ import annotations

from hcl.ir.expr import BITWISE
from hcl.ir.types import (
    FLOAT32,
    FLOAT64,
    INDEX,
    FixedPoint,
    Float,
    Index,
    Type,
    fixed,
    integer,
)
from hcl.lang.types import stored_type
from hcl.support.errors import APIError, DTypeError
from hcl.support.limits import MAX_INTERMEDIATE_BITS


def _counts_as(dtype: Type) -> Type:
    return integer(False, 32) if isinstance(dtype, Index) else stored_type(dtype)


def sized_like(a: Type, b: Type, bits: int, fracs: int) -> Type:
    """Signed if either is, and fixed if either is."""
    if bits > MAX_INTERMEDIATE_BITS:
        raise DTypeError(f"this value would need {bits} bits; narrow an operand with hcl.cast")
    signed = a.signed or b.signed
    is_fixed = isinstance(a, FixedPoint) or isinstance(b, FixedPoint)
    return fixed(signed, bits, fracs) if is_fixed else integer(signed, bits)


def common_type(a: Type, b: Type) -> Type:
    """The narrowest type that holds the values of both."""
    if floats := [dtype for dtype in (a, b) if isinstance(dtype, Float)]:
        return max(floats, key=lambda dtype: dtype.bits)
    if a == b == INDEX:
        return INDEX
    a, b = _counts_as(a), _counts_as(b)
    whole = max(t.bits - t.fracs + (a.signed != b.signed and not t.signed) for t in (a, b))
    fracs = max(a.fracs, b.fracs)
    return sized_like(a, b, whole + fracs, fracs)


def result_type(op: str, a: Type, b: Type) -> Type:
    common = common_type(a, b)
    if op in BITWISE and isinstance(common, (Float, FixedPoint)):
        raise APIError(f"bitwise {op} takes integers, not {a} and {b}; use hcl.bitcast or hcl.cast")
    if isinstance(common, (Float, Index)):
        return common
    a, b = _counts_as(a), _counts_as(b)
    if op in ("add", "sub"):
        return sized_like(a, b, common.bits + 1, common.fracs)
    if op == "mul":
        return sized_like(a, b, a.bits + b.bits, a.fracs + b.fracs)
    if op not in ("div", "floordiv"):
        return common
    if not isinstance(common, FixedPoint):
        return sized_like(a, b, a.bits + (b.signed and not a.signed), 0)
    fracs = a.fracs + b.bits - b.fracs
    return sized_like(
        a, b, a.bits + b.bits + (a.signed != b.signed) + max(-fracs, 0), max(fracs, 0)
    )


def math_type(dtype: Type) -> Type:
    if isinstance(dtype, Float):
        return dtype
    return FLOAT32 if _counts_as(dtype).bits <= 32 else FLOAT64
