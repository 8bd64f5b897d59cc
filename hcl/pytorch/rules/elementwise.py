"""Rules for elementwise operations, with PyTorch's broadcasting and type promotion."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from hcl.ir.types import BOOL, Float, Type
from hcl.lang import intrinsics
from hcl.lang.compute import bitcast, cast, select
from hcl.lang.control_flow import and_, not_, or_
from hcl.lang.intrinsics import erf, maximum, minimum, sqrt, tanh
from hcl.ops.stages import At, broadcast
from hcl.pytorch.dtypes import converted, element_type
from hcl.pytorch.rules import functions
from hcl.pytorch.rules.registry import Kind, Op, rule
from hcl.pytorch.values import Lazy
from hcl.trace.values import Value


def element_of(operand: Any, op: Op, at: At, dtype: Type | None = None) -> Any:
    """Reads a tensor or number, broadcast to the result. Other arguments pass through."""
    if isinstance(operand, Lazy):
        operand = operand[at if operand.shape == op.shape else broadcast(at, operand.shape)]
    elif not isinstance(operand, (int, float)):
        return operand
    return operand if dtype is None else converted(operand, dtype)


def _scaled(value: Value, alpha: Any) -> Value:
    return value if alpha == 1 else value * converted(alpha, value.dtype)


def _divided(a: Value, b: Value, rounding_mode: str | None = None) -> Value:
    if rounding_mode == "floor":
        return functions.floor_quotient(a, b)
    is_truncated = rounding_mode and isinstance(a.dtype, Float)
    return functions.truncated(a / b) if is_truncated else a / b


def _clamped(x: Value, min: Any = None, max: Any = None) -> Value:
    x = x if min is None else maximum(x, converted(min, x.dtype))
    return x if max is None else minimum(x, converted(max, x.dtype))


def _gelu(x: Value, approximate: str = "none") -> Value:
    if approximate == "tanh":
        return 0.5 * x * (1 + tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
    return 0.5 * x * (1 + erf(x * math.sqrt(0.5)))


def _elu(x: Value, alpha: Any = 1.0, scale: Any = 1.0, input_scale: Any = 1.0) -> Any:
    return select(x > 0, x, functions.expm1(x * input_scale) * alpha) * scale


def _round(x: Value, decimals: int = 0) -> Value:
    scale = 10.0 ** abs(decimals)
    if decimals < 0:
        return functions.rounded(x / scale) * scale
    return functions.rounded(x * scale) / scale if decimals else functions.rounded(x)


def _sqrt_one_minus_square(x: Value) -> Value:
    return sqrt((1 - x) * (1 + x))


_INTRINSICS = "exp log log2 log10 sqrt sigmoid sin cos tan tanh erf floor ceil"
_DERIVED_FUNCTIONS = "log1p expm1 sinh cosh atan2 asinh acosh atanh hypot erfc"
# These receive their operands converted to the result's type.
_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "add": lambda a, b, alpha=1: a + _scaled(b, alpha),
    "sub": lambda a, b, alpha=1: a - _scaled(b, alpha),
    "mul": operator.mul,
    "div": _divided,
    "fmod": operator.mod,
    "remainder": functions.remainder,
    "neg": operator.neg,
    "abs": abs,
    "sign": lambda x: select(x > 0, 1, select(x < 0, -1, 0)),
    "reciprocal": lambda x: 1 / x,
    "maximum": maximum,
    "minimum": minimum,
    "fmax": lambda a, b: select(or_(b != b, a >= b), a, b),
    "fmin": lambda a, b: select(or_(b != b, a <= b), a, b),
    "clamp": _clamped,
    "hardtanh": lambda x, min_val=-1.0, max_val=1.0: _clamped(x, min_val, max_val),
    "relu": lambda x: _clamped(x, 0),
    "leaky_relu": lambda x, negative_slope=0.01: select(x > 0, x, x * negative_slope),
    "gelu": _gelu,
    "elu": _elu,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "bitwise_not": operator.invert,
    "bitwise_left_shift __lshift__": operator.lshift,
    "bitwise_right_shift __rshift__": operator.rshift,
    "rsqrt": lambda x: 1 / sqrt(x),
    "exp2": lambda x: intrinsics.power(cast(x.dtype, 2), x),
    "trunc": functions.truncated,
    "round": _round,
    "copysign": functions.copy_sign,
    "atan": lambda x: functions.atan2(x, cast(x.dtype, 1)),
    "asin": lambda x: functions.atan2(x, _sqrt_one_minus_square(x)),
    "acos": lambda x: functions.atan2(_sqrt_one_minus_square(x), x),
    **{name: getattr(intrinsics, name) for name in _INTRINSICS.split()},
    **{name: getattr(functions, name) for name in _DERIVED_FUNCTIONS.split()},
}
# These receive their operands unconverted.
_TESTS: dict[str, Callable[..., Any]] = {
    "logical_not": not_,
    "logical_and": lambda a, b: (a != 0) & (b != 0),
    "logical_or": lambda a, b: (a != 0) | (b != 0),
    "logical_xor": lambda a, b: (a != 0) != (b != 0),
    "isnan": lambda x: x != x,
    "isinf": lambda x: and_(isinstance(x.dtype, Float), abs(x) == math.inf),
    "signbit": functions.sign_bit,
}


def _apply(function: Callable[..., Any], promotes: bool, op: Op, *args: Any, **kwargs: Any) -> Any:
    dtype = op.dtype if promotes else None
    return lambda at: function(*(element_of(each, op, at, dtype) for each in args), **kwargs)


def promoted_type(op: Op) -> Type:
    """Returns the type in which the first two arguments are compared."""
    examples = (each.meta["val"] if hasattr(each, "meta") else each for each in op.node.args[:2])
    return element_type(torch.result_type(*examples))


def _compare(function: Callable[..., Any], op: Op, a: Lazy, b: Any) -> Any:
    dtype = promoted_type(op)
    return lambda at: function(element_of(a, op, at, dtype), element_of(b, op, at, dtype))


for _table, _promotes in ((_ARITHMETIC, True), (_TESTS, False)):
    for _names, _function in _table.items():
        rule(_names, Kind.POINTWISE, whole=True)(partial(_apply, _function, _promotes))
for _names in ("eq", "ne", "lt", "le", "gt", "ge"):
    rule(_names, Kind.POINTWISE)(partial(_compare, getattr(operator, _names)))


@rule("pow", Kind.POINTWISE)
def _pow(op: Op, base: Any, exponent: Any) -> Any:
    dtype = op.dtype if isinstance(exponent, Lazy) else None
    return lambda at: functions.raised(
        element_of(base, op, at, op.dtype), element_of(exponent, op, at, dtype)
    )


@rule("where.self", Kind.POINTWISE)
def _where(op: Op, condition: Lazy, a: Lazy, b: Lazy) -> Any:
    # A sum in an arm would run under a branch, where a schedule could not tile it.
    for arm in (each for each in (a, b) if each.work.reduction is not condition.work.reduction):
        arm.without_sums()
    return lambda at: select(
        element_of(condition, op, at, BOOL), *(element_of(x, op, at, op.dtype) for x in (a, b))
    )


@rule("_to_copy convert_element_type", Kind.POINTWISE)
def _convert(op: Op, x: Lazy, *_: Any, **options: Any) -> Any:
    return x if x.dtype == op.dtype else x.__getitem__


@rule("clone alias detach lift_fresh_copy view_of", Kind.POINTWISE)
def _same(op: Op, x: Lazy, **options: Any) -> Lazy:
    return x


@rule("copy", Kind.POINTWISE)
def _copy(op: Op, target: Lazy, source: Any, non_blocking: bool = False) -> Any:
    return lambda at: element_of(source, op, at)


@rule("fill full_like", Kind.POINTWISE)
def _fill(op: Op, like: Lazy, value: Any, **options: Any) -> Any:
    return lambda at: element_of(value, op, at)


@rule("view.dtype", Kind.POINTWISE)
def _same_bits(op: Op, x: Lazy, dtype: Any) -> Any:
    if BOOL in (x.dtype, op.dtype) and x.shape == op.shape:
        return lambda at: x[at] != 0
    return lambda at: bitcast(x[at], op.dtype)
