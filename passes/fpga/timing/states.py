"""Schedules operations as early as their inputs, the clock and the memory ports allow."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from hcl.passes.analysis.ranges import Ranges
from hcl.passes.fpga.timing.costs import Cost, Costs, ports
from hcl.passes.fpga.timing.operations import Operation, are_exclusive
from hcl.passes.fpga.timing.ports import bank_classes

# A cycle, and the nanoseconds of it that are used up.
Moment: TypeAlias = tuple[int, float]
START: Moment = 0, 0.0


@dataclass(frozen=True, slots=True)
class States:
    # The cycles from the first operation to the end of the last.
    depth: int
    # The cycle in which each operation starts; in a pipeline, modulo its II.
    slots: dict[Operation, int]


def first_cycle(ready: Moment, cost: Cost, budget: float) -> Moment:
    """When an operator starts: at once if it fits in what is left of the cycle."""
    cycle, time = ready
    return (cycle + 1, 0.0) if time and time + cost.delay > budget + 1e-9 else ready


def finish(start: Moment, cost: Cost) -> Moment:
    return start[0] + cost.cycles, cost.delay + (0 if cost.cycles else start[1])


def latest(moments: Iterable[Moment]) -> Moment:
    return max(moments, default=START)


def schedule(
    operations: Sequence[Operation], ranges: Ranges, costs: Costs, interval: int | None = None
) -> States:
    """With an `interval`, iterations overlap, and so compete for ports."""
    ends: dict[Operation, Moment] = {}
    slots: dict[Operation, int] = {}
    table = _Ports(ranges, interval)
    for operation in operations:
        moments = [ends[each] for each in operation.inputs]
        # What a store has put in a RAM can be read from the next cycle on.
        moments += [(ends[x][0] + 1, 0.0) for x in operation.inputs if x.is_write and x.cost.delay]
        moments += [(ends[each][0], 0.0) for each in operation.after if each in ends]
        start = first_cycle(latest(moments), operation.cost, costs.budget)
        if (cycle := table.reserve(operation, start[0])) > start[0]:
            start = cycle, 0.0
        ends[operation] = finish(start, operation.cost)
        slots[operation] = cycle % interval if interval else cycle
    return States(latest(ends.values())[0] + 1 if ends else 0, slots)


class _Ports:
    def __init__(self, ranges: Ranges, interval: int | None) -> None:
        self._ranges, self._interval = ranges, interval
        self._users: defaultdict[Hashable, list[Operation]] = defaultdict(list)
        # For a cycle that is full, a later one to try, so that a long queue is passed quickly.
        self._skips: dict[Hashable, int] = {}

    def reserve(self, access: Operation, earliest: int) -> int:
        """The first cycle from `earliest` in which the access's bank has a free port."""
        buffer = access.buffer
        if buffer is None or access.is_held or (limit := ports(buffer)) is None:
            return earliest
        moving, banks = bank_classes(buffer, access.address, self._ranges)
        bank = buffer.id, limit == 1 and access.is_write, moving, tuple(banks), access.path
        cycle = self._skips.get((bank, earliest), earliest)
        for _ in range(self._interval or len(self._users) + 1):
            users = self._users[bank[:-1], cycle % self._interval if self._interval else cycle]
            if sum(not are_exclusive(access.path, other.path) for other in users) < limit:
                users.append(access)
                break
            cycle += 1
        self._skips[bank, earliest] = cycle
        return cycle
