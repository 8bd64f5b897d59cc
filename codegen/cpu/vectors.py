"""Emits vectorized loops: branches become masks, and sums stay in lanes for as long as they can."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from hcl.codegen.cpu import patterns, streaming
from hcl.codegen.llvm import memory, operators, ramps
from hcl.codegen.llvm.builder import Val, constant
from hcl.codegen.llvm.expressions import EXIT
from hcl.codegen.llvm.statements import StatementEmitter
from hcl.codegen.llvm.unit import Unit
from hcl.ir import expr as e
from hcl.ir import make
from hcl.ir import stmt as s
from hcl.ir.buffer import Buffer
from hcl.ir.types import INDEX, Float
from hcl.ir.walk import buffers_declared, buffers_written, is_pure, walk
from hcl.passes.analysis.accumulation import Accumulation, accumulation, identity
from hcl.passes.analysis.linear import conjuncts
from hcl.passes.analysis.products import INT16

# LLVM's own vectorizer and unroller would only make more code of such a loop.
_FINISHED = ('"llvm.loop.isvectorized", i32 1', '"llvm.loop.unroll.disable"')


class VectorEmitter(StatementEmitter):
    def __init__(self, unit: Unit, *, is_worker: bool = False) -> None:
        super().__init__(unit, is_worker=is_worker)
        # The buffers that this function declares, and so no other thread touches.
        self._own: set[int] = set()
        # For each total that lanes add to: how many lanes, and where their partial totals are.
        self._partials: dict[patterns.Total, tuple[int, str]] = {}
        self._vector_loop_id, self._may_fuse = 0, False
        self._has_streamed = False

    def finish(self) -> None:
        """Ends the function. Other threads see a streamed store only after a fence."""
        self.b.fall_into(EXIT)
        if self._has_streamed:
            self.b.line("fence seq_cst")

    def declare(self, buffer: Buffer) -> None:
        self._own.add(buffer.id)
        if self.lanes:
            self.per_lane.add(buffer.id)
        self.pointers[buffer.id] = self.allocate(buffer, buffer.size * max(self.lanes, 1))

    def iterations(self, loop: s.For, start: Val, stop: Val) -> None:
        if self.lanes and (guarded := patterns.with_guard_outside(loop)):
            self._if(guarded)
            return
        if self.lanes and (self._as_dot_products(loop) or self._as_interleaved(loop)):
            return
        with self._partial_totals(loop):
            lanes = patterns.lane_count(loop, self.unit.processor)
            if lanes > 1:
                self._vector_loop(loop, start, stop, lanes)
            elif (
                start.known is not None and stop.known is not None and patterns.is_written_out(loop)
            ):
                for position in range(start.known, stop.known):
                    self.values[loop.id] = constant(position, INDEX)
                    self.iteration(loop)
            elif patterns.steps_a_tile(loop):
                self.plain_loop(loop, start, stop, self._metadata(*_FINISHED))
            else:
                self.plain_loop(loop, start, stop, self._unrolling(loop))

    def _vector_loop(self, loop: s.For, start: Val, stop: Val, lanes: int) -> None:
        """Whole vectors, then the rest: as one shorter vector if its length is known."""
        b = self.b
        if start.known is not None and stop.known is not None:
            vectors, rest = divmod(max(stop.known - start.known, 0), lanes)
            length, first = constant(vectors * lanes, INDEX), start.known
        else:
            count = b.intrinsic("smax", b.op("sub", stop, start), 0)
            length, vectors, first = b.op("sub", count, b.op("urem", count, lanes)), None, 0
        if vectors == 1:
            self._vector(loop, ramps.ramp(start, range(lanes)))
        elif vectors != 0:
            metadata = self._unrolling(loop) or self._metadata(*_FINISHED)
            with self.counting(loop, constant(0, INDEX), length, lanes, metadata) as done:
                base, multiple = (done, lanes) if vectors else (b.op("add nsw", start, done), 1)
                self._vector(loop, ramps.ramp(base, range(first, first + lanes), multiple))
        end = self._arithmetic("add", start, length)
        if vectors is None:
            self.plain_loop(loop, end, stop, self._metadata(*_FINISHED))
            return
        for size in patterns.vector_lengths(loop, rest, self.unit.processor):
            if size == 1:
                self.plain_loop(loop, end, stop)
            else:
                self._vector(loop, ramps.ramp(end, range(size)))
                end = self._arithmetic("add", end, constant(size, INDEX))

    def _vector(self, loop: s.For, position: Val) -> None:
        hint = loop.hint("vectorize")
        self.values[loop.id], self.lanes = position, position.lanes
        self._vector_loop_id, self._may_fuse = loop.id, hint is not None and not hint.amount
        self.block(loop.body)
        self.lanes, self.per_lane = 0, set()

    @contextmanager
    def _partial_totals(self, loop: s.For) -> Iterator[None]:
        """Around the outermost loop that only adds to a total, and combines the lanes after it."""
        b, found = self.b, {}
        for total, store, inner in () if self.lanes else patterns.totals(loop):
            lanes = patterns.lane_count(inner, self.unit.processor)
            is_private = total.buffer in self._own or not self._is_worker
            if total not in self._partials and lanes > 1 and is_private and self.is_in_range(store):
                start = b.spread(self.emit(identity(total.op, store.value.dtype)), lanes)
                self._partials[total] = lanes, b.stack_for(start.type)
                b.line(f"store {start}, ptr {self._partials[total][1]}")
                found[total] = self.module.buffers[total.buffer]
        yield
        for total, buffer in found.items():
            offset = self.offset(buffer, total.indices, is_write=True)
            self._combine(buffer, offset, total.op, self._partial(total, buffer), None)
            del self._partials[total]

    def _partial(self, total: patterns.Total, buffer: Buffer) -> Val:
        lanes, pointer = self._partials[total]
        kind = Val("", buffer.dtype, lanes).type
        return self.b.value(f"load {kind}, ptr {pointer}", buffer.dtype, lanes)

    def _combine(
        self, buffer: Buffer, offset: Val, op: str, terms: Val, active: Val | None
    ) -> None:
        b, pointer = self.b, self.pointers[buffer.id]
        total = operators.reduce_lanes(b, op, terms, active)
        old = memory.load(b, pointer, offset, buffer.dtype, None)
        memory.store(b, pointer, offset, operators.binary(b, op, old, total), None)

    def _updated(self, old: Val, store: s.Store, update: Accumulation) -> Val:
        match update.term:
            case e.Binary("mul", lhs, rhs) if update.op == "add" and isinstance(old.dtype, Float):
                if self._may_fuse and store in self.unit.reductions:
                    return self.b.intrinsic("fmuladd", self.emit(lhs), self.emit(rhs), old)
        return operators.binary(self.b, update.op, old, self.emit(update.term))

    def _store(self, store: s.Store) -> None:
        if not self.lanes:
            super()._store(store)
            return
        b, buffer, update = self.b, self.module.buffers[store.buffer], accumulation(store)
        offset = self.offset(buffer, store.indices, is_write=True)
        if update is None:
            self._write(store, offset, self.emit(store.value))
        elif offset.lanes:
            old = self.emit(e.Load(buffer.id, store.indices, buffer.dtype))
            self._write(store, offset, self._updated(old, store, update))
        elif self._partials.get(total := patterns.Total.of(store, update), (0,))[0] == self.lanes:
            new = self._updated(old := self._partial(total, buffer), store, update)
            new = new if self.active is None else b.select(self.active, new, old)
            b.line(f"store {new}, ptr {self._partials[total][1]}")
        else:
            terms = b.spread(self.emit(update.term), self.lanes)
            self._combine(buffer, offset, update.op, terms, self.active)

    def _write(self, store: s.Store, offset: Val, value: Val) -> None:
        b, pointer, active = self.b, self.pointers[store.buffer], self.active
        is_distinct = offset.offsets is not None and len(set(offset.offsets)) == offset.lanes
        if active and is_distinct and store.buffer in self._own and self.is_in_range(store):
            # Unlike a masked store, a blend lets the buffer live in registers.
            old = memory.load(b, pointer, offset, value.dtype, None)
            value, active = b.select(active, value, old), None
        if active is None and (self._vector_loop_id, store.buffer) in self.unit.streamed:
            streaming.store(b, pointer, offset, value)
            self._has_streamed = True
        else:
            memory.store(b, pointer, offset, value, active)

    def block(self, block: s.Block) -> None:
        at = 0
        while at < len(block):
            run = patterns.adjacent_stores(block[at:], self.module) if self.lanes else []
            if not self._interleave([(store, {}) for store in run]):
                run = []
                self.statement(block[at])
            at += len(run) or 1

    def _as_interleaved(self, loop: s.For) -> bool:
        steps = patterns.adjacent_iterations(loop, self.module)
        return self._interleave([(store, {loop.id: constant(k, INDEX)}) for k, store in steps])

    def _interleave(self, stores: Sequence[tuple[s.Store, dict[int, Val]]]) -> bool:
        """Stores to neighbouring elements become one, if the lanes lie just that far apart."""
        if (count := len(stores)) < 2 or self.active or stores[0][0].buffer in self.per_lane:
            return False
        (first, bindings), b, lanes = stores[0], self.b, self.lanes
        self.values |= bindings
        offset = self.offset(self.module.buffers[first.buffer], first.indices, is_write=True)
        start = offset.offsets[0] if offset.offsets else 0
        if offset.offsets != tuple(range(start, start + count * lanes, count)):
            return False
        values = []
        for store, bindings in stores:
            self.values |= bindings
            values.append(b.spread(self.emit(store.value), lanes))
        woven = b.shuffle(values, [k * lanes + lane for lane in range(lanes) for k in range(count)])
        whole = ramps.ramp(Val(offset.ref, INDEX), range(start, start + count * lanes))
        self._write(first, whole, woven)
        return True

    def _as_dot_products(self, loop: s.For) -> bool:
        """Takes two steps of a sum of 16-bit products at once, as most vector units can."""
        product = patterns.narrow_product(loop, self.unit.ranges)
        if product is None:
            return False
        (store, factors), b = product, self.b
        buffer = self.module.buffers[store.buffer]
        if not (offset := self.offset(buffer, store.indices, is_write=True)).lanes:
            return False
        start, stop = self.emit(loop.start), self.emit(loop.stop)
        with self.counting(loop, start, stop, 2, self._unrolling(loop)) as k:
            left, right = (self._in_pairs(factor, loop, k) for factor in factors)
            pairs = operators.pairwise_products(b, self.unit.processor, left, right)
            old = self.emit(e.Load(buffer.id, store.indices, buffer.dtype))
            self._write(store, offset, b.op("add", old, pairs.retyped(buffer.dtype)))
        return True

    def _in_pairs(self, factor: e.Expr, loop: s.For, step: Val) -> Val:
        """For each lane in turn, a factor at this step and at the next."""
        b, lanes = self.b, self.lanes
        self.values[loop.id] = step
        is_shared = isinstance(factor, e.Load) and factor.buffer not in self.per_lane
        if (
            is_shared
            and isinstance(factor, e.Load)
            and patterns.moves_by_one(factor, loop, self.module)
        ):
            offset = self.offset(self.module.buffers[factor.buffer], factor.indices, is_write=False)
            needs_mask = self.active is not None and not self.is_in_range(factor)
            if not offset.lanes or (offset.offsets is not None and not needs_mask):
                both = [each + k for each in offset.offsets or (0,) for k in (0, 1)]
                places = ramps.ramp(Val(offset.ref, INDEX), both)
                pairs = memory.load(b, self.pointers[factor.buffer], places, factor.dtype, None)
                pairs = b.resize(pairs, INT16)
                return pairs if offset.lanes else operators.repeated_pair(b, pairs, lanes)
        values = [b.spread(b.resize(self.emit(factor), INT16), lanes)]
        self.values[loop.id] = b.op("add", step, 1)
        values.append(b.spread(b.resize(self.emit(factor), INT16), lanes))
        return b.shuffle(values, [k * lanes + lane for lane in range(lanes) for k in (0, 1)])

    def _if(self, stmt: s.If) -> None:
        b, test = self.b, self.emit(stmt.condition)
        if self.lanes and test.known is not None:
            self.block(stmt.then if test.known else stmt.otherwise)
            return
        if test.lanes and not stmt.otherwise and is_pure(stmt.condition):
            # What is the same in all lanes is a branch, and leaves a simpler mask.
            parts = conjuncts(stmt.condition)
            if same := [part for part in parts if not self.emit(part).lanes]:
                rest = s.If(make.all_of(part for part in parts if part not in same), stmt.then)
                self._if(s.If(make.all_of(same), (rest,)))
                return
        if not test.lanes:
            b.branch(test, lambda: self.block(stmt.then), lambda: self.block(stmt.otherwise))
            return

        def by_lane() -> None:
            for lanes, body in ((test, stmt.then), (b.op("xor", test, 1), stmt.otherwise)):
                if body:
                    with self.only(lanes) as active, b.when(b.across("or", active)):
                        self.block(body)

        # The guard of a remainder nearly always holds in every lane, and masked stores are slow.
        is_innermost = not any(
            isinstance(each, s.If) and each.otherwise for each in walk(stmt.then)
        )
        declared = buffers_declared(stmt.then)
        is_shared = bool(buffers_written(stmt.then) - self._own - declared)
        if self.active is None and is_innermost and is_shared and is_pure(stmt.condition):
            b.branch(b.across("and", test), lambda: self.block(stmt.then), by_lane)
        else:
            by_lane()
