"""Prints each integer operator in a C++ type in which it is defined and gives the right result.

A function that takes `bits` is exact only in that many low bits. The other functions are exact.
"""

from __future__ import annotations

from dataclasses import replace
from string import digits

from hcl.codegen.hls.code import Code, call, convert, infix, prefix
from hcl.codegen.hls.literals import integer_literal
from hcl.codegen.hls.types import (
    BOOL,
    INT,
    INT64,
    UINT32,
    UINT64,
    CType,
    ap_int,
    ap_int_for,
    exact_type,
    promoted,
    signed_type_for,
)
from hcl.ir.expr import BITWISE
from hcl.passes.analysis.ranges import Span, binary_span, hull, magnitude


def as_number(code: Code) -> Code:
    return convert(code, INT) if code.ctype == BOOL else code


def _are_native(*codes: Code) -> bool:
    return all(code.ctype.is_native for code in codes)


def _as_ap_int(code: Code) -> Code:
    return convert(code, ap_int(code.ctype.signed, code.ctype.bits))


def _negated(span: Span) -> Span:
    return -span[1], -span[0]


def _widen_one(a: Code, b: Code, ctype: CType) -> tuple[Code, Code]:
    """Converts one native operand to `ctype`. C++ then converts the other implicitly."""
    return (a, convert(b, ctype)) if a.is_constant else (convert(a, ctype), b)


def modular(op: str, a: Code, b: Code, bits: int) -> Code:
    """Prints one of `+ - * & | ^`. Their low bits depend only on the operands' low bits."""
    if op in BITWISE and a.ctype == b.ctype == BOOL:
        return infix(op, a, b, INT, (0, 1))
    a, b = as_number(a), as_number(b)
    if op == "add" and b.text.removeprefix("-").isdigit() and b.span[0] < 0:
        op, b = "sub", integer_literal(-b.span[0])
    if op in BITWISE and b.is_literal and b.span[0] > 9:
        b = replace(b, text=f"{b.span[0]:#x}{b.text.lstrip(digits)}")
    span = binary_span(op, a.span, b.span, bits)
    if _are_native(a, b):
        work = promoted(a.ctype, b.ctype)
        if work.holds(a.span, b.span, span):
            return infix(op, a, b, work, span)
        if not work.signed and bits <= work.bits:
            return infix(op, a, b, work)
        if work.bits < 64 and INT64.holds(span):
            return infix(op, *_widen_one(a, b, INT64), INT64, span)
        if bits <= 64:
            return infix(op, *_widen_one(a, b, UINT64), UINT64)
        a = _as_ap_int(a)
    return infix(op, a, b, exact_type(op, a.ctype, b.ctype), span)


def negate(a: Code, bits: int) -> Code:
    a, span = as_number(a), _negated(a.span)
    if a.ctype.is_native:
        work = promoted(a.ctype)
        if not work.signed and bits <= work.bits:
            return prefix("-", a, work)
        if not work.holds(span):
            a = convert(a, signed_type_for(a.span, span))
    result = (
        promoted(a.ctype) if a.ctype.is_native else exact_type("sub", ap_int(False, 1), a.ctype)
    )
    return prefix("-", a, result, span)


def invert(a: Code, bits: int) -> Code:
    a = as_number(a)
    work = promoted(a.ctype) if a.ctype.is_native else a.ctype
    if work.signed:
        return prefix("~", a, work, (~a.span[1], ~a.span[0]))
    if bits <= work.bits:
        return prefix("~", a, work)
    return invert(convert(a, signed_type_for(a.span)), bits)


def absolute(a: Code) -> Code:
    if a.span[0] >= 0:
        return a
    spans = a.span, _negated(a.span)
    work = signed_type_for(*spans) if a.ctype.is_native else ap_int_for(*spans)
    return call(f"hcl::abs<{work}>", work, a, bounds=(0, magnitude(a.span)))


def common_type(a: Code, b: Code) -> CType:
    """Finds a type that holds both operands, preferably the type of one of them."""
    if a.ctype == b.ctype:
        return a.ctype
    choices = [promoted(a.ctype, b.ctype), INT64] if _are_native(a, b) else [a.ctype, b.ctype]
    fitting = (ctype for ctype in choices if ctype != BOOL and ctype.holds(a.span, b.span))
    return next(fitting, ap_int_for(a.span, b.span))


def min_or_max(op: str, a: Code, b: Code) -> Code:
    work = common_type(a, b)
    return call(f"std::{op}<{work}>", work, a, b, bounds=binary_span(op, a.span, b.span, work.bits))


def compare(op: str, a: Code, b: Code) -> Code:
    a, b = as_number(a), as_number(b)

    def is_signed(code: Code) -> bool:
        return (promoted(code.ctype) if _are_native(a, b) else code.ctype).signed

    # Like C++, the headers may compare a negative value with an unsigned one as unsigned.
    def comparable(code: Code, other: Code) -> Code:
        is_safe = other.span[0] >= 0 and (other.is_literal or not _are_native(a, b))
        if is_signed(code) or not is_signed(other) or is_safe:
            return code
        return convert(code, signed_type_for(code.span))

    return infix(op, comparable(a, b), comparable(b, a), BOOL)


def divide(op: str, a: Code, b: Code) -> Code:
    """Prints `div`, `rem`, `floordiv` or `mod`."""
    a, b = as_number(a), as_number(b)
    if min(a.span[0], b.span[0]) >= 0:
        op = {"floordiv": "div", "mod": "rem"}.get(op, op)
    divisor = b.span[0]
    if op in ("floordiv", "mod") and b.is_constant and divisor > 0 and divisor.bit_count() == 1:
        if op == "floordiv":
            return shift_right(a, integer_literal(divisor.bit_length() - 1))
        mask = integer_literal(divisor - 1)
        return modular("and", a, mask, max(a.ctype.bits, mask.ctype.bits) + 1)
    span = binary_span(op, a.span, b.span, a.ctype.bits)
    # Dividing the lowest value by -1 overflows, even where only the remainder is wanted.
    spans = [a.span, b.span, *([_negated(a.span)] if b.span[0] <= -1 <= b.span[1] else [])]
    if not _are_native(a, b):
        work = ap_int_for(*spans)
    elif not (work := promoted(a.ctype, b.ctype)).holds(*spans):
        work = signed_type_for(*spans)
    if b.span[0] <= 0 <= b.span[1]:
        b = call("hcl::nonzero", b.ctype, b, bounds=hull(b.span, (0, 1)))
    if op in ("floordiv", "mod"):
        helper = "floor_div" if op == "floordiv" else "floor_mod"
        return call(f"hcl::{helper}<{work}>", work, a, b, bounds=span)
    if work.is_native:
        if promoted(a.ctype, b.ctype) != work:
            a, b = convert(a, work), b if b.ctype != UINT64 else convert(b, work)
        return infix(op, a, b, work, span)
    result = ap_int(work.signed, work.bits + (op == "div" and work.signed))
    return infix(op, convert(a, work), convert(b, work), result, span)


def _shift(op: str, a: Code, count: Code, span: Span | None) -> Code:
    work = promoted(a.ctype) if a.ctype.is_native else a.ctype
    if count.span[0] >= 0 and count.span[1] < work.bits:
        count = as_number(count) if count.ctype.is_native else convert(count, INT)
        return infix(op, a, count, work, span)
    # C++ leaves such counts undefined, and `ap_int` shifts the other way by a negative one.
    a = convert(a, ap_int(work.signed, work.bits))
    helper = "hcl::shift_left" if op == "shl" else "hcl::shift_right"
    return call(helper, a.ctype, a, as_number(count), bounds=span)


def shift_left(a: Code, count: Code, bits: int) -> Code:
    a = as_number(a)
    if not a.ctype.is_native or bits > 64:
        fits = a.ctype.bits >= bits and not a.ctype.is_native
        return _shift("shl", a if fits else convert(a, ap_int(False, bits)), count, None)
    work = promoted(a.ctype)
    if min(a.span[0], count.span[0]) >= 0 and count.span[1] < work.bits:
        if work.holds(span := binary_span("shl", a.span, count.span, work.bits)):
            return _shift("shl", a, count, span)
    return _shift("shl", convert(a, UINT32 if bits <= 32 else UINT64), count, None)


def shift_right(a: Code, count: Code) -> Code:
    span = binary_span("shr", a.span, count.span, a.ctype.bits)
    return _shift("shr", as_number(a), count, span)


def wrap(code: Code, ctype: CType, span: Span) -> Code:
    """Truncates `code` to `ctype` if it may not fit. `span` bounds the result."""
    return code if ctype.holds(code.span) else replace(convert(code, ctype), bounds=span)
