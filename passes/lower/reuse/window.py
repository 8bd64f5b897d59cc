"""Finds the sliding window: the bounding box of one iteration's reads. It only affects speed."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from hcl.ir import make
from hcl.ir.expr import Binary, Const, Expr, Select, Unary, Var
from hcl.ir.types import INDEX
from hcl.ir.walk import rewrite_expr, substitution, variables
from hcl.passes.analysis import sets
from hcl.passes.analysis.accesses import Access
from hcl.passes.analysis.affine import Affine, element_names
from hcl.passes.analysis.linear import Linear, linearize
from hcl.passes.analysis.ranges import Ranges, hull
from hcl.passes.analysis.sets import Set, Value
from hcl.passes.opt.simplify import simplify_node


@dataclass(frozen=True, slots=True)
class Interval:
    """One dimension of a window: `width` indices from `start`, which depends on the loops."""

    start: Linear
    width: int


Window: TypeAlias = tuple[Interval, ...]


def find_window(affine: Affine, reads: Sequence[Access], loop: int) -> Window | None:
    """Returns the window of `loop`, ignoring guards, or None if its shape is not constant."""
    loop_ids = reads[0].loop_ids
    outer = {Var(each) for each in loop_ids[: loop_ids.index(loop) + 1]}
    intervals, has_borders = [], False
    middles = {f.id: Const(sum(affine.ranges.of(f.var)) // 2) for f in affine.module.loops.values()}
    for dim in range(len(reads[0].indices)):
        starts, spans = {}, []
        for read in reads:
            inside = _in_the_interior(read.indices[dim], outer, middles)
            has_borders |= inside != read.indices[dim]
            index = linearize(inside, through_checks=True)
            start = index.only(outer.__contains__)
            rest = (index - start).expr()
            if not variables(rest) <= set(read.loop_ids[len(outer) :]):
                return None
            starts[start.symbolic] = start
            spans.append(affine.ranges.of(rest))
        if len(starts) != 1:
            return None
        low, high = hull(*spans)
        intervals.append(Interval(starts.popitem()[1] + low, high - low + 1))
    window = tuple(intervals)
    if has_borders and not affine.footprint(reads, len(outer)).is_subset(box_of(affine, window)):
        return None
    return window


def _in_the_interior(index: Expr, outer: set[Var], middles: Mapping[int, Expr]) -> Expr:
    """Removes border clamping or mirroring from an index, by taking the mid-loop case."""

    def at_middle(expr: Expr) -> Expr:
        known = substitution(middles)
        return rewrite_expr(expr, lambda node: simplify_node(known(node), Ranges()))

    def choose(expr: Expr) -> Expr:
        match expr:
            case Binary("min" | "max" as op, lhs, rhs):
                arms = make.compare("le" if op == "min" else "ge", lhs, rhs), lhs, rhs
            case Unary(value, "abs"):
                arms = make.compare("ge", value, 0), value, Unary(value, "neg")
            case Select(condition, if_true, if_false):
                arms = condition, if_true, if_false
            case _:
                return expr
        is_at_a_border = expr.dtype == INDEX and any(Var(n) in outer for n in variables(arms[0]))
        if is_at_a_border and isinstance(outcome := at_middle(arms[0]), Const):
            return arms[1] if outcome.value else arms[2]
        return expr

    return rewrite_expr(index, choose)


def box_of(affine: Affine, window: Window) -> Set:
    """The elements in the window, for each iteration."""
    intervals = zip(element_names(len(window)), window, strict=True)
    return sets.intersection(
        sets.between(offset_from(affine, name, interval.start), 0, interval.width - 1)
        for name, interval in intervals
    )


def offset_from(affine: Affine, name: str, base: Linear) -> Value:
    value = affine.value(base.expr())
    assert value is not None
    return sets.unknown(name).sub(value)
