"""The initiation interval of a pipelined loop, and what sets it."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from hcl.ir.buffer import Buffer
from hcl.passes.analysis.ranges import Ranges
from hcl.passes.fpga.timing.carried import Carried
from hcl.passes.fpga.timing.costs import FREE, Costs, ports
from hcl.passes.fpga.timing.operations import Operation
from hcl.passes.fpga.timing.ports import busiest_bank, by_channel
from hcl.passes.fpga.timing.states import Moment, finish, first_cycle, latest

# A recurrence whose delay still grows after this many rounds is taken to grow without bound.
_MOST_ROUNDS = 64


@dataclass(frozen=True, slots=True)
class Limit:
    """A reason why iterations cannot start more often than every `cycles`."""

    cycles: int
    # With {} for the buffer's name.
    reason: str
    buffer: Buffer
    # Those that compete for its ports; none, if a dependence through it is the reason.
    accesses: tuple[Operation, ...] = ()

    @property
    def cause(self) -> str:
        return self.reason.format(self.buffer.name)


def port_limits(operations: Sequence[Operation], ranges: Ranges) -> list[Limit]:
    limits = []
    for accesses in by_channel(operations).values():
        buffer = accesses[0].buffer
        assert buffer is not None
        count, available = busiest_bank(buffer, accesses, ranges), ports(buffer) or 1
        if count > available:
            place = "one bank" if buffer.banks > 1 else "it"
            has = "1 port" if available == 1 else f"{available} ports"
            cause = f"{{}}: {count} accesses an iteration, and {place} has {has}"
            limits.append(Limit(-(-count // available), cause, buffer, tuple(accesses)))
    return limits


def recurrence_limit(
    operations: Sequence[Operation],
    carried: Sequence[Carried],
    forwarded: Collection[Operation],
    costs: Costs,
    least: int,
) -> Limit | None:
    """The limit that dependences set, if it is above `least`.

    The accesses in `forwarded` pass their value from one iteration to the next in a register.
    """

    def late_dependence(interval: int) -> Carried | None:
        """A dependence that this II cannot meet, because it delays its own load forever."""
        starts: dict[Operation, int] = {}
        late, last_pushed = None, dict[Operation, int]()
        for turn in range(min(len(carried), _MOST_ROUNDS) + 2):
            available = _availability(operations, starts, forwarded, costs.budget)
            late = None
            for each in carried:
                needed = available[each.store] - interval * each.distance
                if needed > starts.get(each.load, 0):
                    starts[each.load], last_pushed[each.load] = needed, turn
                    late = each if late is None or needed > starts[late.load] else late
            # If all that one turn pushed has been pushed again since, they push each other.
            if late is None or len(set(last_pushed.values())) <= turn:
                break
        return late

    if not carried or (culprit := late_dependence(least)) is None:
        return None
    low, high = least, 2 * least
    while (late := late_dependence(high)) is not None:
        low, high, culprit = high, 2 * high, late
    while high - low > 1:
        if (late := late_dependence(middle := (low + high) // 2)) is None:
            high = middle
        else:
            low, culprit = middle, late
    buffer = culprit.load.buffer
    assert buffer is not None
    earlier = "the one before" if culprit.distance == 1 else f"the one {culprit.distance} before"
    return Limit(high, f"dependence on {{}}: an iteration waits for {earlier}", buffer)


def _availability(
    operations: Sequence[Operation],
    starts: dict[Operation, int],
    forwarded: Collection[Operation],
    budget: float,
) -> dict[Operation, int]:
    """For each store, the first cycle in which a load sees it, ignoring port limits."""
    ends: dict[Operation, Moment] = {}
    available = {}
    for operation in operations:
        cost = FREE if operation in forwarded else operation.cost
        ready = latest([(starts.get(operation, 0), 0.0), *(ends[x] for x in operation.inputs)])
        ends[operation] = end = finish(first_cycle(ready, cost, budget), cost)
        if operation.is_write:
            # A pipelined core hands its result straight back to its own input.
            source = max(operation.inputs, key=ends.__getitem__, default=None)
            is_direct = cost == FREE and source is not None and source.cost.cycles > 0
            available[operation] = end[0] + (not is_direct)
    return available
