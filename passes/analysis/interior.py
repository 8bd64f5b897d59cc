"""Finds the interior of a loop: the middle iterations, where its index tests are constant."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from hcl.ir.expr import Compare
from hcl.ir.stmt import For
from hcl.passes.analysis import sets
from hcl.passes.analysis.affine import Affine, loop_name


@dataclass(frozen=True, slots=True)
class Interior:
    start: int
    stop: int
    outcomes: Mapping[Compare, bool]


def find_interior(
    affine: Affine, loop: For, span: range, tests: Mapping[Compare, Sequence[Sequence[For]]]
) -> Interior:
    """Narrows `span` until the tests have fixed outcomes.

    `tests` maps each test to the enclosing loops of each place where it occurs. A test is skipped
    if fixing its outcome would leave half of `span` or less.
    """
    name, middle = loop_name(loop.id), span[len(span) // 2]
    position = sets.unknown(name)
    start, stop, outcomes = span.start, span.stop, {}
    domains: dict[tuple[int, ...], sets.Set] = {}

    def iterations(loops: Sequence[For]) -> sets.Set:
        if (key := tuple(each.id for each in loops)) not in domains:
            domains[key] = affine.iterations(loops)
        return domains[key]

    for test, places in tests.items():
        if not (cases := affine.cases(test)).exact:
            continue
        domain = sets.union(map(iterations, places))
        for outcome, otherwise in ((True, cases.fails), (False, cases.holds)):
            exceptions = domain.intersect(otherwise)
            if not exceptions.is_disjoint(sets.between(position, middle, middle)):
                continue
            below, above = (
                sets.limits(exceptions.intersect(sets.between(position, *side)), position)
                for side in ((start, middle), (middle, stop - 1))
            )
            first, last = below[1] + 1 if below else start, above[0] if above else stop
            if 2 * (last - first) > len(span):
                start, stop, outcomes[test] = first, last, outcome
            break
    return Interior(start, stop, outcomes)
