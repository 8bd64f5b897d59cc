"""Reductions: `sum`, `max`, `min`, and reducers that users define."""

from __future__ import annotations

import builtins
import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any, TypeAlias

from hcl.ir import make
from hcl.ir.expr import TRUE, Const, Expr
from hcl.ir.types import INT32, FixedPoint, Float, Type, fixed, is_integer
from hcl.lang.compute import copy
from hcl.lang.types import TypeLike, config, dtype_to_hcl, stored_type
from hcl.support.errors import APIError
from hcl.support.source import user_location
from hcl.trace import operators
from hcl.trace.bodies import check_takes, loop_variable, new_axis, record_body, recording_loop
from hcl.trace.checks.rebinding import guard_calls
from hcl.trace.flatten import flatten
from hcl.trace.invariants import has_effects, lift_invariants, symbols_used
from hcl.trace.keys import Key, unique_key
from hcl.trace.nodes import Computed, Storage, Symbol
from hcl.trace.state import checked_name, current_trace, session
from hcl.trace.tensors import View
from hcl.trace.values import Value, to_value


class ReduceAxis(Value):
    """The variable of a reduction. It also names that loop in a schedule."""

    __slots__ = ("bounds", "key", "name")
    bounds: tuple[Value, Value]
    key: Key
    name: str

    def __init__(self, name: str, key: Key, start: Value, stop: Value) -> None:
        variable = loop_variable(name, start, stop)
        super().__init__(variable.ir_node, span=variable.raw_span)
        for slot, value in zip(ReduceAxis.__slots__, ((start, stop), key, name), strict=True):
            object.__setattr__(self, slot, value)

    @property
    def is_never_empty(self) -> bool:
        return self.bounds[0].raw_span[1] < self.bounds[1].raw_span[0]


Axes: TypeAlias = ReduceAxis | Sequence[ReduceAxis]
# Takes the new value, then the accumulator.
_Combine: TypeAlias = Callable[[Any, Any], object]


def reduce_axis(lower: object, upper: object, name: str | None = None) -> ReduceAxis:
    """An axis from `lower` up to `upper`, exclusive, for any number of reductions."""
    label, trace = checked_name(name or "r"), session.function
    key = unique_key() if trace is None else trace.keys.next("reduce_axis", label)
    return ReduceAxis(label, key, *(operators.to_index(end, "a bound") for end in (lower, upper)))


def _listed(axis: object) -> list[ReduceAxis]:
    axes = list(axis) if isinstance(axis, (list, tuple)) else [axis]
    valid = [each for each in axes if isinstance(each, ReduceAxis)]
    if len(valid) != len(axes) or len(set(map(id, axes))) != len(axes):
        raise APIError(
            "axis must be a result of hcl.reduce_axis, or a list of different ones; "
            "to compare two values, use hcl.maximum or hcl.minimum"
        )
    return valid


def _sweep(axes: Sequence[ReduceAxis], where: Expr, step: Callable[[], None]) -> None:
    """Record `step` at each point of the axes where a condition holds."""
    trace = current_trace()
    with ExitStack() as stack:
        for axis in axes:
            handle = new_axis(trace, axis.name)
            stack.enter_context(recording_loop(trace, handle, axis, axis.bounds, reduces=axis.key))
        (condition,) = flatten(trace, [where])
        with trace.record() as frame:
            step()
        trace.emit(*make.guarded(condition, frame.block))


def _folding(
    start: Value, combine: _Combine, term: object, axes: Sequence[ReduceAxis], where: Expr
) -> Callable[[Storage], None]:
    """What records the reduction, each time that a statement uses its value."""

    def emit(cell: Storage) -> None:
        trace, total = current_trace(), View(cell, start.dtype)

        def deliver(value: object) -> None:
            total.v = value

        def step() -> None:
            trace.emit(*record_body(trace, lambda: combine(term, total.v), deliver)[0])

        total.v = start
        _sweep(axes, where, step)

    return emit


def _built_in(
    start: Value, combine: _Combine, term: Value, axis: Axes, where: object, name: str
) -> Value:
    """A reduction whose `combine` is plain arithmetic, so that all it depends on is known."""
    axes, condition = _listed(axis), operators.to_condition(where)
    guard_calls(term, term)
    variables = {each.ir_node for each in axes}
    parts = [condition, *(bound.ir_node for each in axes for bound in each.bounds)]
    effects = has_effects([term.ir_node, *parts])
    lifted: dict[Symbol, Expr] = {}
    if condition == TRUE and not effects and all(each.is_never_empty for each in axes):
        node, lifted = lift_invariants(term.ir_node, variables)
        term = Value(node, term.dtype, term.raw_span)
    used = symbols_used([term.ir_node, *parts])
    # A bound is evaluated outside its own loop, where the same axis may belong to another.
    symbols = (used[id(term.ir_node)] | used[id(condition)]) - variables - lifted.keys()
    symbols = symbols.union(*(used[id(bound)] for bound in parts[1:]))
    fold = _folding(start, combine, term, axes, condition)

    def emit(cell: Storage, arguments: Sequence[Expr]) -> None:
        with current_trace().binding(dict(zip(lifted, arguments, strict=True))):
            fold(cell)

    node = Computed(
        checked_name(name),
        tuple(lifted.values()),
        emit,
        stored_type(start.dtype),
        has_effects=effects,
        symbols=symbols,
        loc=user_location(),
    )
    return Value(node, start.dtype)


def _user_defined(
    start: Value, combine: _Combine, term: object, axis: Axes, where: object, name: str
) -> Value:
    if isinstance(term, Value):
        guard_calls(term, term)
    fold = _folding(start, combine, term, _listed(axis), operators.to_condition(where))
    # `combine` is not traced until the value is used, and may do anything.
    node = Computed(
        checked_name(name),
        (),
        lambda cell, _: fold(cell),
        stored_type(start.dtype),
        has_effects=True,
        loc=user_location(),
    )
    return Value(node, start.dtype)


def reducer(
    init: object = None,
    freduce: _Combine | None = None,
    dtype: TypeLike | None = None,
    name: str | None = None,
    *,
    init_val: object = None,
) -> Callable[..., Any]:
    """A reduction that starts at `init` and goes on with `freduce(value, accumulator)`.

    The accumulator is Int(32) unless `dtype` says otherwise. If `init` is a tensor of several
    elements, each reduction gets a copy of it, which `freduce` changes in place.
    """
    start = init if init_val is None else init_val
    if start is None or freduce is None or not callable(freduce):
        raise APIError("reducer takes a start value and a function of (value, accumulator)")
    check_takes(freduce, 2, "a reducer's function must take a value and the accumulator")
    combine, default_dtype, default_name = freduce, dtype, name

    def reduce(
        expr: object,
        axis: Axes,
        where: object = True,
        name: str | None = None,
        dtype: TypeLike | None = None,
    ) -> Any:
        name, dtype = name or default_name, dtype or default_dtype
        value = expr if isinstance(expr, (View, tuple, list)) else to_value(expr)
        if not isinstance(start, View) or start.shape == (1,):
            first = operators.convert(start, dtype_to_hcl(dtype or INT32))
            return _user_defined(first, combine, value, axis, where, name or "reduce")
        trace, total = current_trace(), copy(start, name, dtype)

        def step() -> None:
            trace.emit(*record_body(trace, lambda: combine(value, total), lambda _: None)[0])

        _sweep(_listed(axis), operators.to_condition(where), step)
        return total

    return reduce


def _accumulator_type(value: Value, dtype: TypeLike | None) -> Type:
    if dtype is not None:
        return dtype_to_hcl(dtype)
    own, default = value.dtype, config.default_type
    whole = default if is_integer(default) and default.bits > INT32.bits else INT32
    if isinstance(own, FixedPoint):
        bits = builtins.max(whole.bits + own.fracs, own.bits + (not own.signed))
        return fixed(True, bits, own.fracs)
    return own if isinstance(own, Float) else whole


def sum(
    expr: object,
    axis: Axes,
    where: object = True,
    name: str | None = None,
    dtype: TypeLike | None = None,
) -> Value:
    """The sum of `expr` over `axis`. Integers add up in Int(32), or a wider default type."""
    value = to_value(expr)
    accumulator = _accumulator_type(value, dtype)
    has_float = isinstance(accumulator, Float) or isinstance(value.dtype, Float)
    is_modular = not has_float and accumulator.rounding is None and accumulator.overflow == "wrap"

    def add(term: Value, total: Value) -> Value:
        if is_modular:
            # The same bits as widening and casting back, in a form that is free to reorder.
            return Value(make.add(total.ir_node, operators.node_as(term, accumulator)))
        return total + term

    return _built_in(operators.convert(0, accumulator), add, value, axis, where, name or "sum")


def _extreme(
    op: str, expr: object, axis: Axes, where: object, name: str, dtype: TypeLike | None
) -> Value:
    value = to_value(expr)
    own = stored_type(_accumulator_type(value, dtype))
    lowest, highest = (-math.inf, math.inf) if isinstance(own, Float) else (own.lowest, own.highest)
    start = Value(Const(lowest if op == "max" else highest, own))
    return _built_in(start, lambda x, best: operators.binary(op, best, x), value, axis, where, name)


def max(
    expr: object,
    axis: Axes,
    where: object = True,
    name: str | None = None,
    dtype: TypeLike | None = None,
) -> Value:
    """The greatest `expr` over `axis`, from the accumulator's lowest value."""
    return _extreme("max", expr, axis, where, name or "max", dtype)


def min(
    expr: object,
    axis: Axes,
    where: object = True,
    name: str | None = None,
    dtype: TypeLike | None = None,
) -> Value:
    """The least `expr` over `axis`, from the accumulator's highest value."""
    return _extreme("min", expr, axis, where, name or "min", dtype)
