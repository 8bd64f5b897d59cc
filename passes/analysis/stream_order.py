"""Checks that a stream's elements are each touched once, and in the same order at both ends."""

from __future__ import annotations

from collections.abc import Sequence

from hcl.passes.analysis import sets
from hcl.passes.analysis.sets import Set


def is_once_each(events: Set, time: Sequence[str]) -> bool:
    """Whether each element is touched at one value of `time` at most."""
    again = sets.primed(events, time).intersect(sets.before_primed(time))
    return events.is_disjoint(again)


def first_swap(events: Set, one: Sequence[str], other: Sequence[str]) -> dict[str, int] | None:
    """Finds two events that the order `one` and the order `other` sort differently."""
    names = list(dict.fromkeys([*one, *other]))
    pairs = events.intersect(sets.primed(events, names)).intersect(sets.before_primed(one))
    swapped = pairs.intersect(sets.before_primed(other, backwards=True))
    return None if swapped.is_empty() else sets.example(swapped, one)
