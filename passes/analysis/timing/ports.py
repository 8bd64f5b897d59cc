"""Which accesses compete for the ports of one bank."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from itertools import product

from hcl.passes.analysis.ranges import Ranges
from hcl.passes.analysis.timing.costs import ports
from hcl.passes.analysis.timing.graph import Operation


def bank_classes(access: Operation, ranges: Ranges) -> tuple[Hashable, list[tuple[int, ...]]]:
    """The banks that an access may use, as offsets from a moving part that others may share."""
    buffer = access.buffer
    assert buffer is not None
    moving: list[Hashable] = []
    offsets: list[Sequence[int]] = []
    for banking in buffer.banking:
        index = access.address[banking.dim]
        if banking.kind == "block":
            low, high = (end // buffer.bank_shape[banking.dim] for end in ranges.of(index.expr()))
            offsets.append(range(max(low, 0), min(high, banking.factor - 1) + 1))
        else:
            # A complete partition is cyclic with a bank for each index.
            residues = ((atom, k % banking.factor) for atom, k in index.terms)
            moving.append(frozenset(term for term in residues if term[1]))
            offsets.append([index.constant % banking.factor])
    return tuple(moving), list(product(*offsets))


def channel(access: Operation) -> tuple[int, bool]:
    assert access.buffer is not None
    return access.buffer.id, ports(access.buffer) == 1 and access.is_write


def busiest_bank(accesses: Sequence[Operation], ranges: Ranges) -> int:
    """The most of these accesses, all to one buffer, that may fall on one bank together."""
    groups: defaultdict[Hashable, Counter[tuple[int, ...]]] = defaultdict(Counter)
    for access in accesses:
        moving, banks = bank_classes(access, ranges)
        groups[moving].update(banks)
    return sum(max(group.values(), default=0) for group in groups.values())
