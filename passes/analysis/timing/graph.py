"""The operations of straight-line hardware, after unrolling and after merging repeated accesses."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from hcl.ir import expr as e
from hcl.ir import stmt as s
from hcl.ir.buffer import Buffer
from hcl.ir.errors import ScheduleError
from hcl.ir.module import Module
from hcl.ir.types import Float
from hcl.ir.walk import expressions, is_pure, rewrite_expr
from hcl.passes.analysis.linear import Linear, linearize
from hcl.passes.analysis.ranges import Ranges
from hcl.passes.analysis.timing.costs import FREE, Cost, Costs
from hcl.passes.opt.simplify import simplify_node

MOST_OPERATIONS = 200_000

Address: TypeAlias = tuple[Linear, ...]


@dataclass(eq=False, slots=True)
class Operation:
    cost: Cost
    inputs: tuple[Operation, ...]
    # For a memory access:
    buffer: Buffer | None = None
    address: Address = ()
    is_write: bool = False
    # Synthesis rebalances a chain of these, so that only one lies on a recurrence.
    is_integer_sum: bool = False


@dataclass(frozen=True, slots=True)
class _Content:
    """What is known to be at an address, provided that `guards` hold."""

    value: Operation | None
    guards: frozenset[e.Expr]
    store: Operation | None
    # The value when they do not.
    earlier: _Content | None = None


def may_alias(a: Address, b: Address) -> bool:
    return not any(
        x.symbolic == y.symbolic and x.constant != y.constant for x, y in zip(a, b, strict=True)
    )


def unrolled_range(loop: s.For, ranges: Ranges) -> range | None:
    """The values at which to copy a loop's body, if its bounds allow unrolling."""
    low, high = ranges.of(loop.var)
    if loop.extent is not None:
        return range(low, low + loop.extent)
    return (
        range(low, high + 1)
        if is_pure(loop.start, loop.stop) and high - low < MOST_OPERATIONS
        else None
    )


class Graph:
    """Both arms of a branch are built, as in hardware. `operations` has inputs before users."""

    def __init__(self, module: Module, ranges: Ranges, costs: Costs) -> None:
        self._module, self._ranges, self._costs = module, ranges, costs
        self._operations: list[Operation] = []
        self._superseded: set[Operation] = set()
        self._shared: dict[object, Operation] = {}
        self._known: dict[int, e.Expr] = {}
        self._lets: dict[int, Operation | None] = {}
        self._contents: defaultdict[int, dict[Hashable, tuple[Address, _Content]]] = defaultdict(
            dict
        )
        self._last_stores: dict[int, Operation] = {}
        self._steps = 0
        # Buffers declared here, which carry nothing from one iteration to the next.
        self.private: set[int] = set()

    @property
    def operations(self) -> list[Operation]:
        return [each for each in self._operations if each not in self._superseded]

    def add_copy(self, block: s.Block, values: Mapping[int, e.Expr]) -> None:
        self._known |= values
        self._block(block, {})

    def _block(self, block: s.Block, guards: Mapping[e.Expr, Operation | None]) -> None:
        for stmt in block:
            self._steps += 1
            if self._steps + len(self._operations) > MOST_OPERATIONS:
                raise ScheduleError(
                    f"this unrolls into more than {MOST_OPERATIONS:,} operations; a "
                    "pipeline unrolls "
                    "every loop inside it, so pipeline an inner loop, or unroll by a "
                    "smaller factor",
                    stmt.loc,
                )
            self._statement(stmt, guards)

    def _statement(self, stmt: s.Stmt, guards: Mapping[e.Expr, Operation | None]) -> None:
        exprs = [self._resolved(expr) for expr in expressions(stmt)]
        match stmt:
            case s.For():
                for position in unrolled_range(stmt, self._ranges) or ():
                    self._known[stmt.id] = e.Const(position)
                    self._block(stmt.body, guards)
            case s.Stage():
                self._block(stmt.body, guards)
            case s.If() if isinstance(exprs[0], e.Const):
                self._block(stmt.then if exprs[0].value else stmt.otherwise, guards)
            case s.If():
                test = self._value(exprs[0], guards)
                self._block(stmt.then, {**guards, exprs[0]: test})
                self._block(stmt.otherwise, {**guards, e.Unary(exprs[0], "not"): test})
            case s.Let():
                # A fresh name for each copy, since addresses are compared by their expressions.
                self._known[stmt.id] = name = e.Var(-self._steps, stmt.value.dtype)
                self._lets[name.id] = self._value(exprs[0], guards)
            case s.Alloc(buffer):
                self.private.add(buffer.id)
                self._contents.pop(buffer.id, None)
            case s.Store():
                data = self._value(exprs[-1], guards)
                self._store(self._module.buffers[stmt.buffer], exprs[:-1], data, guards)
            case s.Push():
                inputs = _present([self._value(exprs[0], guards), *guards.values()])
                self._add(Operation(FREE, inputs, self._module.buffers[stmt.fifo], is_write=True))
            case s.Pop():
                fifo = self._module.buffers[stmt.fifo]
                data = self._add(Operation(FREE, _present(list(guards.values())), fifo))
                self._store(self._module.buffers[stmt.buffer], exprs, data, guards)
            case _:
                for expr in exprs:
                    self._value(expr, guards)

    def _resolved(self, expr: e.Expr) -> e.Expr:
        def step(node: e.Expr) -> e.Expr:
            if isinstance(node, e.Var):
                return self._known.get(node.id, node)
            return simplify_node(node, self._ranges)

        return rewrite_expr(expr, step) if self._known else expr

    def _add(self, operation: Operation) -> Operation:
        self._operations.append(operation)
        return operation

    def _value(self, expr: e.Expr, guards: Mapping[e.Expr, Operation | None]) -> Operation | None:
        """The operation that gives a value, or None if that is ready when the iteration starts."""
        if isinstance(expr, e.Var):
            return self._lets.get(expr.id)
        if isinstance(expr, e.Load):
            return self._load(self._module.buffers[expr.buffer], expr.indices, guards)
        operands = [self._value(operand, guards) for operand in expr.operands]
        inputs = _present(operands)
        # Arithmetic on counters alone is computed an iteration ahead.
        if not inputs and not isinstance(expr.dtype, Float):
            return None
        if not expr.operands:
            return None
        op = getattr(expr, "op", None)
        key = (
            type(expr),
            op,
            expr.dtype,
            *(o or x for o, x in zip(operands, expr.operands, strict=True)),
        )
        if key not in self._shared:
            is_sum = op in ("add", "sub") and not isinstance(expr.dtype, Float)
            self._shared[key] = self._add(
                Operation(self._costs.of(expr), inputs, is_integer_sum=is_sum)
            )
        return self._shared[key]

    def _locate(
        self, indices: Sequence[e.Expr], guards: Mapping[e.Expr, Operation | None]
    ) -> tuple[Address, Hashable, tuple[Operation, ...]]:
        address = tuple(linearize(index, through_checks=True) for index in indices)
        inputs = _present([self._value(index, guards) for index in indices])
        return address, (inputs, *((index.symbolic, index.constant) for index in address)), inputs

    def _load(
        self, buffer: Buffer, indices: Sequence[e.Expr], guards: Mapping[e.Expr, Operation | None]
    ) -> Operation | None:
        address, key, inputs = self._locate(indices, guards)
        contents = self._contents[buffer.id]
        content = contents[key][1] if key in contents else None
        candidates = []
        while content is not None:
            candidates.append(content.value)
            if content.guards <= guards.keys():
                break
            content = content.earlier
        else:
            if not self._is_register(buffer, address):
                order = self._last_stores.get(buffer.id)
                waits = (order,) if order and may_alias(order.address, address) else ()
                read = self._add(Operation(FREE, (*inputs, *waits), buffer, address))
                candidates.append(read)
                contents[key] = (
                    address,
                    _with_oldest(contents[key][1] if key in contents else None, read),
                )
        if len(candidates) <= 1:
            return candidates[0] if candidates else None
        return self._add(Operation(self._costs.chained("logic"), _present(candidates)))

    def _store(
        self,
        buffer: Buffer,
        indices: Sequence[e.Expr],
        data: Operation | None,
        guards: Mapping[e.Expr, Operation | None],
    ) -> None:
        address, key, inputs = self._locate(indices, guards)
        if conditions := _present(list(guards.values())):
            data = self._add(Operation(self._costs.chained("logic"), _present([data, *conditions])))
        contents = self._contents[buffer.id]
        earlier = contents[key][1] if key in contents else None
        is_constant = not any(index.terms for index in address)
        if not (is_constant and self._is_register(buffer, address)):
            for other in [
                k for k, (at, _) in contents.items() if k != key and may_alias(at, address)
            ]:
                del contents[other]
        store = None
        if not self._is_register(buffer, address):
            merged: tuple[Operation, ...] = ()
            if earlier is not None and earlier.store is not None:
                # Two stores to one address become one, of whichever value comes last.
                self._superseded.add(earlier.store)
                merged = earlier.store.inputs if guards else ()
            store = self._add(
                Operation(FREE, _present([data, *inputs, *merged]), buffer, address, True)
            )
            self._last_stores[buffer.id] = store
        contents[key] = (
            address,
            _Content(data, frozenset(guards), store, earlier if guards else None),
        )

    def _is_register(self, buffer: Buffer, address: Address) -> bool:
        """A private buffer at constant indices dissolves into wires."""
        return (
            buffer.id in self.private and buffer.data is None and not any(i.terms for i in address)
        )


def _present(operations: Sequence[Operation | None]) -> tuple[Operation, ...]:
    return tuple(operation for operation in operations if operation is not None)


def _with_oldest(content: _Content | None, read: Operation) -> _Content:
    chain = []
    while content is not None:
        chain.append(content)
        content = content.earlier
    result = _Content(read, frozenset(), None)
    for newer in reversed(chain):
        result = _Content(newer.value, newer.guards, newer.store, result)
    return result
