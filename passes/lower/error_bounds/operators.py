"""How each operator passes on the errors of its operands.

An error is the most by which a value may differ between two correct runs. Errors and the values
that they are computed from are float64. Infinity or NaN means that nothing is known.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce

import numpy as np

from hcl.ir import expr as e
from hcl.ir import make
from hcl.ir.storage import cell_dtype
from hcl.ir.types import FLOAT64, Float, Type

ZERO, ONE, UNKNOWN = (e.Const(value, FLOAT64) for value in (0.0, 1.0, math.inf))
# Math libraries differ in the last bits of these, by at most this many units in the last place.
_APPROXIMATED = (e.FLOAT_FUNCTIONS | {"pow"}) - {"sqrt", "floor", "ceil"}
_LIBRARY_ULPS = 4
_NEVER_ROUND = ("neg", "abs", "min", "max", "floor", "ceil")


def real(value: e.Expr | float) -> e.Expr:
    return (
        make.cast(value, FLOAT64) if isinstance(value, e.Expr) else e.Const(float(value), FLOAT64)
    )


def size(value: e.Expr) -> e.Expr:
    return e.Unary(real(value), "abs")


def distance(a: e.Expr, b: e.Expr) -> e.Expr:
    return size(make.sub(real(a), real(b)))


def total(*terms: e.Expr) -> e.Expr:
    return reduce(make.add, [term for term in terms if term != ZERO] or [ZERO])


def times(a: e.Expr, b: e.Expr) -> e.Expr:
    return ZERO if ZERO in (a, b) else make.mul(a, b)


def if_nonzero(error: e.Expr, then: e.Expr) -> e.Expr:
    return make.select(make.compare("eq", error, ZERO), ZERO, then)


def if_finite(value: e.Expr, then: e.Expr, otherwise: e.Expr = ZERO) -> e.Expr:
    """By default an infinity or a NaN has no error, because a correct run must reproduce it."""
    if then == otherwise or not isinstance(value.dtype, Float):
        return then
    return make.select(make.compare("lt", size(value), UNKNOWN), then, otherwise)


def if_overflows(magnitude: e.Expr, dtype: Type) -> e.Expr:
    """Unknown if a sum or product whose steps stay below `magnitude` may overflow, or else zero."""
    largest = real(float(np.finfo(cell_dtype(dtype)).max) / 2)
    return make.select(make.compare("lt", magnitude, largest), ZERO, UNKNOWN)


def larger(a: e.Expr, b: e.Expr) -> e.Expr:
    """The larger of two errors, which is unknown if either is."""
    return if_finite(total(a, b), make.binary("max", a, b), UNKNOWN)


def ulp(magnitude: e.Expr, dtype: Type) -> e.Expr:
    """An upper bound on the gap between floats of this magnitude."""
    limits = np.finfo(cell_dtype(dtype))
    return total(times(magnitude, real(float(limits.eps))), real(float(limits.smallest_subnormal)))


def varies_by_target(expr: e.Expr) -> bool:
    """Whether two targets may give different results for equal operands."""
    if isinstance(expr, e.Bitcast):
        return isinstance(expr.value.dtype, Float)
    return isinstance(expr, (e.Unary, e.Binary)) and expr.op in _APPROXIMATED


def error_of(expr: e.Expr, result: e.Expr, errors: Sequence[e.Expr]) -> e.Expr:
    """The error of `result`, which is the value of `expr`, given those of its operands."""
    incoming, op = total(*errors), getattr(expr, "op", "")
    error = ZERO if incoming == ZERO else _propagated(expr, result, errors)
    if isinstance(expr.dtype, Float) and op not in _NEVER_ROUND:
        # Operands that differ at all may round the other way.
        error = total(error, ulp(size(result), expr.dtype))
    error = if_nonzero(incoming, error)
    if isinstance(expr, e.Bitcast) and varies_by_target(expr):
        # The sign and the payload of a NaN are not specified.
        error = make.select(make.compare("eq", expr.value, expr.value), error, UNKNOWN)
    elif varies_by_target(expr):
        error = total(error, times(real(_LIBRARY_ULPS), ulp(size(result), expr.dtype)))
    # An infinite term decides a sum, but an inexact operand may decide whether a logarithm is NaN
    # or a quotient is infinite.
    is_settled = op in ("add", "sub", *_NEVER_ROUND) or isinstance(expr, e.Cast)
    doubt = if_finite(incoming, ZERO, UNKNOWN) if is_settled else if_nonzero(incoming, UNKNOWN)
    return if_finite(result, error, ZERO if incoming == ZERO else doubt)


def _propagated(expr: e.Expr, result: e.Expr, errors: Sequence[e.Expr]) -> e.Expr:
    a, b = real(expr.operands[0]), real(expr.operands[-1])
    of_a, of_b, both = errors[0], errors[-1], total(*errors)
    low, high = make.sub(a, of_a), make.add(a, of_a)
    is_decided = make.compare("gt", distance(a, b), both)
    is_float = isinstance(expr.dtype, Float)
    match expr:
        case e.Compare():
            return make.select(is_decided, ZERO, ONE)
        case e.Binary("add" | "sub") | e.Unary(_, "neg" | "abs" | "sin" | "cos") | e.Checked():
            return both
        case e.Binary("mul"):
            return total(times(size(a), of_b), times(size(b), of_a), times(of_a, of_b))
        case e.Binary("min" | "max"):
            chosen = make.select(make.compare("eq", real(result), a), of_a, of_b)
            return make.select(is_decided, chosen, larger(of_a, of_b))
        case e.Binary("div") if is_float:
            least_divisor = make.binary("max", make.sub(size(b), of_b), ZERO)
            return make.binary("div", total(of_a, times(size(result), of_b)), least_divisor)
        case e.Binary("pow"):
            exponents = make.sub(b, of_b), make.add(b, of_b)
            corners = (e.Binary("pow", x, y) for x in (low, high) for y in exponents)
            gaps = [distance(each, e.Binary("pow", a, b)) for each in corners]
            return reduce(larger, gaps)
        case e.Unary(_, op) if op in e.FLOAT_FUNCTIONS:
            # The remaining functions are increasing, except across a pole of `tan`.
            spread = make.sub(e.Unary(high, op), e.Unary(low, op))
            return make.select(make.compare("ge", spread, ZERO), spread, UNKNOWN)
        case e.Cast() if is_float:
            return of_a
        case e.Cast(value, dtype):
            step = math.ldexp(1, -dtype.fracs)
            if not isinstance(value.dtype, Float):
                return total(of_a, real(step * (dtype.fracs < value.dtype.fracs)))
            spread = distance(e.Cast(high, dtype), e.Cast(low, dtype))
            is_narrow = make.compare("lt", of_a, real(step / 2))
            return make.select(is_narrow, spread, total(spread, of_a, real(step)))
    return UNKNOWN
