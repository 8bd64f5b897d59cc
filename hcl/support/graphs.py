"""Reachability in a graph of ids."""

from collections.abc import Iterable, Mapping


def reachable(starts: Iterable[int], edges: Mapping[int, Iterable[int]]) -> set[int]:
    """Returns `starts` and every node that a path of `edges` leads to from them."""
    pending = list(found := set(starts))
    while pending:
        pending += (new := set(edges.get(pending.pop(), ())) - found)
        found |= new
    return found
