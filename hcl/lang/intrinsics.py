"""Elementwise functions. `exp`, `sqrt` and the like convert their operand to a Float."""

from __future__ import annotations

from collections.abc import Callable

from hcl.ir import make
from hcl.ir.expr import Const, Unary
from hcl.ir.types import FLOAT64, FixedPoint, Float, fixed, integer, is_integer
from hcl.lang.types import stored_type
from hcl.trace import bits, operators
from hcl.trace.origins import origin_of, unwrapped, with_origin
from hcl.trace.values import Origin, Value, to_value
from hcl.trace.widening import exact_type, is_exact_in, math_type

# These overflow or level off long before Float(32) starts to round integers.
_SATURATING = frozenset({"exp", "tanh", "erf"})


def _real_function(op: str) -> Callable[[object], Value]:
    def function(x: object) -> Value:
        value = to_value(x)
        real = math_type(value.dtype)
        if op not in _SATURATING and is_integer(exact_type(value)):
            real = real if is_exact_in(unwrapped(value), real) else FLOAT64
        return Value(Unary(value.astype(real).ir_node, op))

    function.__name__ = function.__qualname__ = op
    function.__doc__ = f"{op}(x) as a Float: Float(64) if x is too wide for Float(32)."
    return function


exp, log, log2, log10, sqrt = map(_real_function, ("exp", "log", "log2", "log10", "sqrt"))
sin, cos, tan, tanh, erf = map(_real_function, ("sin", "cos", "tan", "tanh", "erf"))


def sigmoid(x: object) -> Value:
    """1 / (1 + exp(-x))."""
    value = to_value(x)
    return 1 / (1 + exp(-value.astype(math_type(value.dtype))))


def power(x: object, y: object) -> Value:
    """x to the power y. It is exact if y is a Python integer from 0 up, and otherwise a Float."""
    return operators.binary("pow", x, y)


def popcount(x: object) -> Value:
    """The number of bits set, in the type of x if that can hold it."""
    value = to_value(x)
    dtype, count = value.dtype, bits.count_or_reverse("popcount", value[:])
    if dtype.highest >> dtype.fracs < dtype.bits:
        dtype = integer(False, dtype.bits.bit_length())
    result = Value(count.ir_node, span=(0, count.dtype.bits)).astype(dtype)
    is_small = not isinstance(dtype, FixedPoint)
    return with_origin(result, Origin(is_small, stored_type(dtype), origin_of(value).wraps_at))


def abs(x: object) -> Value:
    """The magnitude. A signed integer or fixed value gains a bit, so it never overflows."""
    return operators.absolute(to_value(x))


def minimum(x: object, y: object) -> Value:
    """The lesser of two values, in their common type; NaN if either is."""
    return operators.binary("min", x, y)


def maximum(x: object, y: object) -> Value:
    """The greater of two values, in their common type; NaN if either is."""
    return operators.binary("max", x, y)


def clamp(x: object, low: object, high: object) -> Value:
    """x held between `low` and `high`, both included."""
    return minimum(maximum(x, low), high)


def _to_whole(op: str, x: object) -> Value:
    value = unwrapped(to_value(x))
    dtype = exact_type(value)
    if isinstance(dtype, Float):
        return Value(Unary(value.ir_node, op))
    if not isinstance(dtype, FixedPoint):
        return value
    whole_bits = max(dtype.bits - dtype.fracs, 1) + 1
    if op == "ceil":
        value += Value(Const((1 << dtype.fracs) - 1, fixed(False, dtype.fracs + 1, dtype.fracs)))
    whole = operators.node_as(value, fixed(dtype.signed, whole_bits, 0))
    node = make.cast(whole, fixed(dtype.signed, whole_bits + dtype.fracs, dtype.fracs))
    return Value(node, origin=origin_of(value)._replace(own_type=None))


def floor(x: object) -> Value:
    """The greatest whole number not above x. Exact, and of the same kind of type as x."""
    return _to_whole("floor", x)


def ceil(x: object) -> Value:
    """The least whole number not below x. Exact, and of the same kind of type as x."""
    return _to_whole("ceil", x)
