"""Questions about the order in which events touch elements, as streams ask them."""

from __future__ import annotations

from collections.abc import Sequence

from hcl.passes.analysis import sets
from hcl.passes.analysis.sets import Set


def is_once_each(events: Set, time: Sequence[str]) -> bool:
    """Whether no element has events at two times."""
    again = sets.primed(events, time).intersect(sets.before_primed(time))
    return events.is_disjoint(again)


def first_swap(events: Set, one: Sequence[str], other: Sequence[str]) -> dict[str, int] | None:
    """Two events, the second primed, that come in order by `one` and in reverse by `other`."""
    names = list(dict.fromkeys([*one, *other]))
    pairs = events.intersect(sets.primed(events, names)).intersect(sets.before_primed(one))
    swapped = pairs.intersect(sets.before_primed(other, backwards=True))
    return None if swapped.is_empty() else sets.example(swapped, one)
