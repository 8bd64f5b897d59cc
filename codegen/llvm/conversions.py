"""Casts, with no input for which LLVM's result is undefined or needs a compiler's library."""

from __future__ import annotations

import math

from hcl.codegen.llvm.builder import Builder, Val, constant
from hcl.ir.types import FLOAT64, INT32, INT64, Float, Type, float_format, integer

_UINT64 = integer(False, 64)
_MANTISSA_BITS = 52
_EXPONENT_BIAS = 1023 + _MANTISSA_BITS


def cast(b: Builder, value: Val, target: Type) -> Val:
    if isinstance(value.dtype, Float):
        if not isinstance(target, Float):
            return _from_float(b, value, target)
        if target.bits == value.dtype.bits:
            return value
        return b.convert("fpext" if target.bits > value.dtype.bits else "fptrunc", value, target)
    if isinstance(target, Float):
        return _to_float(b, value, target)
    places = value.dtype.fracs - target.fracs
    if places == 0 and target.overflow == "wrap":
        return b.resize(value, target)
    bits = max(value.dtype.bits + max(-places, 0), places, target.bits) + 2
    raw = b.resize(value, integer(True, bits))
    raw = b.op("shl", raw, -places) if places <= 0 else _round(b, raw, places, target.rounding)
    if target.overflow == "saturate":
        raw = b.intrinsic("smin", b.intrinsic("smax", raw, target.lowest), target.highest)
    return b.resize(raw, target)


def _round(b: Builder, raw: Val, places: int, rounding: str | None) -> Val:
    half = 1 << (places - 1)
    sign = b.op("ashr", raw, raw.dtype.bits - 1)
    match rounding:
        case "toward_zero":
            raw = b.op("add", raw, b.op("and", sign, 2 * half - 1))
        case "nearest":
            raw = b.op("add", raw, half)
        case "nearest_away":
            raw = b.op("add", raw, b.op("add", sign, half))
        case "nearest_even":
            is_odd = b.op("and", b.op("ashr", raw, places), 1)
            raw = b.op("add", raw, b.op("add", is_odd, half - 1))
    return b.op("ashr", raw, places)


def _power_of_two(exponent: int) -> float:
    return math.ldexp(1.0, exponent) if exponent < 1024 else math.inf


def _to_float(b: Builder, value: Val, target: Type) -> Val:
    source = value.dtype
    if source.bits <= 64 and source.fracs <= 64:
        result = b.convert("sitofp" if source.signed else "uitofp", value, target)
        if not source.signed and source.bits > target.fracs + 1:
            # LLVM takes leading ones for sign bits, and would cancel this against a cast back.
            result = b.intrinsic("arithmetic.fence", result)
        return b.op("fmul", result, _power_of_two(-source.fracs)) if source.fracs else result
    # Rounding is done on the integer, so that it happens once even if the result is subnormal.
    least_places = max(source.fracs + float_format(target).min_exponent, 0)
    raw = b.resize(value, integer(True, max(source.bits, 64, least_places) + 4))
    size = b.intrinsic("abs", raw, flag=True)
    length = b.op("sub", raw.dtype.bits, b.intrinsic("ctlz", size, flag=True))
    places = b.intrinsic("smax", b.op("sub", length, target.fracs + 1), least_places)
    # Two more bits are kept, the last of which says whether any below it was set.
    size = b.op("shl", size, 2)
    top = b.op("lshr", size, places)
    is_inexact = b.compare("ne", b.op("shl", top, places), size)
    top = b.op("or", b.resize(top, INT64), b.resize(is_inexact, INT64))
    digits = b.convert("sitofp", _round(b, top, 2, "nearest_even"), FLOAT64)
    digits = b.select(b.compare("lt", raw, 0), b.op("fmul", digits, -1.0), digits)
    exponent = b.op("sub", b.resize(places, INT32), source.fracs)
    name = f"llvm.ldexp.{digits.mangled}.{exponent.mangled}"
    return cast(b, b.call(name, digits, [digits, exponent]), target)


def _from_float(b: Builder, value: Val, target: Type) -> Val:
    has_modes = target.rounding not in (None, "toward_zero") or target.overflow != "wrap"
    if not has_modes and target.bits <= 32 and not target.fracs:
        if not value.lanes:
            return _low_word(b, value, target)
        # Few vector units convert to 64 bits, and few numbers need it.
        fits = b.across("and", b.compare("lt", b.intrinsic("fabs", value), _power_of_two(31)))
        return b.choose(
            fits,
            lambda: b.resize(b.convert("fptosi", value, INT32), target),
            lambda: _low_word(b, value, target),
        )
    value = cast(b, value, FLOAT64)
    if not has_modes:
        return _truncated(b, value, constant(target.fracs, INT64), target)
    # A number this large is whole already, and scaling it might overflow.
    is_whole = b.compare("ge", b.intrinsic("fabs", value), _power_of_two(_MANTISSA_BITS))
    rounded = _round_float(b, b.op("fmul", value, _power_of_two(target.fracs)), target.rounding)
    scale = b.select(is_whole, constant(target.fracs, INT64), 0)
    raw = _truncated(b, b.select(is_whole, value, rounded), scale, target)
    if target.overflow == "wrap":
        return raw
    number = b.select(is_whole, value, b.op("fmul", rounded, _power_of_two(-target.fracs)))
    limit = _power_of_two(target.bits - target.signed - target.fracs)
    raw = b.select(b.compare("ge", number, limit), target.highest, raw)
    return b.select(b.compare("le", number, -limit if target.signed else 0.0), target.lowest, raw)


def _round_float(b: Builder, value: Val, rounding: str | None) -> Val:
    if rounding != "nearest":
        names = {"down": "floor", "nearest_even": "roundeven", "nearest_away": "round"}
        return b.intrinsic(names.get(rounding or "", "trunc"), value)
    floor = b.intrinsic("floor", value)
    return b.select(
        b.compare("ge", b.op("fsub", value, floor), 0.5), b.op("fadd", floor, 1.0), floor
    )


def _low_word(b: Builder, value: Val, target: Type) -> Val:
    """The common case. A float32 past 2^63 is a multiple of 2^32; a float64 is reduced first."""
    if value.dtype.bits == 64:
        multiple = b.intrinsic("trunc", b.op("fmul", value, _power_of_two(-62)))
        value = b.op("fsub", value, b.op("fmul", multiple, _power_of_two(62)))
    fits = b.compare("lt", b.intrinsic("fabs", value), _power_of_two(63))
    return b.resize(b.convert("fptosi", b.select(fits, value, 0.0), INT64), target)


def _truncated(b: Builder, value: Val, scale: Val, target: Type) -> Val:
    """The low bits of `trunc(value * 2^scale)`, from the fields of a double; 0 if not finite."""
    pattern = b.convert("bitcast", value, INT64)
    biased = b.op("and", b.op("lshr", pattern, _MANTISSA_BITS), 0x7FF)
    exponent = b.op("add", b.op("sub", b.intrinsic("smax", biased, 1), _EXPONENT_BIAS), scale)
    leading_one = b.op("shl", b.intrinsic("smin", biased, 1), _MANTISSA_BITS)
    mantissa = b.op("or", b.op("and", pattern, (1 << _MANTISSA_BITS) - 1), leading_one)
    down = b.intrinsic("smin", b.intrinsic("smax", b.op("sub", 0, exponent), 0), 63)
    work = integer(False, max(target.bits, 64))
    size = b.resize(b.op("lshr", mantissa, down).retyped(_UINT64), work)
    up = b.intrinsic("smin", b.intrinsic("smax", exponent, 0), work.bits - 1)
    size = b.op("shl", size, b.resize(up, work))
    is_lost = b.op("or", b.compare("ge", exponent, work.bits), b.compare("eq", biased, 0x7FF))
    size = b.select(is_lost, 0, size)
    return b.resize(b.select(b.compare("lt", pattern, 0), b.op("sub", 0, size), size), target)
