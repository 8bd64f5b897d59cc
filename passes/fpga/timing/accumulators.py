"""Keeps in registers the elements that a loop accumulates into."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence

from hcl.ir.walk import is_pure, variables
from hcl.passes.fpga.timing.costs import FREE
from hcl.passes.fpga.timing.operations import Address, Operation, moving_part


def hold_accumulators(
    operations: Sequence[Operation], loops: Collection[int], buffers: Collection[int] | None
) -> None:
    """An element qualifies if `loops` stay on it, and its new value comes from its old one.

    If `buffers` are given, it must be in one of them.
    """
    by_buffer = defaultdict(list)
    for access in operations:
        if access.buffer and access.address and (buffers is None or access.buffer.id in buffers):
            by_buffer[access.buffer.id].append(access)
    updates: list[list[Operation]] = []
    for accesses in by_buffer.values():
        # An access that moves differently might touch the element behind the register's back.
        shapes = {moving_part(each.address) for each in accesses}
        if len(shapes) == 1 and is_fixed(accesses[0].address, loops):
            by_element = defaultdict(list)
            for access in accesses:
                by_element[tuple(index.constant for index in access.address)].append(access)
            updates += [x for x in by_element.values() if x[-1].is_write and not x[0].is_write]
    # For each operation, a bit for each update whose old value it depends on.
    sources = {update[0]: 1 << at for at, update in enumerate(updates)}
    for operation in operations if updates else ():
        for each in operation.inputs:
            sources[operation] = sources.get(operation, 0) | sources.get(each, 0)
    for at, update in enumerate(updates):
        for access in update if sources.get(update[-1], 0) >> at & 1 else ():
            access.is_held, access.cost = True, FREE


def is_fixed(address: Address, loops: Collection[int]) -> bool:
    atoms = [atom for index in address for atom, _ in index.terms]
    # A negative id is the graph's name for a Let, which may change with each iteration.
    return is_pure(*atoms) and all(var > 0 and var not in loops for var in variables(*atoms))
