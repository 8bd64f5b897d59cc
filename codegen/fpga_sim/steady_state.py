"""Shapes the loops of a long run so that LLVM can vectorize them, and count outside them.

The steady state of an innermost loop is the iterations in which its guards all hold. They are
emitted apart from the rest, and without those guards.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from hcl.codegen.fpga_sim.tasks import Tasks
from hcl.codegen.llvm.builder import Val, constant
from hcl.codegen.llvm.emitter import Emitter
from hcl.codegen.llvm.parts import Part
from hcl.ir import expr as e
from hcl.ir import make
from hcl.ir import stmt as s
from hcl.ir.types import INDEX
from hcl.ir.walk import all_expressions, is_pure, rewrite_expressions, variables, walk
from hcl.passes.analysis.linear import Linear, linearize
from hcl.passes.analysis.ranges import Ranges
from hcl.passes.analysis.work import code_size, estimate_work
from hcl.support.options import compiler_options

_SHORTEST = 32
_LARGEST_COPIED = 2000


@dataclass(frozen=True, slots=True)
class Steady:
    # Of the loops outside.
    condition: e.Expr
    span: range
    body: s.Block


@dataclass
class SteadyLoops(Part):
    """Unrolls short loops and splits long ones, unless tasks wait in them."""

    emitter: Emitter
    tasks: Tasks

    def loop(self, loop: s.For, start: Val, stop: Val) -> bool:
        emitter, b, ranges = self.emitter, self.emitter.b, self.emitter.unit.ranges
        if self.tasks.is_concurrent(loop.body):
            return False
        if _is_worth_unrolling(loop, ranges):
            lowest = ranges.of(loop.var)[0]
            emitter.unrolled_loop(loop, lowest, lowest + loop.static_extent)
            return True
        if (steady := _steady_state(loop, ranges)) is None:
            return False
        is_reached = emitter.emit(steady.condition)
        first, end = (constant(at, INDEX) for at in (steady.span.start, steady.span.stop))
        emitter.plain_loop(loop, start, b.select(is_reached, first, stop))
        with b.when(is_reached):
            emitter.plain_loop(replace(loop, body=steady.body), first, end)
            if end != stop:
                emitter.plain_loop(loop, end, stop)
        return True


def is_long_run(block: s.Block, ranges: Ranges) -> bool:
    return estimate_work(block, ranges) >= compiler_options().least_simulated_work


def _is_worth_unrolling(loop: s.For, ranges: Ranges) -> bool:
    """Unrolled, a short loop has constants for its banks, and so for its counts."""
    if loop.extent is None or any(isinstance(stmt, s.Alloc) for stmt in walk(loop.body)):
        return False
    return loop.extent < _SHORTEST and estimate_work((loop,), ranges) <= _LARGEST_COPIED


def _steady_state(loop: s.For, ranges: Ranges) -> Steady | None:
    inner = [stmt for stmt in walk(loop.body) if isinstance(stmt, (s.For, s.While))]
    is_short = (isinstance(x, s.For) and x.has_extent(1, _SHORTEST - 1) for x in inner)
    if not loop.has_extent(_SHORTEST) or not all(is_short):
        return None
    if any(isinstance(stmt, s.Break) and stmt.target == loop.id for stmt in walk(loop.body)):
        return None
    lets = {stmt.id for stmt in walk(loop.body) if isinstance(stmt, s.Let)}
    first, last = ranges.of(loop.var)
    conditions: dict[e.Expr, None] = {}
    holding = set()
    for test in dict.fromkeys(all_expressions(loop.body)):
        if (margin := _margin(test)) is None or lets & variables(test):
            continue
        # The inner loops take whichever values are worst for the test.
        swept = margin.only(lambda atom: any(each.id in variables(atom) for each in inner))
        margin = margin - swept + ranges.of(swept.expr())[0]
        if loop.id not in variables(margin.expr()):
            conditions[make.compare("ge", margin.expr(), 0)] = None
        elif len(margin.terms) > 1 or not (step := margin.coefficient(loop.var)):
            continue
        elif step > 0:
            first = max(first, -(margin.constant // step))
        else:
            last = min(last, margin.constant // -step)
        holding.add(test)
    if not holding or last - first < _SHORTEST or e.FALSE in conditions:
        return None
    if code_size(loop.body) > _LARGEST_COPIED:
        return None
    body = rewrite_expressions(loop.body, lambda expr: e.TRUE if expr in holding else expr)
    return Steady(make.all_of(conditions), range(first, last + 1), body)


def _margin(test: e.Expr) -> Linear | None:
    """What is not negative just where an inequality of indices holds."""
    if not isinstance(test, e.Compare) or test.lhs.dtype != INDEX or not is_pure(test):
        return None
    excess = linearize(test.lhs) - linearize(test.rhs)
    margins = {"ge": excess, "gt": excess - 1, "le": excess * -1, "lt": excess * -1 - 1}
    return margins.get(test.op)
