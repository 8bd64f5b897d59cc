"""Arithmetic on Python numbers, which shares no code and no typing rule with the compiler.

A value is a Fraction, or a float if its type is a Float. None stands for a fault.
"""

import math
import operator
import struct
from fractions import Fraction
from typing import NamedTuple

HALF = Fraction(1, 2)
ROUNDERS = {
    "down": math.floor,
    "toward_zero": math.trunc,
    "nearest": lambda x: math.floor(x + HALF),
    "nearest_even": round,
    "nearest_away": lambda x: math.floor(abs(x) + HALF) * (-1 if x < 0 else 1),
}
COMPARISONS = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}
RING = {"+": operator.add, "-": operator.sub, "*": operator.mul}
BITWISE = {"&": operator.and_, "|": operator.or_, "^": operator.xor}
EXTREMES = {"minimum": min, "maximum": max}


class Format(NamedTuple):
    kind: str
    bits: int
    signed: bool = True
    fracs: int = 0
    rounding: str | None = None
    saturates: bool = False

    def __str__(self):
        if self.kind == "index":
            return "index"
        name = f"{'' if self.signed else 'u'}{self.kind}{self.bits}"
        details = [str(self.fracs), self.rounding, self.saturates and "saturate"]
        return "_".join([name, *filter(None, details)]) if self.kind == "fixed" else name

    @property
    def raws(self):
        lowest = -(2 ** (self.bits - 1)) if self.signed else 0
        return range(lowest, lowest + 2**self.bits)


INDEX, BOOL = Format("index", 64), Format("int", 1, False)
FLOAT32, FLOAT64 = Format("float", 32), Format("float", 64)


def nearest_float(x, t):
    if x == 0 or (isinstance(x, float) and not math.isfinite(x)):
        return float(x)
    digits, most = (24, 127) if t.bits == 32 else (53, 1023)
    size, two = abs(Fraction(x)), Fraction(2)
    exponent = size.numerator.bit_length() - size.denominator.bit_length()
    exponent -= size < two**exponent
    step = two ** (max(exponent, 1 - most) - digits + 1)
    size = round(size / step) * step
    return (math.inf if size >= two ** (most + 1) else float(size)) * (-1 if x < 0 else 1)


def from_pattern(pattern, t):
    """The value of type t whose bits are the low bits of an integer."""
    if t.kind == "float":
        data = (pattern % 2**t.bits).to_bytes(t.bits // 8, "little")
        return struct.unpack("<f" if t.bits == 32 else "<d", data)[0]
    return Fraction((pattern - t.raws.start) % 2**t.bits + t.raws.start, 2**t.fracs)


def pattern_of(x, t):
    if t.kind == "float":
        return int.from_bytes(struct.pack("<f" if t.bits == 32 else "<d", x), "little")
    return int(x * 2**t.fracs) % 2**t.bits


def convert(x, t, rounding=None):
    if t.kind == "float":
        return nearest_float(x, t)
    rounding = rounding or t.rounding or ("toward_zero" if isinstance(x, float) else "down")
    if isinstance(x, float) and not math.isfinite(x):
        raw = x if t.saturates and math.isinf(x) else 0
    else:
        raw = ROUNDERS[rounding](Fraction(x) * 2**t.fracs)
    return from_pattern(min(max(raw, t.raws[0]), t.raws[-1]) if t.saturates else raw, t)


def whole_float(rounder, x):
    return math.copysign(rounder(x), x) if math.isfinite(x) else x


def float_binary(op, x, y, t):
    """A double has over twice the digits of a single, so rounding through one changes nothing."""
    x, y = convert(x, t), convert(y, t)
    if math.isnan(x) or math.isnan(y):
        return math.nan
    if op in RING:
        return nearest_float(RING[op](x, y), t)
    if op in EXTREMES:
        return EXTREMES[op](x, y, key=lambda value: (value, math.copysign(1, value)))
    if op == "%":
        return math.nan if y == 0 or math.isinf(x) else math.fmod(x, y)
    quotient = nearest_float(x / y if y else x * math.copysign(math.inf, y), t)
    return quotient if op == "/" else whole_float(math.floor, quotient)


def exact_binary(op, x, y, fracs=0):
    """The mathematical result. `/` rounds toward zero at `fracs` bits, and `%` is C's."""
    if op in BITWISE:
        return Fraction(BITWISE[op](int(x), int(y)))
    if op in ("/", "//", "%") and y == 0:
        return None
    if op == "/":
        return Fraction(math.trunc(x / y * 2**fracs), 2**fracs)
    if op in ("//", "%"):
        return Fraction(x // y) if op == "//" else x - y * math.trunc(x / y)
    return Fraction((RING | EXTREMES | COMPARISONS)[op](x, y))
