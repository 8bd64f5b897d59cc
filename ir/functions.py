"""Making a function of a block, inlining a call, and telling when two functions are the same."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import count
from operator import is_

from hcl.ir.buffer import Buffer
from hcl.ir.expr import Expr, Load, Parameter, Var
from hcl.ir.stmt import Alloc, Assert, Block, Call, Effects, For, Func, Let, Print, Stage, Stmt
from hcl.ir.types import INDEX
from hcl.ir.walk import (
    buffers_declared,
    buffers_read,
    buffers_written,
    clone,
    expressions,
    free_variables,
    is_pure,
    rename,
    rewrite,
    sources,
    subexpressions,
    substitute,
    targets,
    walk,
)
from hcl.support.source import Location

_LARGEST_REPEATED_ARGUMENT = 8


def effects_of(block: Block, buffers: Sequence[Buffer] = ()) -> Effects:
    """What a block does to `buffers` and to the run, including through the functions it calls."""
    read, written = (buffers_read(block), buffers_written(block)) if buffers else (set(), set())
    statements = list(walk(block))
    callees = [stmt.function.effects for stmt in statements if isinstance(stmt, Call)]
    raises = {stmt.raises for stmt in statements if isinstance(stmt, Assert)}
    return Effects(
        frozenset(at for at, buffer in enumerate(buffers) if buffer.id in read),
        frozenset(at for at, buffer in enumerate(buffers) if buffer.id in written),
        any(isinstance(s, Print) for s in statements) or any(each.prints for each in callees),
        True in raises or any(each.asserts for each in callees),
        False in raises or any(each.stops for each in callees),
    )


def define(
    function_id: int,
    name: str,
    buffers: tuple[Buffer, ...],
    values: tuple[Parameter, ...],
    body: Block,
    loc: Location | None = None,
) -> Func:
    """A function, with the summary of its effects."""
    return Func(function_id, name, buffers, values, body, effects_of(body, buffers), loc=loc)


def with_body(function: Func, body: Block) -> Func:
    if len(body) == len(function.body) and all(map(is_, body, function.body)):
        return function
    return replace(function, body=body, effects=effects_of(body, function.buffers))


def outer_buffers(block: Block) -> list[int]:
    """The buffers that a block uses and does not declare: inputs, then outputs, in order of use."""
    used: list[int] = []
    for stmt in walk(block):
        used += [e.buffer for e in subexpressions(*expressions(stmt)) if isinstance(e, Load)]
        used += [*sources(stmt), *targets(stmt)]
    local = buffers_declared(block)
    # A Pop changes its FIFO too, which is an input all the same.
    filled = {n for stmt in walk(block) for n in targets(stmt) if n not in _popped(stmt)}
    return sorted((n for n in dict.fromkeys(used) if n not in local), key=filled.__contains__)


def _popped(stmt: Stmt) -> tuple[int, ...]:
    return () if isinstance(stmt, Call) else sources(stmt)


def extract(
    name: str,
    block: Block,
    buffers: Sequence[Buffer],
    describe: Callable[[Var], tuple[str, tuple[int, int] | None]],
    fresh: Callable[[], int],
    loc: Location | None = None,
) -> Call:
    """A call that does what a block does, of a new function whose body is that block.

    `buffers` must include the block's `outer_buffers`. The variables that the block does not define
    are passed by value, and `describe` gives the name and the range of each.
    """
    arguments = tuple(free_variables(block).values())
    values = {var.id: _parameter(fresh(), var, *describe(var)) for var in arguments}
    ids = {buffer.id: fresh() for buffer in buffers}
    params = tuple(replace(buffer, id=ids[buffer.id]) for buffer in buffers)
    body = substitute(rename(block, ids), values)
    function = define(fresh(), name, params, tuple(values.values()), body, loc)
    return Call(function, tuple(ids), arguments, loc=loc)


def _parameter(new_id: int, var: Var, name: str, span: tuple[int, int] | None) -> Parameter:
    # Only the range of an index is kept, so that more functions come out the same.
    is_bounded = var.dtype == INDEX and span is not None and span[1] < INDEX.highest
    return Parameter(new_id, var.dtype, name, span if is_bounded else None)


def instantiate(
    call: Call, fresh: Callable[[], int], *, keeps_ids: bool = False
) -> tuple[Block, dict[int, int]]:
    """The statements that a call runs, and the id that each id of the function has in them.

    `keeps_ids` is for one call only, of a function that will have no calls left.
    """
    function = call.function
    body = function.body
    if call.names:
        body = _relabelled(body, lambda node: call.names.get(node.id, node.name))
    body, ids = (body, {}) if keeps_ids else clone(body, fresh)
    passed = {param.id: each for param, each in zip(function.buffers, call.buffers, strict=True)}
    lets, values = [], {}
    for parameter, argument in zip(function.values, call.values, strict=True):
        # Plain arithmetic is substituted, so that analyses see the indices.
        if not _is_simple(argument):
            lets.append(Let(fresh(), argument, loc=call.loc))
            argument = lets[-1].var
        values[parameter.id] = argument
    return (*lets, *substitute(rename(body, passed), values)), ids | passed


def _relabelled(block: Block, name_of: Callable[[Buffer | For | Stage], str]) -> Block:
    def change(stmt: Stmt) -> Stmt:
        if isinstance(stmt, Alloc):
            return replace(stmt, buffer=replace(stmt.buffer, name=name_of(stmt.buffer)))
        return replace(stmt, name=name_of(stmt)) if isinstance(stmt, (For, Stage)) else stmt

    return rewrite(block, change)


def _is_simple(argument: Expr) -> bool:
    size = sum(1 for _ in subexpressions(argument))
    return is_pure(argument) and size <= _LARGEST_REPEATED_ARGUMENT


def called_functions(block: Block) -> dict[int, Func]:
    """The functions that a block calls, directly or not, each after those that it calls."""
    found: dict[int, Func] = {}

    def visit(body: Iterable[Stmt]) -> None:
        for stmt in walk(body):
            if isinstance(stmt, Call) and stmt.function.id not in found:
                visit(stmt.function.body)
                found[stmt.function.id] = stmt.function

    visit(block)
    return found


def redirect(block: Block, functions: Mapping[int, Func]) -> Block:
    """Makes each call of a function with one of these ids a call of its replacement."""

    def change(stmt: Stmt) -> Stmt:
        if isinstance(stmt, Call):
            new = functions.get(stmt.function.id, stmt.function)
            return stmt if new is stmt.function else replace(stmt, function=new)
        return stmt

    return rewrite(block, change)


def map_functions(block: Block, change: Callable[[Func], Func]) -> Block:
    """Applies `change` once to each function that a block reaches, callees first."""
    changed: dict[int, Func] = {}
    for function in called_functions(block).values():
        changed[function.id] = change(with_body(function, redirect(function.body, changed)))
    return redirect(block, changed) if changed else block


def canonical(function: Func) -> Hashable:
    """A function without its ids and names. Functions that are equal in this form do the same."""
    numbers = count(-1, -1)
    ids = {param.id: next(numbers) for param in function.buffers}
    values = {each.id: replace(each, id=next(numbers), name="") for each in function.values}

    body = clone(substitute(rename(function.body, ids), values), numbers.__next__)[0]
    buffers = (replace(each, id=ids[each.id], name="", origin=None) for each in function.buffers)
    return tuple(buffers), tuple(values.values()), rewrite(_relabelled(body, lambda _: ""), _alone)


def _alone(stmt: Stmt) -> Stmt:
    """Drops the link from a copy of a tensor to that tensor."""
    if isinstance(stmt, Alloc):
        return replace(stmt, buffer=replace(stmt.buffer, origin=None))
    return stmt
