"""Schedules operations as early as their inputs, the clock and the memory ports allow."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Sequence

from hcl.passes.analysis.ranges import Ranges
from hcl.passes.analysis.timing.costs import Costs, ports
from hcl.passes.analysis.timing.graph import Operation
from hcl.passes.analysis.timing.ports import bank_classes, channel


def depth(operations: Sequence[Operation], ranges: Ranges, costs: Costs) -> int:
    """The cycles from the first operation to the end of the last."""
    ready: dict[Operation, tuple[int, float]] = {}
    issued: Counter[Hashable] = Counter()
    first_free: dict[Hashable, int] = {}
    ram_delay = min(costs.device.delay["ram_read"], costs.budget)
    last = -1
    for operation in operations:
        cycle, time = max(
            (ready.get(each, (0, 0.0)) for each in operation.inputs), default=(0, 0.0)
        )
        cost, buffer = operation.cost, operation.buffer
        if buffer is not None and (limit := ports(buffer)) is not None:
            cycle += time + ram_delay > costs.budget
            moving, banks = bank_classes(operation, ranges)
            bank = channel(operation), moving, tuple(banks)
            is_earliest = cycle <= first_free.get(bank, 0)
            cycle = max(cycle, first_free.get(bank, 0))
            while issued[bank, cycle] >= limit:
                cycle += 1
            issued[bank, cycle] += 1
            if is_earliest:
                first_free[bank] = cycle
            cycle += 0 if operation.is_write else costs.read_cycles(buffer)
            ready[operation] = (cycle + 1, 0.0) if operation.is_write else (cycle, ram_delay)
        elif cost.cycles:
            cycle += (time > 0) + cost.cycles
            ready[operation] = cycle + 1, 0.0
        elif time + cost.delay > costs.budget:
            ready[operation] = (cycle := cycle + 1), cost.delay
        else:
            ready[operation] = cycle, time + cost.delay
            # Wires and registers that follow a registered operator add no cycle of their own.
            cycle -= cycle > 0 and time + cost.delay == 0
        last = max(last, cycle)
    return last + 1
