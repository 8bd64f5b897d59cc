"""Turns the loops that the user split into tile loops and point loops."""

from __future__ import annotations

from dataclasses import replace

from hcl.ir import make
from hcl.ir.expr import Compare, Expr
from hcl.ir.module import Module
from hcl.ir.npu_commands import has_commands
from hcl.ir.stmt import Block, For, Hint, If, Stmt
from hcl.ir.types import INDEX
from hcl.ir.walk import is_pure, nest, rewrite, unnest, variables
from hcl.passes.analysis.linear import Linear, conjuncts, linearize
from hcl.support.graphs import reachable

_SPLITS = ("split", "tile")


def mark_user_tiles(module: Module) -> Module:
    """Gives `x.outer` the hint `tiles`, and `x.inner` the hint `tile`.

    Loops split from either part inherit its hint. This pass needs the module's record of splits.
    """
    successors = {old.id: old.successors for old in module.replaced}
    splits = [old for old in module.replaced if old.primitive in _SPLITS]
    parts = reachable((loop for old in splits for loop in old.successors), successors)
    hints: dict[int, list[Hint]] = {}
    for old in (each for each in splits if each.id not in parts):
        for kind, part in zip(("tiles", "tile"), old.successors, strict=False):
            for loop in reachable([part], successors) - successors.keys():
                hints.setdefault(loop, []).append(Hint(kind, loc=old.loc))

    def mark(stmt: Stmt) -> Stmt:
        # A loop that was fused from an outer and an inner part is neither.
        if isinstance(stmt, For) and len(set(hints.get(stmt.id, ()))) == 1:
            return replace(stmt, hints=stmt.hints_with(hints[stmt.id][0]))
        return stmt

    return replace(module, body=rewrite(module.body, mark)) if hints else module


def guards_to_bounds(module: Module) -> Module:
    """Turns the guard of a partial tile into a loop bound, so that DMA moves only what is used.

    for x.inner in range(0, 4)                   for x.inner in range(0, min(4, 10 - 4 * x.outer))
      if 4 * x.outer + x.inner < 10: body   ->     body
    """
    if has_commands(module):
        return module
    moving = {loop.id for loop in module.loops.values() if not loop.hint("tiles")}

    def tighten(stmt: Stmt) -> Stmt:
        if not isinstance(stmt, For) or stmt.id not in moving:
            return stmt
        inner, body = unnest(stmt.body, lambda loop: is_pure(loop.start, loop.stop))
        if len(body) != 1 or not isinstance(guard := body[0], If) or guard.otherwise:
            return stmt
        if not is_pure(guard.condition):
            return stmt
        loop, kept = stmt, []
        for test in conjuncts(guard.condition):
            is_own = (
                variables(test) & moving == {loop.id} and variables(test) <= module.loops.keys()
            )
            is_outside = variables(test).isdisjoint(each.id for each in inner)
            if is_own and is_outside and (bounded := _bounded(loop, test)):
                loop = bounded
            else:
                kept.append(test)
        rest: Block = make.guarded(make.all_of(kept), guard.then, guard.loc)
        return replace(loop, body=nest(inner, rest))

    return replace(module, body=rewrite(module.body, tighten))


def _bounded(loop: For, test: Expr) -> For | None:
    if not isinstance(test, Compare) or test.lhs.dtype != INDEX or test.op in ("eq", "ne"):
        return None
    # The test holds where `margin` is positive.
    margin = (linearize(test.rhs) - linearize(test.lhs)) * (1 if test.op in ("lt", "le") else -1)
    margin += int(test.op in ("le", "ge"))
    factor = margin.coefficient(loop.var)
    rest = margin.replace({loop.var: Linear()})
    if abs(factor) != 1 or loop.id in variables(rest.expr()):
        return None
    if factor < 0:
        return replace(loop, stop=make.binary("min", loop.stop, rest.expr()))
    return replace(loop, start=make.binary("max", loop.start, (rest * -1 + 1).expr()))
