"""Control flow and conditions."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import reduce
from typing import Any, TypeVar

from hcl.ir import make
from hcl.ir.expr import FALSE, TRUE, Const, Expr
from hcl.ir.stmt import Break, Hint, If, While
from hcl.ir.types import Type
from hcl.lang.types import TypeLike, dtype_to_hcl
from hcl.passes.analysis.ranges import hull
from hcl.support.errors import APIError, DSLError, HCLError, StatementError
from hcl.support.source import user_location
from hcl.trace import operators
from hcl.trace.bodies import (
    evaluated_now,
    loop_variable,
    new_axis,
    new_stage,
    recording_loop,
    recording_stage,
)
from hcl.trace.branches import Branch, Branches
from hcl.trace.checks.call_sites import keeps_result
from hcl.trace.checks.jumps import refuse_jumps
from hcl.trace.flatten import flatten
from hcl.trace.handles import Axis, StageHandle
from hcl.trace.nodes import Symbol
from hcl.trace.state import Frame, Trace, current_trace, given_name
from hcl.trace.values import Value

T = TypeVar("T")
_FOR_TYPES = ("serial", "parallel", "unroll", "vectorize")


class _Block(AbstractContextManager[T]):
    def __init__(self, inner: AbstractContextManager[T], *, is_conditional: bool) -> None:
        self._inner, self._is_conditional, self._is_used = inner, is_conditional, False

    def __enter__(self) -> T:
        if self._is_used:
            raise StatementError("a block can be entered once; make another for this `with`")
        self._is_used = True
        if self._is_conditional:
            refuse_jumps(sys._getframe(1))
        return self._inner.__enter__()

    def __exit__(self, *exception: Any) -> bool | None:
        return self._inner.__exit__(*exception)


def _block(
    keyword: str, block: AbstractContextManager[T], *, is_conditional: bool = False
) -> AbstractContextManager[T]:
    """Outside a `with` it would do nothing, and its body would run as if it were not there."""
    # The public function lies between this one and the user's code.
    if not keeps_result(sys._getframe(2)):
        target = " as i" if keyword == "for_" else ""
        raise StatementError(
            f"hcl.{keyword} opens a block; write `with hcl.{keyword}(...){target}:`"
        )
    return _Block(block, is_conditional=is_conditional)


def _connect(op: str, start: Expr, operands: tuple[object, ...]) -> Value:
    conditions = map(operators.to_condition, operands)
    return Value(reduce(lambda a, b: make.logical(op, a, b), conditions, start))


def and_(*xs: object) -> Value:
    """Whether no operand is zero. They are evaluated from the left, up to the first that is."""
    return _connect("and", TRUE, xs)


def or_(*xs: object) -> Value:
    """Whether some operand is not zero. They are evaluated from the left, up to the first such."""
    return _connect("or", FALSE, xs)


def not_(x: object) -> Value:
    """Whether the operand is zero."""
    return Value(make.negate(operators.to_condition(x)))


@contextmanager
def _branch(keyword: str, cond: object = True) -> Iterator[None]:
    trace, loc = current_trace(), user_location()
    entries = trace.frames[-1].entries
    chain = Branches()
    if keyword != "if_":
        last = entries[-1] if entries else None
        if not isinstance(last, Branches) or last.otherwise is not None:
            raise StatementError(f"{keyword} must come straight after an if_ or elif_ block")
        # It goes back afterwards, behind any tensor that this branch declares.
        chain = last
        entries.pop()
    try:
        with trace.record() as setup:
            (condition,) = flatten(trace, [operators.to_condition(cond)])
        is_always_taken = keyword == "if_" and condition == TRUE
        with trace.record(Frame(is_branch=not is_always_taken)) as body:
            yield
        if keyword == "else_":
            chain.otherwise = body.block
        else:
            chain.branches.append(Branch(setup.block, condition, body.block, loc))
    finally:
        if chain.branches:
            entries.append(chain)


def if_(cond: object) -> AbstractContextManager[None]:
    """`with if_(cond):` runs its block when `cond` is not zero."""
    return _block("if_", _branch("if_", cond), is_conditional=cond is not True)


def elif_(cond: object) -> AbstractContextManager[None]:
    """Like `if_`, when no earlier branch of the chain was taken."""
    return _block("elif_", _branch("elif_", cond), is_conditional=True)


def else_() -> AbstractContextManager[None]:
    """Runs its block when no earlier branch of the chain was taken."""
    return _block("else_", _branch("else_"), is_conditional=True)


def for_(
    begin: object, end: object, step: object = 1, *rest: Any, **options: Any
) -> AbstractContextManager[Value]:
    """`with for_(begin, end, step=1, tag=None, name=None, dtype="int32", for_type="serial") as i:`

    Counts like Python's `range`. A `tag` makes the loop a stage. The older dialect's order,
    `name, dtype, for_type`, is accepted too: a fourth positional is both tag and name.
    """
    is_older_order = len(rest) > 1 and (isinstance(rest[1], Type) or _spells_a_type(rest[1]))
    if rest and (len(rest) == 1 or is_older_order):
        rest = (rest[0], options.pop("name", rest[0]), *rest[1:])
    return _block("for_", _for(begin, end, step, *rest, **options))


def _spells_a_type(word: object) -> bool:
    try:
        return isinstance(word, str) and bool(dtype_to_hcl(word))
    except HCLError:
        return False


@contextmanager
def _for(
    begin: object,
    end: object,
    step: object,
    tag: str | None = None,
    name: str | None = None,
    dtype: TypeLike = "int32",
    for_type: str = "serial",
) -> Iterator[Value]:
    dtype_to_hcl(dtype)
    if not isinstance(for_type, str) or for_type not in _FOR_TYPES:
        raise APIError(f"for_type is one of {', '.join(_FOR_TYPES)}, not {for_type!r}")
    first, last, stride = (
        operators.to_index(x, "a loop bound or step") for x in (begin, end, step)
    )
    if stride.raw_span == (0, 0):
        raise APIError("the step of a loop cannot be 0")
    trace, tag = current_trace(), given_name(tag)
    label = given_name(name) or tag or "i"
    with recording_stage(trace, new_stage(trace, tag, "for")) if tag else nullcontext():
        axis = new_axis(trace, label)
        if for_type != "serial":
            trace.wishes.append((axis.key, Hint(for_type, loc=user_location())))
        with _counting(trace, axis, first, last, stride) as variable:
            yield variable


@contextmanager
def _counting(
    trace: Trace, axis: Axis, first: Value, last: Value, stride: Value
) -> Iterator[Value]:
    if stride.raw_span == (1, 1):
        variable = loop_variable(axis.name, first, last)
        with recording_loop(trace, axis, variable, [first, last]):
            yield variable
        return
    # Any other step counts iterations from 0 and scales the count.
    origin, pace = (evaluated_now(trace, each.ir_node) for each in (first, stride))
    distance = make.sub(last.ir_node, origin)
    if isinstance(pace, Const):
        distance = make.add(distance, int(pace.value) - (1 if pace.value > 0 else -1))
    bounds = [
        operators.to_index(0),
        Value(make.binary("floordiv", distance, pace, user_location())),
    ]
    symbol = Symbol(axis.name, loc=user_location())
    variable = Value(symbol, span=hull(first.raw_span, last.raw_span))

    def position(counter: Expr) -> Expr:
        return make.add(origin, make.mul(counter, pace))

    with recording_loop(trace, axis, variable, bounds, position=position):
        yield variable


def while_(cond: object) -> AbstractContextManager[None]:
    """`with while_(cond):` repeats its block while `cond`, evaluated afresh, is not zero."""
    return _block("while_", _while(cond))


@contextmanager
def _while(cond: object) -> Iterator[None]:
    trace, loc = current_trace(), user_location()
    loop_id = trace.ids.fresh()
    with trace.record(Frame(owns_tensors=True, loop=loop_id)) as frame:
        (condition,) = flatten(trace, [operators.to_condition(cond)])
        if frame.entries:
            # The condition takes statements, so it is tested inside.
            trace.emit(If(make.negate(condition), (Break(loop_id, loc=loc),), loc=loc))
            condition = TRUE
        yield
    trace.emit(While(loop_id, condition, frame.block, loc=loc))


def break_() -> None:
    """Leave the innermost loop."""
    trace = current_trace()
    for frame in reversed(trace.frames):
        if frame.loop is not None:
            trace.emit(Break(frame.loop, loc=user_location()))
            return
        if frame.is_function:
            break
    raise DSLError("break_ must be inside a loop of the same function")


def return_(value: object = None) -> None:
    """Leave a `def_`, or the body of a compute or reducer, at once and with this value."""
    for frame in reversed(current_trace().frames):
        if frame.on_return is not None:
            frame.on_return(value)
            return
    raise StatementError("return_ must be inside a def_, or the body of a compute or a reducer")


@contextmanager
def Stage(name: str | None = None) -> Iterator[StageHandle]:
    """`with Stage(name) as S:` groups statements into a stage that can be scheduled."""
    message = "hcl.Stage is deprecated; give a loop a tag, as in hcl.for_(0, n, tag='name')"
    warnings.warn(message, DeprecationWarning, stacklevel=3)
    trace = current_trace()
    stage = new_stage(trace, name, "stage")
    with recording_stage(trace, stage):
        yield stage
