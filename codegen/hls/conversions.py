"""Prints the float and fixed-point conversions in which C++ differs from the IR."""

from __future__ import annotations

from dataclasses import replace

from hcl.codegen.hls.code import Code, call, convert, method
from hcl.codegen.hls.types import INT, INT64, UINT64, CType, ap_fixed, ap_int, ctype_of, native
from hcl.ir.types import FixedPoint, Type

# Within this many bits on either side of the point, no float overflows or is subnormal.
_SAFE_EXPONENT = 120


def to_bits(code: Code, dtype: Type) -> Code:
    """Reinterprets a float or fixed-point value of `dtype` as an unsigned integer."""
    if not isinstance(dtype, FixedPoint):
        word = native(False, dtype.bits)
        return call(f"hcl::bit_cast<{word}>", word, code)
    ctype = ctype_of(dtype)
    typed = code if code.ctype == ctype else convert(code, ctype.without_modes())
    return call("hcl::to_bits", ap_int(False, dtype.bits), typed)


def from_bits(code: Code, dtype: Type) -> Code:
    ctype = ctype_of(dtype)
    if ctype.is_fixed:
        return call(f"hcl::from_bits<{ctype}>", ctype, code)
    return call(f"hcl::bit_cast<{ctype}>", ctype, convert(code, native(False, dtype.bits)))


def float_to_integer(code: Code, bits: int) -> Code:
    """Rounds a float toward zero, and keeps the low `bits` bits."""
    return call(f"hcl::float_to_int<{bits}>", ap_int(True, bits), code)


def float_to_fixed(code: Code, dtype: Type) -> Code:
    ctype = ctype_of(dtype)
    if dtype.rounding is None:
        ctype = replace(ctype, rounding="AP_TRN_ZERO")
    helper = "saturate_float" if ctype.saturates else "wrap_float"
    return call(f"hcl::{helper}<{ctype}>", ctype, code)


def fixed_to_integer(code: Code, bits: int) -> Code:
    """Rounds down and keeps the low `bits` bits. A C++ cast would round toward zero."""
    if not code.ctype.is_fixed:
        return code
    if bits <= INT.bits:
        whole = method(convert(code, ap_fixed(True, bits, 0)), "to_int", INT)
        return replace(whole, bounds=ap_int(True, bits).span)
    return call("hcl::to_bits", ap_int(False, bits), convert(code, ap_fixed(True, bits, 0)))


def to_fixed(code: Code, target: CType) -> Code:
    source = code.ctype
    if target != target.without_modes() and source.fracs - target.fracs >= source.bits:
        # To round, the headers read the highest dropped bit, so the source must have it.
        code = convert(code, ap_fixed(source.signed, source.fracs + 1, source.fracs))
    return convert(code, target)


def to_float(code: Code, target: CType) -> Code:
    """Converts to a float with a single rounding, to nearest."""
    source = code.ctype
    if source.family == "float" or source.is_native:
        return call(str(target), target, code)
    if not source.is_fixed:
        for word in (INT, INT64, UINT64):
            if word.holds(code.span):
                return call(str(target), target, convert(code, word))
    elif source.bits <= 64 and source.fracs <= _SAFE_EXPONENT:
        return method(code, f"to_{target}", target)
    raw = ap_int(source.signed, source.bits)
    if source.is_fixed:
        code = convert(call("hcl::to_bits", ap_int(False, source.bits), code), raw)
    return call(f"hcl::wide_to_float<{target}>", target, code, source.fracs)
