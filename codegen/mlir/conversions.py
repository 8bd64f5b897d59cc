"""Casts. `arith` leaves a float that is out of range undefined, and knows no fixed point."""

from __future__ import annotations

import math

from hcl.codegen.mlir.builder import Builder, Value
from hcl.codegen.mlir.operators import shift
from hcl.ir.types import FLOAT64, INT32, INT64, Float, Type, float_format, integer

_DIGITS = FLOAT64.fracs + 1
_BIAS = 1023 + FLOAT64.fracs


def bitcast(b: Builder, value: Value, target: Type) -> Value:
    if isinstance(value.dtype, Float) == isinstance(target, Float):
        return b.resize(value, target)
    if isinstance(target, Float):
        return b.convert("bitcast", b.without_index(value), target)
    return b.resize(b.convert("bitcast", value, integer(False, target.bits)), target)


def cast(b: Builder, value: Value, target: Type) -> Value:
    source = value.dtype
    if isinstance(source, Float) and isinstance(target, Float):
        if source == target:
            return value
        return b.convert("extf" if target.bits > value.dtype.bits else "truncf", value, target)
    if isinstance(source, Float):
        return _from_float(b, cast(b, value, FLOAT64), target)
    if isinstance(target, Float):
        return _to_float(b, b.without_index(value), target)
    places, rounding = source.fracs - target.fracs, target.rounding or "down"
    if target.overflow == "wrap" and rounding == "down":
        if places == 0:
            return b.resize(value, target)
        if -target.bits < places < 0:
            return b.op("shli", b.resize(value, target), -places)
        if 0 < places < source.bits:
            return b.resize(b.op("shrsi" if source.signed else "shrui", value, places), target)
    raw = b.resize(value, integer(True, max(source.bits - min(places, 0), places, target.bits) + 2))
    if places > 0:
        raw = _rounded(b, raw, b.constant(places, raw.dtype), rounding)
    elif places < 0:
        raw = b.op("shli", raw, -places)
    return _fitted(b, raw, target)


def _fitted(b: Builder, raw: Value, target: Type) -> Value:
    if target.overflow == "saturate":
        raw = b.op("minsi", b.op("maxsi", raw, target.lowest), target.highest)
    return b.resize(raw, target)


def _rounded(b: Builder, raw: Value, places: Value, rounding: str) -> Value:
    """raw / 2^places, for `places` from 1. The type has room for adding 2^places."""
    if rounding != "down":
        half = b.op("shli", 1, b.op("subi", places, 1))
        if rounding == "nearest":
            nudge = half
        elif rounding == "nearest_even":
            nudge = b.op(
                "subi", half, b.op("andi", b.op("shrsi", b.op("xori", raw, -1), places), 1)
            )
        elif rounding == "nearest_away":
            nudge = b.select(b.compare("lt", raw, 0), b.op("subi", half, 1), half)
        else:
            nudge = b.select(b.compare("lt", raw, 0), b.op("subi", b.op("addi", half, half), 1), 0)
        raw = b.op("addi", raw, nudge)
    return b.op("shrsi", raw, places)


def _from_float(b: Builder, value: Value, target: Type) -> Value:
    rounding = target.rounding or "toward_zero"
    if target.overflow == "wrap" and rounding == "toward_zero" and target.bits < 64:
        if target.fracs < 512:
            scaled = b.op("mulf", value, 2.0**target.fracs) if target.fracs else value
            # The remainder is exact, and NaN for infinity.
            low = b.op("remf", scaled, 2.0**target.bits)
            finite = b.select(b.compare("eq", low, low), low, 0.0)
            return b.resize(b.convert("fptosi", finite, INT64), target)

    pattern = b.convert("bitcast", value, INT64)
    is_negative = b.compare("lt", pattern, 0)
    biased = b.op("andi", b.op("shrui", pattern, FLOAT64.fracs), 0x7FF)
    fraction = b.op("andi", pattern, (1 << FLOAT64.fracs) - 1)
    digits = b.op("ori", fraction, b.op("shli", b.op("minsi", biased, 1), FLOAT64.fracs))
    digits = b.select(b.compare("eq", biased, 0x7FF), 0, digits)
    digits = b.select(is_negative, b.op("subi", 0, digits), digits)
    # The raw value is digits * 2^exponent. Past the last digit, more places round alike.
    exponent = b.op("addi", b.op("maxsi", biased, 1), target.fracs - _BIAS)
    places = b.op("minsi", b.op("maxsi", b.op("subi", 0, exponent), 1), _DIGITS + 2)
    whole = b.select(b.compare("lt", exponent, 0), _rounded(b, digits, places, rounding), digits)
    wide = b.resize(whole, integer(True, max(target.bits + 2, 64)))
    raw = _fitted(b, shift(b, "shl", wide, b.op("maxsi", exponent, 0)), target)
    if target.overflow == "wrap":
        return raw
    top = target.bits - target.fracs
    limit = math.inf if top > 1023 else max(math.ldexp(1.0, top), math.ulp(0.0))
    end = b.select(is_negative, b.constant(target.lowest, target), target.highest)
    return b.select(b.compare("ge", b.op("math.absf", value), limit), end, raw)


def _to_float(b: Builder, value: Value, target: Type) -> Value:
    source = value.dtype
    if source.bits <= 64 and source.fracs <= 64:
        whole = b.convert("sitofp" if source.signed else "uitofp", value, target)
        return b.op("mulf", whole, 2.0**-source.fracs) if source.fracs else whole
    # The integer is rounded to the digits that the result has, so that scaling it is exact.
    subnormal = max(source.fracs + float_format(target).min_exponent, 0)
    raw = b.resize(value, integer(True, max(source.bits, subnormal, 64) + 4))
    length = b.op("subi", raw.dtype.bits, b.op("math.ctlz", b.op("math.absi", raw)))
    places = b.op("maxsi", b.op("subi", length, target.fracs + 1), subnormal)
    digits = _rounded(b, b.op("shli", raw, 1), b.op("addi", places, 1), "nearest_even")
    size = b.op("math.absf", b.convert("sitofp", b.resize(digits, INT64), FLOAT64))
    size = b.call_library(
        "ldexp", FLOAT64, size, b.op("subi", b.resize(places, INT32), source.fracs)
    )
    return cast(b, b.select(b.compare("lt", raw, 0), b.op("negf", size), size), target)
