"""The type of each operator's result, which is wide enough to hold the exact value."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache, reduce

from hcl.ir.expr import BITWISE, Const
from hcl.ir.types import (
    FLOAT32,
    FLOAT64,
    INDEX,
    FixedPoint,
    Float,
    Index,
    Type,
    bits_for,
    fixed,
    float_format,
    integer,
)
from hcl.lang.types import Struct, stored_type
from hcl.passes.analysis.ranges import magnitude
from hcl.support.errors import APIError, DTypeError
from hcl.support.limits import MAX_INTERMEDIATE_BITS
from hcl.trace.values import Value


def exact_type(value: Value) -> Type:
    """A data type that holds the value.

    That is `value.dtype`, with two exceptions. An Index counts as 32 bits if its range allows. A
    negated signed value reports its operand's type, as in HeteroCL, but is one bit wider.
    """
    if isinstance(value.dtype, Index):
        signed = value.raw_span[0] < 0
        return integer(signed, max(32, bits_for(*value.raw_span, signed)))
    dtype = value.ir_node.dtype
    return stored_type(value.dtype) if isinstance(dtype, Index) else dtype


def sized_like(like: Type, signed: bool, bits: int, fracs: int = 0) -> Type:
    """A fixed-point type if `like` is one, and otherwise an integer type."""
    if bits > MAX_INTERMEDIATE_BITS:
        raise DTypeError(f"this value would need {bits} bits; narrow an operand with hcl.cast")
    return fixed(signed, bits, fracs) if isinstance(like, FixedPoint) else integer(signed, bits)


def whole_bits(dtype: Type) -> int:
    """The bits before the binary point, or the significant bits of a Float."""
    return dtype.fracs + 1 if isinstance(dtype, Float) else dtype.bits - dtype.fracs


@lru_cache(maxsize=4096)
def common_type(a: Type, b: Type) -> Type:
    """The wider Float if there is one, and otherwise the narrowest type that holds both."""
    if floats := [dtype for dtype in (a, b) if isinstance(dtype, Float)]:
        return max(floats, key=lambda dtype: dtype.bits)
    signed, fracs = a.signed or b.signed, max(a.fracs, b.fracs)
    whole = max(whole_bits(dtype) + (signed and not dtype.signed) for dtype in (a, b))
    return sized_like(a if isinstance(a, FixedPoint) else b, signed, whole + fracs, fracs)


def result_of(values: Sequence[Value]) -> Type:
    """The type of a function that may return any of these values."""
    first = values[0].dtype
    if isinstance(first, (Struct, Index)) and all(each.dtype == first for each in values):
        return first
    return reduce(lambda a, b: a if a == b else common_type(a, b), map(exact_type, values))


def is_exact_in(value: Value, real: Type) -> bool:
    """Whether converting a value to a Float type never rounds it."""
    dtype = exact_type(value)
    if isinstance(dtype, Float):
        return dtype.bits <= real.bits
    largest = magnitude(value.raw_span)
    if (
        isinstance(value.ir_node, Const)
        and 0 < largest.bit_length() <= float_format(real).max_exponent
    ):
        largest //= largest & -largest
    return largest <= 1 << whole_bits(real) and -dtype.fracs >= float_format(real).min_exponent


def choice_type(a: Value, b: Value) -> Type:
    """The type in which two values are compared, or one of them is chosen."""
    dtype = common_type(exact_type(a), exact_type(b))
    rounds = isinstance(dtype, Float) and not (is_exact_in(a, dtype) and is_exact_in(b, dtype))
    return FLOAT64 if rounds else dtype


def result_type(op: str, left: Value, right: Value) -> Type:
    a, b = exact_type(left), exact_type(right)
    common = choice_type(left, right) if op in ("min", "max") else common_type(a, b)
    if op in BITWISE and isinstance(common, (Float, FixedPoint)):
        raise APIError(
            f"bitwise {op} takes integers, not {left.dtype} and {right.dtype}; "
            "use hcl.bitcast or hcl.cast"
        )
    if isinstance(common, Float):
        return common
    signed = common.signed
    if op in ("add", "sub"):
        return sized_like(common, signed or op == "sub", common.bits + 1, common.fracs)
    if op == "mul":
        return sized_like(common, signed, a.bits + b.bits, a.fracs + b.fracs)
    if op not in ("div", "floordiv"):
        return common
    # The most negative dividend over a raw divisor of -1 needs one more bit.
    overflows = a.signed and left.raw_span[0] == a.lowest
    overflows &= right.raw_span[0] <= -1 <= right.raw_span[1]
    if not isinstance(common, FixedPoint):
        return sized_like(common, signed, a.bits + (overflows or b.signed > a.signed))
    if op == "floordiv":
        return sized_like(common, signed, common.bits + signed)
    fracs = a.fracs + whole_bits(b)
    bits = a.bits + b.bits + (overflows or a.signed != b.signed)
    return sized_like(common, signed, bits + max(-fracs, 0), max(fracs, 0))


def math_type(dtype: Type) -> Type:
    """The Float type in which functions such as `exp` take an operand of this type."""
    if isinstance(dtype, Float):
        return dtype
    return FLOAT32 if dtype == INDEX or dtype.bits <= 32 else FLOAT64
