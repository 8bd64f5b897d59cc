"""The operations of straight-line hardware, after unrolling and after merging repeated accesses."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from hcl.ir import expr as e
from hcl.ir import make, storage
from hcl.ir import stmt as s
from hcl.ir.buffer import Buffer
from hcl.ir.types import BOOL, INDEX, Float, bits_for
from hcl.ir.walk import expressions, is_pure, rewrite_expr, variables
from hcl.passes.analysis.linear import Linear, linearize
from hcl.passes.analysis.ranges import Ranges
from hcl.passes.fpga.timing.costs import FREE, Cost, Costs, ports
from hcl.passes.fpga.timing.operations import (
    Address,
    Operation,
    are_exclusive,
    flattened,
    may_alias,
    moving_part,
    present,
)
from hcl.passes.fpga.timing.sums import live_operations, rebalanced
from hcl.passes.fpga.timing.unrolling import unrolled_range, unrolled_size
from hcl.passes.opt.simplify import simplify_node
from hcl.support.errors import ScheduleError
from hcl.support.limits import MAX_UNROLLED_OPERATIONS

# No address or counter in a device is wider, whatever its range may be.
_WIDEST_INDEX = 32
# Stands for the whole kernel, which a quiet assertion leaves.
_KERNEL = -1

# The arm taken at each enclosing branch, and the operation that decides it.
_Guards: TypeAlias = Mapping[tuple[e.Expr, bool], Operation | None]


@dataclass(frozen=True, slots=True)
class _Content:
    """What is known to be at an address, provided that `guards` hold."""

    value: Operation | None
    guards: _Guards
    store: Operation | None
    # The value when they do not.
    earlier: _Content | None = None


_Elements: TypeAlias = dict[Hashable, tuple[Address, _Content]]


def _looked_up(load: e.Load, buffer: Buffer) -> e.Expr:
    """Once unrolled, a filter's constant weights are numbers, and most need no multiplier."""
    known = [int(index.value) for index in load.indices if isinstance(index, e.Const)]
    if buffer.data is None or len(known) < len(load.indices):
        return load
    position, size = 0, storage.cell_bytes(buffer.dtype)
    for index, extent in zip(known, buffer.shape, strict=True):
        if not 0 <= index < extent:
            return load
        position = position * extent + index
    (value,) = storage.decode(buffer.data[position * size : (position + 1) * size], buffer.dtype)
    return e.Const(value, load.dtype)


class Graph:
    """Both arms of a branch are built, as in hardware.

    `counters` are the loops that step each time this hardware runs: one, or a flattened nest.
    Arithmetic on other loops' variables is done outside, and costs nothing here.
    """

    def __init__(
        self,
        buffers: Mapping[int, Buffer],
        ranges: Ranges,
        costs: Costs,
        counters: Sequence[s.For],
        *,
        is_pipelined: bool,
    ) -> None:
        self._buffers, self._ranges, self._costs = buffers, ranges, costs
        self._is_pipelined = is_pipelined
        self._operations: list[Operation] = []
        self._results: list[Operation] = []
        self._superseded: set[Operation] = set()
        self._shared: dict[object, Operation] = {}
        self._known: dict[int, e.Expr] = {}
        self._sources: dict[int, Operation | None] = {}
        # By buffer, by the moving part of the address, and then by the rest of it.
        self._contents: defaultdict[int, defaultdict[Hashable, _Elements]]
        self._contents = defaultdict(lambda: defaultdict(dict))
        self._last_stores: dict[int, Operation] = {}
        # For each private buffer, the operations behind its elements that are only wires.
        self._wires: defaultdict[int, list[Operation]] = defaultdict(list)
        self._conditions: dict[Operation, e.Var] = {}
        # For each loop or stage that a Break may have left, the guard of what follows in it.
        self._exits: dict[int, _Guards] = {}
        # The accesses of the last branch, which has states of its own unless it is pipelined.
        self._branch: tuple[Operation, ...] = ()
        self._steps = self._size = 0
        # Buffers declared here, which carry nothing from one iteration to the next.
        self.private: set[int] = set()
        # The accesses to each buffer in each direction, before any are merged.
        self.unmerged: Counter[tuple[int, bool]] = Counter()
        # Let variables whose values come from memory.
        self._data: set[int] = set()
        self._add_counters(counters)

    def _add_counters(self, counters: Sequence[s.For]) -> None:
        """A flattened nest tests, steps and selects each of its counters before it can use them."""
        for loop in counters:
            ready = self._add(Operation(FREE, ()))
            if len(counters) > 1:
                step = self._add(Operation(self._costs.adder(self._bits(loop.var)), ()))
                ready = self._add(Operation(self._costs.gate(), (step,)))
            self._sources[loop.id] = ready

    def add_copy(self, block: s.Block, values: Mapping[int, e.Expr]) -> None:
        self._size += unrolled_size(block, self._ranges)
        if self._size > MAX_UNROLLED_OPERATIONS:
            largest = max(block, key=lambda stmt: unrolled_size((stmt,), self._ranges))
            raise ScheduleError(
                f"this unrolls into more than {MAX_UNROLLED_OPERATIONS:,} operations; a pipeline "
                "unrolls every loop inside it, so pipeline an inner loop, or unroll by a smaller "
                "factor",
                largest.loc,
            )
        self._known |= values
        self._block(block, {})

    def finish(self) -> list[Operation]:
        """The operations that have an effect, in topological order."""
        results = [each for each in self._results if each not in self._superseded]
        # The control logic around this hardware needs to know which exits were taken.
        results += present(test for guard in self._exits.values() for test in guard.values())
        return rebalanced(live_operations(self._operations, results), results, self._costs)

    def depends_on_data(self, *exprs: e.Expr) -> bool:
        return not is_pure(*exprs) or not self._data.isdisjoint(variables(*exprs))

    def _block(self, block: s.Block, guards: _Guards) -> None:
        for stmt in block:
            self._steps += 1
            self._statement(stmt, guards)

    def _statement(self, stmt: s.Stmt, branches: _Guards) -> None:
        """`branches` are the arms around the statement. Earlier exits guard it too."""
        exprs, guards = [self._resolved(expr) for expr in expressions(stmt)], branches
        for not_taken in self._exits.values():
            guards = {**not_taken, **guards}
        match stmt:
            case s.For():
                self._unroll(stmt, branches)
                self._exits.pop(stmt.id, None)
            case s.Stage():
                self._block(stmt.body, branches)
                self._exits.pop(stmt.id, None)
            case s.If() if isinstance(exprs[0], e.Const):
                self._block(stmt.then if exprs[0].value else stmt.otherwise, branches)
            case s.If():
                self._if(stmt, exprs[0], self._value(exprs[0], guards), branches)
            case s.Let():
                self._let(stmt, exprs[0], guards)
            case s.Alloc(buffer):
                self.private.add(buffer.id)
                for known in (self._contents, self._wires, self._last_stores):
                    known.pop(buffer.id, None)
            case s.Store():
                data = self._value(exprs[-1], guards)
                self._store(self._buffers[stmt.buffer], exprs[:-1], data, guards)
            case s.Push():
                data = self._value(exprs[0], guards)
                self._access(self._buffers[stmt.fifo], (), [data], guards, is_write=True)
            case s.Pop():
                data = self._access(self._buffers[stmt.fifo], (), [], guards, is_write=False)
                self._results.append(data)
                self._store(self._buffers[stmt.buffer], exprs, data, guards)
            case s.Break():
                self._exit(stmt.target, branches)
            case s.Assert() if not stmt.raises:
                # Prints, and assertions that raise, exist only in simulation.
                self._exit(_KERNEL, {**branches, (exprs[0], False): self._value(exprs[0], guards)})

    def _unroll(self, loop: s.For, branches: _Guards) -> None:
        """With varying bounds, each copy of the body tests whether it is within them."""
        body = loop.body
        if loop.extent is None:
            sides = (
                make.compare("ge", loop.var, loop.start),
                make.compare("lt", loop.var, loop.stop),
            )
            body = make.guarded(make.all_of(sides), body)
        for position in unrolled_range(loop, self._ranges) or ():
            self._known[loop.id] = e.Const(position)
            self._block(body, branches)

    def _exit(self, target: int, branches: _Guards) -> None:
        """The rest of `target` runs only if neither this exit nor an earlier one was taken."""
        conditions = {**self._exits.get(target, {}), **branches}
        tests, name = present(conditions.values()), e.Var(-self._steps, BOOL)
        taken = self._add(Operation(self._costs.gate() if len(tests) > 1 else FREE, tests))
        if self.depends_on_data(*(condition for condition, _ in conditions)):
            self._data.add(name.id)
        self._exits[target] = {(name, False): taken}

    def add_result(self, expr: e.Expr) -> None:
        """A value that something after this hardware needs, such as the bound of a loop."""
        self._results += present([self._value(self._resolved(expr), {})])

    def _let(self, let: s.Let, value: e.Expr, guards: _Guards) -> None:
        source = self._value(value, guards)
        is_data = self.depends_on_data(value)
        if isinstance(value, e.Const) or (value.dtype == INDEX and not is_data):
            self._known[let.id] = value
            return
        # A fresh name for each copy, since addresses are compared by their expressions.
        self._known[let.id] = name = e.Var(-self._steps, value.dtype)
        self._sources[name.id] = source
        self._data |= {name.id} if is_data else set()
        if not isinstance(value.dtype, Float):
            self._ranges.assume(name.id, self._ranges.of(value))

    def _if(self, stmt: s.If, condition: e.Expr, test: Operation | None, guards: _Guards) -> None:
        first, before = len(self._operations), self._branch
        if test is not None and not is_pure(condition):
            # After a store, the same text may test another value, so the operation names it.
            condition = self._conditions.setdefault(test, e.Var(-self._steps, BOOL))
            self._data.add(condition.id)
        for holds, arm in ((True, stmt.then), (False, stmt.otherwise)):
            self._branch = before
            self._block(arm, {**guards, (condition, holds): test})
        if not self._is_pipelined:
            inside = self._operations[first:]
            self._branch = tuple(x for x in inside if x.buffer and ports(x.buffer)) or before

    def _resolved(self, expr: e.Expr) -> e.Expr:
        def step(node: e.Expr) -> e.Expr:
            if isinstance(node, e.Var):
                return self._known.get(node.id, node)
            if isinstance(node, e.Load):
                return _looked_up(node, self._buffers[node.buffer])
            return simplify_node(node, self._ranges)

        return rewrite_expr(expr, step) if self._known else expr

    def _add(self, operation: Operation) -> Operation:
        self._operations.append(operation)
        return operation

    def _once(
        self, key: object, cost: Cost, inputs: tuple[Operation, ...], sum_bits: int = 0
    ) -> Operation:
        if key not in self._shared:
            self._shared[key] = self._add(Operation(cost, inputs, sum_bits))
        return self._shared[key]

    def _bits(self, expr: e.Expr) -> int:
        """With a sign bit, unless the type has none to spare."""
        if isinstance(expr.dtype, Float):
            return expr.dtype.bits
        most = _WIDEST_INDEX if expr.dtype == INDEX else expr.dtype.bits
        return min(bits_for(*self._ranges.of(expr), signed=True), most)

    def _value(self, expr: e.Expr, guards: _Guards) -> Operation | None:
        """The operation that gives a value, or None if that is ready before this hardware runs."""
        if isinstance(expr, e.Var):
            return self._sources.get(expr.id)
        if isinstance(expr, e.Load):
            return self._load(self._buffers[expr.buffer], expr.indices, guards)
        if isinstance(expr, e.Compare) and expr.lhs.dtype == INDEX:
            # Constants on either side fold into the one that the comparator tests for.
            difference = Linear((linearize(expr.lhs) - linearize(expr.rhs)).terms)
            bits = self._bits(difference.expr())
            side = self._position(difference, bits, self._atoms([difference], guards))
            return side and self._once((expr, side), self._costs.adder(bits), (side,))
        operands = [self._value(operand, guards) for operand in expr.operands]
        inputs = present(operands)
        if not expr.operands or (not inputs and expr.dtype == INDEX):
            return None
        cost = self._costs.of(expr, list(map(self._bits, expr.operands)), self._bits(expr))
        if cost == FREE and len(inputs) == 1 and isinstance(expr, (e.Cast, e.Bitcast, e.Checked)):
            return inputs[0]
        op = getattr(expr, "op", None)
        names = (each or operand for each, operand in zip(operands, expr.operands, strict=True))
        is_sum = op in ("add", "sub") and not isinstance(expr.dtype, Float)
        key = type(expr), op, expr.dtype, *names
        return self._once(key, cost, inputs, self._bits(expr) if is_sum else 0)

    def _atoms(self, sums: Sequence[Linear], guards: _Guards) -> dict[e.Expr, Operation | None]:
        """Evaluates each term only once, or nested lookups would take exponential time."""
        return {atom: self._value(atom, guards) for each in sums for atom, _ in each.terms}

    def _position(
        self, position: Linear, bits: int, atoms: Mapping[e.Expr, Operation | None]
    ) -> Operation | None:
        """The arithmetic of an address, of which accesses at constant offsets share the most."""
        total, is_offset = None, position.constant != 0
        for atom, factor in position.terms:
            if (term := atoms[atom]) is None:
                is_offset = True
                continue
            # A negative term is subtracted.
            cost = self._costs.scaling(self._bits(atom), abs(factor), bits)
            term = term if cost == FREE else self._once((term, factor), cost, (term,))
            if total is not None:
                term = self._once((total, term, factor), self._costs.adder(bits), (total, term))
            total = term
        if total is None or not is_offset:
            return total
        return self._once((total, "offset"), self._costs.adder(bits), (total,))

    def _locate(
        self, buffer: Buffer, indices: Sequence[e.Expr], guards: _Guards
    ) -> tuple[Address, Hashable, tuple[Operation, ...]]:
        """An address, a key among those that move alike, and the operations that compute it."""
        address = tuple(linearize(index, through_checks=True) for index in indices)
        values = self._atoms(address, guards)
        atoms = present(values[atom] for index in address for atom, _ in index.terms)
        key = atoms, *(index.constant for index in address)
        if not atoms:
            return address, key, ()
        shape = buffer.bank_shape
        within = tuple(x if size > 1 else Linear() for x, size in zip(address, shape, strict=True))
        position = self._position(flattened(within, shape), buffer.size.bit_length(), values)
        return address, key, present([*atoms, position])

    def _access(
        self,
        buffer: Buffer,
        address: Address,
        inputs: Sequence[Operation | None],
        guards: _Guards,
        *,
        is_write: bool,
    ) -> Operation:
        # A pipeline reads a RAM whether or not the value turns out to be needed.
        is_speculated = self._is_pipelined and not is_write and ports(buffer) != 1
        access = Operation(
            self._costs.access(buffer, is_write=is_write),
            present([*inputs, *(() if is_speculated else guards.values())]),
            buffer=buffer,
            address=address,
            is_write=is_write,
            path=tuple(guards),
            after=self._branch if ports(buffer) else (),
        )
        self._results += [access] if is_write else []
        return self._add(access)

    def _load(self, buffer: Buffer, indices: Sequence[e.Expr], guards: _Guards) -> Operation | None:
        self.unmerged[buffer.id, False] += 1
        address, key, inputs = self._locate(buffer, indices, guards)
        if buffer.data is not None and not any(index.terms for index in address):
            return None
        contents = self._contents[buffer.id][moving_part(address)]
        newest = content = contents[key][1] if key in contents else None
        values, tests = list[Operation | None](), list[Operation | None]()
        while content is not None and not content.guards.keys() <= guards.keys():
            values.append(content.value)
            tests += content.guards.values()
            content = content.earlier
        if content is not None:
            values.append(content.value)
        elif not self._is_wire(buffer, address) or buffer.id in self._last_stores:
            values.append(self._read(buffer, address, inputs, guards))
        value = values[0] if values else None
        if len(values) > 1:
            # The conditions of the stores drive the multiplexer that picks among their values.
            value = self._add(Operation(self._costs.gate(), present([*values, *tests])))
        if content is None or not content.guards:
            contents[key] = address, _Content(value, {}, newest.store if newest else None)
        return value

    def _read(
        self, buffer: Buffer, address: Address, inputs: Sequence[Operation], guards: _Guards
    ) -> Operation:
        order = self._last_stores.get(buffer.id)
        can_meet = order and not are_exclusive(order.path, tuple(guards))
        waits = [order] if order and can_meet and may_alias(order.address, address) else []
        # An index that varies may pick any of the elements that were kept as wires.
        sources = [*inputs, *waits, *self._wires.get(buffer.id, ())]
        read = self._access(buffer, address, sources, guards, is_write=False)
        if any(address[each.dim].terms for each in buffer.banking):
            # The bank is not known, so a multiplexer picks among them all.
            return self._add(Operation(self._costs.adder(buffer.banks.bit_length()), (read,)))
        return read

    def _store(
        self, buffer: Buffer, indices: Sequence[e.Expr], data: Operation | None, guards: _Guards
    ) -> None:
        self.unmerged[buffer.id, True] += 1
        address, key, inputs = self._locate(buffer, indices, guards)
        contents = self._contents[buffer.id][moving_part(address)]
        earlier = contents[key][1] if key in contents else None
        # Addresses that move alike differ by constants, unless they come from memory.
        for others in self._contents[buffer.id].values():
            if others is not contents or self.depends_on_data(*indices):
                stale = [k for k, (at, _) in others.items() if may_alias(at, address)]
                for other in stale:
                    del others[other]
        store = None
        if self._is_wire(buffer, address):
            self._wires[buffer.id] += present([data, *guards.values()])
        else:
            operands, common = [data, *inputs], guards
            if earlier is not None and earlier.store is not None:
                # Two stores to one address become one, of whichever value comes last.
                self._superseded.add(earlier.store)
                common = {arm: test for arm, test in guards.items() if arm in earlier.store.path}
                if guards:
                    choices = present([data, *earlier.store.inputs, *guards.values()])
                    operands[0] = self._add(Operation(self._costs.gate(), choices))
            store = self._access(buffer, address, operands, common, is_write=True)
            self._last_stores[buffer.id] = store
        content = _Content(data, guards, store, earlier if guards else None)
        contents[key] = address, content

    def _is_wire(self, buffer: Buffer, address: Address) -> bool:
        """A private buffer at constant indices needs no memory."""
        return buffer.id in self.private and not any(index.terms for index in address)
