"""The box around what one iteration reads. It decides speed, never correctness."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

from hcl.ir.expr import Var
from hcl.ir.walk import variables
from hcl.passes.analysis.accesses import Access
from hcl.passes.analysis.affine import Affine
from hcl.passes.analysis.linear import Linear, linearize
from hcl.passes.analysis.ranges import hull


@dataclass(frozen=True, slots=True)
class Side:
    """Along one dimension, the box holds `width` indices from `start`, a function of loops."""

    start: Linear
    width: int


Window: TypeAlias = tuple[Side, ...]


def find_window(affine: Affine, reads: Sequence[Access], loop: int) -> Window | None:
    """The box for one iteration of `loop`, guards ignored, if it slides without changing shape."""
    loop_ids = reads[0].loop_ids
    outer = {Var(each) for each in loop_ids[: loop_ids.index(loop) + 1]}
    sides = []
    for dim in range(len(reads[0].indices)):
        starts, spans = {}, []
        for read in reads:
            index = linearize(read.indices[dim], through_checks=True)
            start = index.only(outer.__contains__)
            rest = (index - start).expr()
            if not variables(rest) <= set(read.loop_ids[len(outer) :]):
                return None
            starts[start.symbolic] = start
            spans.append(affine.ranges.of(rest))
        if len(starts) != 1:
            return None
        low, high = hull(*spans)
        sides.append(Side(starts.popitem()[1] + low, high - low + 1))
    return tuple(sides)
