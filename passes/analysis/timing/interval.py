"""The initiation interval of a pipelined loop, and what sets it."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from hcl.ir.errors import ScheduleError
from hcl.ir.module import Module
from hcl.ir.stmt import For
from hcl.ir.walk import is_pure, variables
from hcl.passes.analysis.linear import Linear, variable
from hcl.passes.analysis.ranges import Ranges
from hcl.passes.analysis.timing.costs import Costs, ports
from hcl.passes.analysis.timing.graph import Address, Graph, Operation
from hcl.passes.analysis.timing.ports import busiest_bank, channel

# A cycle of dependences is assumed to be growing for good if it still grows after this many trips.
_MOST_ROUNDS = 64
_FARTHEST = 1 << 40


@dataclass(frozen=True, slots=True)
class Interval:
    cycles: int
    cause: str


@dataclass(frozen=True, slots=True)
class _Carried:
    """A store whose value a load needs `distance` iterations later."""

    store: Operation
    load: Operation
    distance: int


def port_limit(graph: Graph, ranges: Ranges) -> Interval:
    by_channel = defaultdict(list)
    for operation in graph.operations:
        if operation.buffer is not None:
            by_channel[channel(operation)].append(operation)
    worst = Interval(1, "")
    for accesses in by_channel.values():
        buffer = accesses[0].buffer
        assert buffer is not None
        if (limit := ports(buffer)) is None:
            continue
        count = busiest_bank(accesses, ranges)
        if (cycles := -(-count // limit)) > worst.cycles:
            place = "one bank" if buffer.banks > 1 else "it"
            has = "1 port" if limit == 1 else f"{limit} ports"
            cause = f"{buffer.name}: {count} accesses an iteration, and {place} has {has}"
            worst = Interval(cycles, cause)
    return worst


def recurrence_limit(
    module: Module, graph: Graph, loops: Sequence[For], copies: int, costs: Costs
) -> Interval:
    """`loops` are flattened into one, and each iteration holds `copies` of the innermost body."""
    operations = graph.operations
    carried = _carried_dependences(module, graph, loops, copies)
    # An address that the innermost loop does not move is kept in a register meanwhile.
    held = {
        each.load
        for each in carried
        if each.load.address == each.store.address and _is_fixed(each.load.address, loops[-1].id)
    }

    def weight(operation: Operation) -> float:
        if operation.buffer is not None:
            return (
                0
                if operation.is_write or operation in held
                else costs.read_cycles(operation.buffer)
            )
        return operation.cost.cycles or operation.cost.delay / costs.budget

    def late_dependence(interval: int) -> _Carried | None:
        """One that cannot keep up at this interval, found as a cycle of positive weight."""
        start: dict[Operation, float] = {}
        late = None
        for _ in range(min(len(carried), _MOST_ROUNDS) + 1):
            finish: dict[Operation, float] = {}
            for op in operations:
                own = weight(op)
                arrivals = (
                    finish.get(x, 0.0) + (0 if op.is_integer_sum and x.is_integer_sum else own)
                    for x in op.inputs
                )
                finish[op] = max([start.get(op, 0.0) + own, *arrivals])
            late = None
            for each in carried:
                if (needed := finish[each.store] - interval * each.distance) > start.get(
                    each.load, 0
                ) + 1e-6:
                    start[each.load] = needed
                    late = each if late is None or needed > start[late.load] else late
            if late is None:
                break
        return late

    low, high = 1, max(1, math.ceil(sum(map(weight, operations))))
    if not carried or (culprit := late_dependence(low)) is None:
        return Interval(1, "")
    while high - low > 1:
        if (late := late_dependence(middle := (low + high) // 2)) is None:
            high = middle
        else:
            low, culprit = middle, late
    assert culprit.load.buffer is not None
    earlier = "the one before" if culprit.distance == 1 else f"the one {culprit.distance} before"
    return Interval(
        high, f"dependence on {culprit.load.buffer.name}: an iteration waits for {earlier}"
    )


def _is_fixed(address: Address, loop: int) -> bool:
    atoms = [atom for index in address for atom, _ in index.terms]
    return is_pure(*atoms) and all(var > 0 and var != loop for var in variables(*atoms))


def _carried_dependences(
    module: Module, graph: Graph, loops: Sequence[For], copies: int
) -> list[_Carried]:
    loads: defaultdict[int, list[Operation]] = defaultdict(list)
    stores: list[Operation] = []
    for operation in graph.operations:
        if operation.address and operation.buffer and operation.buffer.id not in graph.private:
            (stores if operation.is_write else loads[operation.buffer.id]).append(operation)
    distances = _Distances(module, loops, copies)
    found = []
    for store in stores:
        assert store.buffer is not None
        for load in loads[store.buffer.id]:
            pairs = list(zip(store.address, load.address, strict=True))
            if any(not a.terms and not b.terms and a.constant != b.constant for a, b in pairs):
                continue
            if (distance := distances.between(pairs)) is not None:
                found.append(_Carried(store, load, distance))
    return found


class _Distances:
    def __init__(self, module: Module, loops: Sequence[For], copies: int) -> None:
        self._module, self._loops, self._copies = module, loops, copies
        self._known: dict[object, int | None] = {}

    def between(self, pairs: Sequence[tuple[Linear, Linear]]) -> int | None:
        """The fewest iterations from a store to a later load of the same element, if any."""
        # Only the difference of the constants matters.
        moving = tuple((a - b.constant, b - b.constant) for a, b in pairs if a.terms or b.terms)
        if not moving:
            return 1
        if moving not in self._known:
            try:
                self._known[moving] = self._solve(moving)
            except ScheduleError:  # Too intricate for isl, so assume the worst, as a tool would.
                self._known[moving] = 1
        return self._known[moving]

    def _solve(self, pairs: Sequence[tuple[Linear, Linear]]) -> int | None:
        from hcl.passes.analysis import sets
        from hcl.passes.analysis.affine import Affine
        from hcl.passes.analysis.dependences import as_sink

        position = Linear()
        for loop in self._loops:
            position = position * (loop.extent or 1) + variable(loop.id)
        with sets.budget("find the initiation interval"):
            affine = Affine(self._module)
            source = sink = affine.iterations(self._loops)
            for dim, pair in enumerate(pairs):
                exprs = [index.expr() for index in pair]
                if any(var < 0 for var in variables(*exprs)):
                    continue  # The graph's name for a Let, which may be anything.
                written, read = (affine.value(expr) for expr in exprs)
                if written is not None and read is not None:
                    source = source.intersect(sets.unknown(f"e{dim}").eq_set(written))
                    sink = sink.intersect(sets.unknown(f"e{dim}").eq_set(read))
            now = affine.value(position.expr())
            assert now is not None
            source = source.intersect(sets.unknown("stored").eq_set(now))
            sink = as_sink(
                sink.intersect(sets.unknown("loaded").eq_set(now)), [f.id for f in self._loops]
            )
            steps = sets.unknown("loaded").sub(sets.unknown("stored"))
            both = source.intersect(sink).intersect(sets.between(steps, 1, _FARTHEST))
            if self._copies > 1:
                both = both.intersect(
                    steps.mod_val(sets.scalar(self._copies)).eq_set(sets.number(0))
                )
            span = sets.limits(both, steps)
        return None if span is None else span[0] // self._copies
