"""Splits loops into an interior that needs no guards, and borders that keep them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, TypeAlias

from hcl.ir import expr as e
from hcl.ir import make
from hcl.ir.module import Ids, Module
from hcl.ir.stmt import Block, For, If, Stmt
from hcl.ir.types import INDEX
from hcl.ir.walk import (
    blocks,
    clone,
    escaping_breaks,
    expressions,
    is_pure,
    map_blocks,
    map_expressions,
    rewrite,
    subexpressions,
    variables,
)
from hcl.passes.analysis.ranges import Ranges
from hcl.passes.analysis.work import code_size, estimate_work

if TYPE_CHECKING:
    from hcl.passes.analysis.affine import Affine
    from hcl.passes.analysis.interior import Interior

# An operation must run this often to repay the time that its copies take to compile.
_LEAST_REPETITIONS = 500
_LARGEST_COPIED = 4000
# A shorter loop is likely to be unrolled, which decides its guards anyway.
_FEWEST_ITERATIONS = 4
# A vectorized loop up to this long is one vector, which its masks serve better than a cut.
_LONGEST_VECTOR = 64

_Loops: TypeAlias = tuple[For, ...]


def split_borders(module: Module) -> Module:
    """Only the interior is split further, so the code grows in step with the depth of a nest.

        for x in range(0, 99):                      for x in range(0, 1): B[x] = select(x > 0, …)
          B[x] = select(x > 0, A[x - 1], 0)   ->    for x in range(1, 99): B[x] = A[x - 1]

    A test goes only where isl proves its outcome at every iteration around it, so a tile smaller
    than the padding just leaves more tiles on the border.
    """
    splitter = _Splitter(module)
    body = splitter.block(module.body, ())
    return replace(module, body=body, next_id=splitter.ids.next) if splitter.changes else module


def _test_of(expr: e.Expr) -> e.Compare | None:
    """The comparison of indices that an expression is, or that it hides."""
    match expr:
        case e.Compare(_, lhs) if lhs.dtype == INDEX:
            return expr
        case e.Binary("min" | "max", lhs, rhs) if expr.dtype == INDEX:
            return e.Compare("le", lhs, rhs)
        case e.Unary(value, "abs") if expr.dtype == INDEX:
            return e.Compare("ge", value, e.Const(0))
    return None


def _tests_in(block: Block, around: _Loops) -> dict[e.Compare, list[_Loops]]:
    found: dict[e.Compare, list[_Loops]] = defaultdict(list)
    pending = [(stmt, around) for stmt in reversed(block)]
    while pending:
        stmt, loops = pending.pop()
        for test in dict.fromkeys(map(_test_of, subexpressions(*expressions(stmt)))):
            if test is not None and is_pure(test):
                found[test].append(loops)
        inner = (*loops, stmt) if isinstance(stmt, For) else loops
        pending += [(each, inner) for body in blocks(stmt) for each in body][::-1]
    return found


def _decided(block: Block, outcomes: Mapping[e.Compare, bool]) -> Block:
    def decide(expr: e.Expr) -> e.Expr:
        if (test := _test_of(expr)) is None or (holds := outcomes.get(test)) is None:
            return expr.with_operands([decide(operand) for operand in expr.operands])
        if isinstance(expr, e.Compare):
            return e.TRUE if holds else e.FALSE
        if isinstance(expr, e.Binary):
            return decide(expr.lhs if holds == (expr.op == "min") else expr.rhs)
        return decide(test.lhs) if holds else make.sub(e.Const(0), decide(test.lhs))

    return rewrite(block, lambda stmt: map_expressions(stmt, decide))


class _Splitter:
    def __init__(self, module: Module) -> None:
        self._module, self._ranges = module, Ranges(module.body)
        self.ids, self.changes = Ids(module.next_id), 0

    @cached_property
    def _affine(self) -> Affine:
        from hcl.passes.analysis.affine import Affine

        return Affine(self._module)

    def block(self, block: Block, around: _Loops) -> Block:
        return tuple(new for stmt in block for new in self._statement(stmt, around))

    def _statement(self, stmt: Stmt, around: _Loops) -> Block:
        if not isinstance(stmt, For):
            return (map_blocks(stmt, lambda inner: self.block(inner, around)),)
        if _is_split(stmt) or not (around or self._repeats_enough(stmt)):
            return (stmt,)
        interior = self._interior(stmt, around)
        if interior is None or not interior.outcomes:
            return (replace(stmt, body=self.block(stmt.body, (*around, stmt))),)
        core = replace(stmt, start=e.Const(interior.start), stop=e.Const(interior.stop))
        self.changes = changes = self.changes + 1
        core = replace(
            core, body=self.block(_decided(stmt.body, interior.outcomes), (*around, core))
        )
        if core.extent == stmt.extent:
            return (core,)
        # Away from the innermost split a branch costs nothing, and both borders share one copy.
        is_outer = self.changes > changes or stmt.hint("parallel")
        if escaping_breaks(stmt.body) or (is_outer and not stmt.hint("vectorize")):
            sides = (
                make.compare("ge", stmt.var, core.start),
                make.compare("lt", stmt.var, core.stop),
            )
            either = If(make.all_of(sides), core.body, clone(stmt.body, self.ids.fresh)[0])
            return (replace(stmt, body=(either,)),)
        ends = replace(stmt, stop=core.start, hints=()), replace(stmt, start=core.stop, hints=())
        before, after = (clone((end,), self.ids.fresh)[0] if end.extent else () for end in ends)
        return (*before, core, *after)

    def _repeats_enough(self, nest: For) -> bool:
        return estimate_work((nest,), self._ranges) >= _LEAST_REPETITIONS * code_size((nest,))

    def _interior(self, loop: For, around: _Loops) -> Interior | None:
        shortest = _LONGEST_VECTOR + 1 if loop.hint("vectorize") else _FEWEST_ITERATIONS
        if (loop.extent or 0) < shortest or loop.hint("unroll"):
            return None
        tests = _tests_in(loop.body, (*around, loop))
        others = self._module.loops.keys() - {loop.id}
        tests = {test: places for test, places in tests.items() if variables(test) - others}
        if not tests or code_size(loop.body) > _LARGEST_COPIED:
            return None
        from hcl.passes.analysis import sets
        from hcl.passes.analysis.interior import find_interior

        first, last = self._ranges.of(loop.start)[0], self._ranges.of(loop.stop)[0]
        try:
            with sets.budget("find the interior of a loop"):
                return find_interior(self._affine, loop, range(first, last), tests)
        except sets.TooComplexError:
            return None


def _is_split(loop: For) -> bool:
    """Whether its body already chooses between an interior and a border."""
    match loop.body:
        case (If(e.Logical("and", e.Compare("ge", a), e.Compare("lt", b)), _, (_, *_)),):
            return a == b == loop.var
        case (If(e.Compare("ge" | "lt", a, e.Const()), _, (_, *_)),):
            return a == loop.var
    return False
