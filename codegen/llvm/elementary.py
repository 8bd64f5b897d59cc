"""Elementary functions of float32, as polynomials that work on vectors and scalars alike.

They compute in float64, to within 2^-35 of the result, and round once. So the error is under 0.501
units in the last place, results that a float32 can hold are exact, and no schedule changes a bit.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from hcl.codegen.llvm.builder import Builder, Val, constant
from hcl.ir.arithmetic import bitcast
from hcl.ir.types import FLOAT32, FLOAT64, INT64

# Adding this leaves a number's nearest integer in the low bits of the sum.
_ROUNDER = 1.5 * 2.0**52
_MANTISSA_BITS, _BIAS = 52, 1023
# The first part has 30 bits, so that its product with any count of half turns here is exact.
_PI_PARTS = (3.141592651605606, 1.984187159361081e-09)
LARGEST_ANGLE = 2.0**20
_ERF_IS_ONE, _ERF_DEGREE = 4.0, 22


def _multiply_add(b: Builder, x: Val, y: Val | float, z: Val | float) -> Val:
    return b.intrinsic("fmuladd", x, y, z)


def _polynomial(b: Builder, x: Val, coefficients: Sequence[float]) -> Val:
    """From the constant term up. Even and odd powers run side by side, which halves the wait."""
    square, halves = b.op("fmul", x, x), []
    for *lower, highest in (coefficients[::2], coefficients[1::2]):
        total = b.spread(constant(highest, FLOAT64), x.lanes)
        for coefficient in reversed(lower):
            total = _multiply_add(b, total, square, coefficient)
        halves.append(total)
    return _multiply_add(b, halves[1], x, halves[0])


def _clamped(b: Builder, x: Val, limit: float) -> Val:
    """NaN stays NaN."""
    x = b.select(b.compare("gt", x, limit), limit, x)
    return b.select(b.compare("lt", x, -limit), -limit, x)


def _widened(b: Builder, x: Val) -> Val:
    return b.convert("fpext", x, FLOAT64)


def _bits(b: Builder, x: Val) -> Val:
    return b.convert("bitcast", x, INT64)


def _exponential(b: Builder, x: Val) -> tuple[Val, Val]:
    """2^k and exp(r) - 1, where x is k ln 2 + r."""
    rounded = _multiply_add(b, x, 1 / math.log(2), _ROUNDER)
    r = _multiply_add(b, b.op("fsub", rounded, _ROUNDER), -math.log(2), x)
    power = b.op("shl", b.op("add", _bits(b, rounded), _BIAS), _MANTISSA_BITS)
    series = _polynomial(b, r, [1 / math.factorial(n) for n in range(1, 10)])
    return b.convert("bitcast", power, FLOAT64), b.op("fmul", series, r)


def _exp(b: Builder, x: Val) -> Val:
    power, excess = _exponential(b, _widened(b, _clamped(b, x, 120.0)))
    return _multiply_add(b, excess, power, power)


def _tanh(b: Builder, x: Val) -> Val:
    size = _widened(b, b.intrinsic("fabs", _clamped(b, x, 20.0)))
    power, excess = _exponential(b, b.op("fadd", size, size))
    less_one = _multiply_add(b, excess, power, b.op("fsub", power, 1.0))
    quotient = b.op("fdiv", less_one, b.op("fadd", less_one, 2.0))
    return b.intrinsic("copysign", quotient, _widened(b, x))


def _logarithm(base: float) -> Callable[[Builder, Val], Val]:
    def log(b: Builder, x: Val) -> Val:
        # x is m 2^k, with m between the square roots of 1/2 and of 2.
        wide, one, root = _widened(b, x), _BIAS << _MANTISSA_BITS, math.sqrt(0.5)
        moved = b.op("add", _bits(b, wide), one - int(bitcast(root, FLOAT64, INT64)))
        biased = b.op("lshr", moved, _MANTISSA_BITS)
        pattern = b.op("sub", b.op("add", _bits(b, wide), one), b.op("shl", biased, _MANTISSA_BITS))
        m = b.convert("bitcast", pattern, FLOAT64)
        k = b.convert(
            "bitcast", b.op("or", biased, int(bitcast(_ROUNDER, FLOAT64, INT64))), FLOAT64
        )
        s = b.op("fdiv", b.op("fsub", m, 1.0), b.op("fadd", m, 1.0))
        series = _polynomial(
            b, b.op("fmul", s, s), [2 / n / math.log(base) for n in range(1, 15, 2)]
        )
        whole = b.op("fmul", b.op("fsub", k, _ROUNDER + _BIAS), math.log(2) / math.log(base))
        result = b.select(b.compare("lt", wide, math.inf), _multiply_add(b, series, s, whole), wide)
        result = b.select(b.compare("eq", wide, 0.0), -math.inf, result)
        return b.select(b.compare("lt", wide, 0.0), math.nan, result)

    return log


def _sine(lead: float) -> Callable[[Builder, Val], Val]:
    """sin(x + lead π), for x up to LARGEST_ANGLE."""

    def sine(b: Builder, x: Val) -> Val:
        r = _widened(b, x)
        rounded = b.op("fadd", _multiply_add(b, r, 1 / math.pi, lead), _ROUNDER)
        turns = b.op("fsub", b.op("fsub", rounded, _ROUNDER), lead)
        for part in _PI_PARTS:
            r = _multiply_add(b, turns, -part, r)
        terms = [(-1) ** n / math.factorial(2 * n + 1) for n in range(8)]
        size = b.op("fmul", _polynomial(b, b.op("fmul", r, r), terms), r)
        signed = b.op("xor", _bits(b, size), b.op("shl", _bits(b, rounded), 63))
        return b.convert("bitcast", signed, FLOAT64)

    return sine


@cache
def _erf_coefficients() -> list[float]:
    """Of erf(x) / x, in t = 2 (x / 4)^2 - 1."""

    def ratio(t: float) -> float:
        return math.erf(x := _ERF_IS_ONE * math.sqrt((t + 1) / 2)) / x

    # NumPy loads this package on first use.
    chebyshev = np.polynomial.chebyshev
    fitted = chebyshev.chebinterpolate(np.vectorize(ratio), _ERF_DEGREE)
    return [float(each) for each in chebyshev.cheb2poly(fitted)]


def _erf(b: Builder, x: Val) -> Val:
    x = _widened(b, _clamped(b, x, _ERF_IS_ONE))
    t = _multiply_add(b, b.op("fmul", x, x), 2 / _ERF_IS_ONE**2, -1.0)
    return b.op("fmul", _polynomial(b, t, _erf_coefficients()), x)


FUNCTIONS: dict[str, Callable[[Builder, Val], Val]] = {
    "exp": _exp,
    "tanh": _tanh,
    "erf": _erf,
    "log": _logarithm(math.e),
    "log2": _logarithm(2),
    "log10": _logarithm(10),
    "sin": _sine(0.0),
    "cos": _sine(0.5),
}


def call(b: Builder, op: str, value: Val) -> Val:
    """Defined once for each shape of operand; LLVM puts it in line where that pays."""
    inner, argument = Builder(b.declarations), Val("%x", FLOAT32, value.lanes)
    result = inner.convert("fptrunc", FUNCTIONS[op](inner, argument), FLOAT32)
    name = f"@hcl.{op}.{value.mangled}"
    heading = f"internal {value.type} {name}({argument}) inlinehint #0"
    b.declarations.add(inner.define(heading, f"ret {result}"))
    return b.value(f"call {value.type} {name}({value})", FLOAT32, value.lanes)
