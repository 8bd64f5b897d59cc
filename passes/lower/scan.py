"""Builds loops that visit the points of an integer set.

The loops have constant trip counts and a guard inside, which is what a pipeline can unroll.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from hcl.ir import make
from hcl.ir.expr import Const, Expr
from hcl.ir.module import Ids
from hcl.ir.stmt import Block, For, Hint
from hcl.passes.analysis import sets
from hcl.passes.analysis.sets import Set, Value

# Up to this many points, a box is unrolled and its empty corners cost little.
SMALL_BOX = 32


def counted_loop(ids: Ids, name: str, count: int, body: Callable[[Expr], Block]) -> Block:
    if count <= 1:
        return body(Const(0)) if count else ()
    hints = (Hint("unroll"),) if count <= SMALL_BOX else ()
    loop = For(ids.fresh(), name, Const(0), Const(count), (), hints=hints)
    return (replace(loop, body=body(loop.var)),)


@dataclass(frozen=True, slots=True)
class Scanner:
    """Scans sets from a place where `given` holds and `variables` are in scope."""

    ids: Ids
    given: Set
    variables: Mapping[str, Expr]
    label: str

    def scan(
        self,
        points: Set,
        names: Sequence[str],
        anchors: Sequence[Value],
        body: Callable[[list[Expr]], Block],
    ) -> Block:
        """Runs `body` at each value of `names` in the set, in no promised order.

        Each name is likely to keep a constant distance from its anchor.
        """
        parts = [points]
        if math.prod(sets.spreads(points, names)) > SMALL_BOX:
            parts = sets.pieces(points)
        return tuple(stmt for part in parts for stmt in self._box(part, names, anchors, body))

    def _box(
        self,
        points: Set,
        names: Sequence[str],
        anchors: Sequence[Value],
        body: Callable[[list[Expr]], Block],
    ) -> Block:
        busy = sets.forget(points, names).intersect(self.given)
        if busy.is_empty():
            return ()
        sizes = sets.spreads(points, names)
        corners = [
            _corner(sets.forget(points, set(names) - {name}), name, anchor, size)
            for name, anchor, size in zip(names, anchors, sizes, strict=True)
        ]
        steps = [f"k{at}" for at in range(len(names))]
        box, placed = busy, points
        for name, step, corner, size in zip(names, steps, corners, sizes, strict=True):
            box = box.intersect(sets.between(sets.unknown(step), 0, size - 1))
            placed = placed.intersect(sets.unknown(name).eq_set(corner.add(sets.unknown(step))))
        inside = sets.forget(placed, names)
        origin = [sets.value_expr(corner, busy, self.variables) for corner in corners]

        def nest(offsets: list[Expr]) -> Block:
            if (at := len(offsets)) < len(names):
                name = f"{self.label}.{names[at][1:]}"
                return counted_loop(self.ids, name, sizes[at], lambda k: nest([*offsets, k]))
            variables = {**self.variables, **dict(zip(steps, offsets, strict=True))}
            point = [make.add(*pair) for pair in zip(origin, offsets, strict=True)]
            return make.guarded(sets.condition_expr(inside, box, variables), body(point))

        return make.guarded(sets.condition_expr(busy, self.given, self.variables), nest([]))


def _corner(line: Set, name: str, anchor: Value, size: int) -> Value:
    """Where a run of `size` values starts that covers `name`."""
    for base in (anchor, sets.number(0)):
        span = sets.limits(line, sets.unknown(name).sub(base))
        if span is not None and span[1] - span[0] < size:
            return base.add(sets.number(span[0]))
    return sets.least(line, name)
