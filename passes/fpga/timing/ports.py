"""Which accesses compete for the ports of one bank."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from itertools import product
from typing import TypeAlias

from hcl.ir.buffer import Buffer
from hcl.passes.analysis.ranges import Ranges
from hcl.passes.fpga.timing.costs import ports
from hcl.passes.fpga.timing.operations import Address, Operation

Bank: TypeAlias = tuple[int, ...]
# A buffer and, where reads and writes have a port each, whether this is the writes'.
Channel: TypeAlias = tuple[int, bool]


def bank_classes(
    buffer: Buffer, address: Address, ranges: Ranges
) -> tuple[tuple[Hashable, ...], list[Bank]]:
    """The banks that an access may use, as offsets from a moving part that others may share."""
    moving: list[Hashable] = []
    offsets: list[Sequence[int]] = []
    for banking in buffer.banking:
        index = address[banking.dim]
        if banking.kind == "block":
            low, high = (end // buffer.bank_shape[banking.dim] for end in ranges.of(index.expr()))
            moving.append(frozenset())
            offsets.append(range(max(low, 0), min(high, banking.factor - 1) + 1))
        else:
            # A complete partition is cyclic with a bank for each index.
            residues = ((atom, k % banking.factor) for atom, k in index.terms)
            moving.append(frozenset(term for term in residues if term[1]))
            offsets.append([index.constant % banking.factor])
    return tuple(moving), list(product(*offsets))


def by_channel(operations: Sequence[Operation]) -> dict[Channel, list[Operation]]:
    """The accesses that need a port."""
    found = defaultdict(list)
    for access in operations:
        if access.buffer is not None and not access.is_held and (limit := ports(access.buffer)):
            found[access.buffer.id, limit == 1 and access.is_write].append(access)
    return found


def busiest_bank(buffer: Buffer, accesses: Sequence[Operation], ranges: Ranges) -> int:
    """The most of these accesses that may fall on one bank of `buffer` in one iteration."""
    # In a dimension where all move alike, accesses at different offsets never meet.
    classes = [bank_classes(buffer, each.address, ranges) for each in accesses]
    dims = range(len(buffer.banking))
    alike = [dim for dim in dims if len({moving[dim] for moving, _ in classes}) == 1]
    groups: defaultdict[Bank, defaultdict[Hashable, defaultdict[Bank, list[Operation]]]]
    groups = defaultdict(lambda: defaultdict(lambda: defaultdict(list)))
    for access, (moving, banks) in zip(accesses, classes, strict=True):
        for bank in banks:
            groups[tuple(bank[dim] for dim in alike)][moving][bank].append(access)
    return max(
        (
            sum(max(map(_at_once, banks.values())) for banks in group.values())
            for group in groups.values()
        ),
        default=0,
    )


def _at_once(accesses: Sequence[Operation], level: int = 0) -> int:
    """The two arms of a branch never run together, so they share ports."""
    arms = defaultdict(list)
    for access in accesses:
        if len(access.path) > level:
            arms[access.path[level]].append(access)
    heaviest: Counter[Hashable] = Counter()
    for (condition, _), inside in arms.items():
        heaviest[condition] = max(heaviest[condition], _at_once(inside, level + 1))
    return len(accesses) - sum(map(len, arms.values())) + heaviest.total()
