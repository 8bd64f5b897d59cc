"""What each operator means, on Python numbers. Every back end is held to this."""

from __future__ import annotations

import math
import operator
import struct
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from hcl.ir.expr import DIVISIONS, SHIFTS
from hcl.ir.types import Float, Type, float_format

Number: TypeAlias = int | float


def wrap(raw: int, dtype: Type) -> int:
    """The low bits of `raw`, read with the type's signedness."""
    return (raw - dtype.lowest) % (1 << dtype.bits) + dtype.lowest


def round_float(value: float, dtype: Type) -> float:
    code = float_format(dtype).struct_code
    try:
        return float(struct.unpack(code, struct.pack(code, value))[0])
    except OverflowError:
        return math.copysign(math.inf, value)


def shift_rounding(raw: int, places: int, rounding: str) -> int:
    """raw / 2^places as an integer."""
    if places <= 0:
        return raw << -places
    floor, rest = divmod(raw, 1 << places)
    half = 1 << (places - 1)
    round_up = {
        "down": False,
        "toward_zero": rest > 0 and raw < 0,
        "nearest": rest >= half,
        "nearest_even": rest > half or (rest == half and floor % 2 == 1),
        "nearest_away": rest > half or (rest == half and raw > 0),
    }
    return floor + round_up[rounding]


def _fit(raw: int, dtype: Type) -> int:
    if dtype.overflow == "saturate":
        return min(max(raw, dtype.lowest), dtype.highest)
    return wrap(raw, dtype)


def shortest_digits(value: Number, dtype: Type) -> str:
    """The shortest decimal text that reads back as the same value of a Float type."""
    return str(np.dtype(float_format(dtype).numpy_name).type(value))


def _to_float(raw: int, fracs: int, dtype: Type) -> float:
    """raw / 2^fracs, rounded once."""
    places = max(raw.bit_length() - dtype.fracs - 1, float_format(dtype).min_exponent + fracs, 0)
    try:
        magnitude = math.ldexp(shift_rounding(abs(raw), places, "nearest_even"), places - fracs)
    except OverflowError:
        magnitude = math.inf
    return round_float(-magnitude if raw < 0 else magnitude, dtype)


def from_number(value: Number, dtype: Type) -> Number:
    """A Python number as a value of `dtype`. NaN gives 0, as does infinity unless it saturates."""
    if isinstance(dtype, Float):
        return round_float(value, dtype) if isinstance(value, float) else _to_float(value, 0, dtype)
    if isinstance(value, float) and not math.isfinite(value):
        if math.isnan(value) or dtype.overflow == "wrap":
            return 0
        return dtype.highest if value > 0 else dtype.lowest
    numerator, denominator = value.as_integer_ratio()
    places = denominator.bit_length() - 1 - dtype.fracs
    return _fit(shift_rounding(numerator, places, dtype.rounding or "toward_zero"), dtype)


def cast(value: Number, source: Type, target: Type) -> Number:
    if isinstance(source, Float):
        return from_number(value, target)
    if isinstance(target, Float):
        return _to_float(int(value), source.fracs, target)
    places = source.fracs - target.fracs
    return _fit(shift_rounding(int(value), places, target.rounding or "down"), target)


def bitcast(value: Number, source: Type, target: Type) -> Number:
    if isinstance(source, Float):
        value = int.from_bytes(struct.pack(float_format(source).struct_code, value), "little")
    if isinstance(target, Float):
        data = (int(value) % (1 << source.bits)).to_bytes(source.bits // 8, "little")
        return float(struct.unpack(float_format(target).struct_code, data)[0])
    return wrap(int(value), target)


def _truncated_quotient(a: int, b: int) -> int:
    return abs(a) // abs(b) * (-1 if (a < 0) != (b < 0) else 1)


def _float_extreme(choose: Callable[..., float]) -> Callable[[float, float], float]:
    def extreme(a: float, b: float) -> float:
        if math.isnan(a) or math.isnan(b):
            return math.nan
        return choose(a, b, key=lambda value: (value, math.copysign(1, value)))

    return extreme


def _power(base: float, exponent: float) -> float:
    # NumPy's vector code may miss a result that is exact, and Python's raises at IEEE's edge cases.
    try:
        return math.pow(base, exponent)
    except (OverflowError, ValueError):
        return float(np.power(base, exponent))


_SHARED: dict[str, Callable[[Any, Any], Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
}
_INTEGER_BINARY: dict[str, Callable[..., Any]] = {
    **_SHARED,
    "div": _truncated_quotient,
    "rem": lambda a, b: a - b * _truncated_quotient(a, b),
    "floordiv": operator.floordiv,
    "mod": operator.mod,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "shl": operator.lshift,
    "shr": operator.rshift,
    "min": min,
    "max": max,
}
_FLOAT_BINARY: dict[str, Callable[..., Any]] = {
    "div": np.divide,
    "rem": np.fmod,
    "pow": _power,
    "min": _float_extreme(min),
    "max": _float_extreme(max),
}
_FLOAT_UNARY: dict[str, Callable[[float], float]] = {
    "neg": operator.neg,
    "abs": abs,
    "erf": math.erf,
}


def binary(op: str, a: Number, b: Number, dtype: Type) -> Number:
    """Raises ZeroDivisionError for an integer or fixed-point division by zero."""
    if isinstance(dtype, Float):
        if op in _SHARED:
            return round_float(_SHARED[op](a, b), dtype)
        with np.errstate(all="ignore"):
            return round_float(_FLOAT_BINARY[op](a, b), dtype)
    if op in DIVISIONS and b == 0:
        raise ZeroDivisionError
    if op in SHIFTS and not 0 <= b < dtype.bits:
        b = dtype.bits
    return wrap(_INTEGER_BINARY[op](a, b), dtype)


def unary(op: str, value: Number, dtype: Type) -> Number:
    if isinstance(dtype, Float):
        with np.errstate(all="ignore"):
            return round_float((_FLOAT_UNARY.get(op) or getattr(np, op))(value), dtype)
    raw = int(value)
    pattern = raw % (1 << dtype.bits)
    if op == "popcount":
        return wrap(pattern.bit_count(), dtype)
    if op == "reverse":
        return wrap(int(f"{pattern:0{dtype.bits}b}"[::-1], 2), dtype)
    return wrap({"neg": -raw, "abs": abs(raw), "not": ~raw}[op], dtype)


def compare(op: str, a: Number, b: Number) -> int:
    return int(getattr(operator, op)(a, b))
