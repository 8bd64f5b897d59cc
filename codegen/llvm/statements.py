"""Emits statements as plain, sequential code."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext

from hcl.codegen.llvm import memory, polling
from hcl.codegen.llvm.abi import Region, Slot, whole_lines
from hcl.codegen.llvm.builder import Val, constant
from hcl.codegen.llvm.expressions import EXIT, ExpressionEmitter
from hcl.codegen.llvm.unit import Unit
from hcl.ir import expr as e
from hcl.ir import stmt as s
from hcl.ir.buffer import Buffer, Fifo
from hcl.ir.storage import cell_bytes
from hcl.ir.types import BOOL, INDEX, INT32, Float
from hcl.ir.walk import blocks, expressions, subexpressions

_LARGEST_ON_STACK = 4096
_STACK_BUDGET = 64 * 1024
# LLVM's time grows faster than the code does, so longer loops are unrolled only this far.
_MOST_UNROLLED, _LARGEST_UNROLLED = 256, 1 << 14


class StatementEmitter(ExpressionEmitter):
    """Emits one function. Region n of the program is the argument `%r<n>` in every function."""

    def __init__(self, unit: Unit, *, is_worker: bool = False) -> None:
        super().__init__(unit)
        self._is_worker = is_worker
        self._stack_left = _STACK_BUDGET
        # Two words for each FIFO: how many elements were pushed, and how many popped.
        self._cursors: dict[int, str] = {}
        self._exits: dict[int, str] = {}

    def _region(self, region: Region) -> str:
        self.program.regions.append(region)
        return f"%r{len(self.program.regions) - 1}"

    def allocate(self, buffer: Buffer, elements: int) -> str:
        size = elements * cell_bytes(buffer.dtype)
        if size <= min(_LARGEST_ON_STACK, self._stack_left):
            self._stack_left -= size
            return self.b.stack(size)
        return self._region(Region(buffer, whole_lines(size), per_thread=self._is_worker))

    def block(self, block: s.Block) -> None:
        for stmt in block:
            self.statement(stmt)

    def statement(self, stmt: s.Stmt) -> None:
        b = self.b
        match stmt:
            case s.Store():
                self._store(stmt)
            case s.Let():
                self.values[stmt.id] = self._value_of_let(stmt.value)
            case s.Alloc(buffer) if buffer.data is None:
                self.declare(buffer)
                if isinstance(buffer, Fifo):
                    self._cursors[buffer.id] = b.stack(16)
                    b.line(f"store i128 0, ptr {self._cursors[buffer.id]}, align 8")
            case s.Push():
                value = self.emit(stmt.value)
                memory.store(b, self.pointers[stmt.fifo], self.advance(stmt), value, None)
            case s.Pop():
                target = self.module.buffers[stmt.buffer]
                value = memory.load(
                    b, self.pointers[stmt.fifo], self.advance(stmt), target.dtype, None
                )
                offset = self.offset(target, stmt.indices, is_write=True)
                memory.store(b, self.pointers[target.id], offset, value, None)
            case s.If():
                self._if(stmt)
            case s.For() | s.While() | s.Stage():
                after = self._exits[stmt.id] = b.fresh("b")
                if isinstance(stmt, s.For):
                    self.for_loop(stmt)
                elif isinstance(stmt, s.While):
                    self._while(stmt)
                else:
                    self.block(stmt.body)
                b.fall_into(after)
                if stmt.id in self.unit.polls.after:
                    self.poll()
            case s.OnDevice():
                self.block(stmt.body)
            case s.Break():
                b.jump(self._exits[stmt.target])
            case s.Transfer():
                self.transfer(self.module.buffers[stmt.source], self.module.buffers[stmt.target])
            case s.Print():
                site = self.site(stmt)
                with b.when(b.compare("ne", self._output(site, stmt.values), 0)):
                    self.stop(site)
            case s.Assert():
                with b.when(b.op("xor", self.emit(stmt.condition), 1)):
                    with b.when(self.claim_fault(site := self.site(stmt))):
                        self._output(site, stmt.values)
                    self.stop(site)

    def _value_of_let(self, expr: e.Expr) -> Val:
        """A freeze stops LLVM's range propagation, which is exponential in a chain of choices."""
        value = self.emit(expr)
        if (
            isinstance(expr.dtype, Float)
            or expr.dtype in (INDEX, BOOL)
            or value.offsets is not None
        ):
            return value
        is_choice = any(isinstance(node, e.Select) for node in subexpressions(expr))
        return self.b.value(f"freeze {value}", value.dtype, value.lanes) if is_choice else value

    def declare(self, buffer: Buffer) -> None:
        """Memory is set aside once, so a buffer declared in a loop accumulates none."""
        self.pointers[buffer.id] = self.allocate(buffer, buffer.size)

    def advance(self, stmt: s.Push | s.Pop) -> Val:
        """Step one end of a FIFO. Returns the offset of the element that it passed."""
        b, is_pop = self.b, isinstance(stmt, s.Pop)
        ends = [b.word(self._cursors[stmt.fifo], end) for end in range(2)]
        pushed, popped = (b.value(f"load i64, ptr {end}", INDEX) for end in ends)
        position = popped if is_pop else pushed
        limit = pushed if is_pop else self.module.buffers[stmt.fifo].size
        self.fail_if(b.compare("ge", position, limit), stmt)
        b.line(f"store {b.op('add', position, 1)}, ptr {ends[is_pop]}")
        return position

    def transfer(self, source: Buffer, target: Buffer) -> None:
        self.b.declarations.add("declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)")
        ends = f"ptr {self.pointers[target.id]}, ptr {self.pointers[source.id]}"
        size = source.size * cell_bytes(source.dtype)
        self.b.line(f"call void @llvm.memcpy.p0.p0.i64({ends}, i64 {size}, i1 false)")

    def _store(self, store: s.Store) -> None:
        offset = self.offset(self.module.buffers[store.buffer], store.indices, is_write=True)
        memory.store(self.b, self.pointers[store.buffer], offset, self.emit(store.value), None)

    def _output(self, site: int, values: Sequence[e.Expr]) -> Val:
        """Hand Python a record: the site, then each value in a cell that starts on a word."""
        b = self.b
        words = [1, *(-(-cell_bytes(value.dtype) // 8) for value in values)]
        cells = b.stack(8 * sum(words))
        b.line(f"store i64 {site}, ptr {cells}")
        for at, value in enumerate(values, 1):
            memory.store(
                b, b.word(cells, sum(words[:at])), constant(0, INDEX), self.emit(value), None
            )
        callback = b.assign(f"load ptr, ptr {b.word('%state', Slot.OUTPUT)}")
        return b.value(f"call i32 {callback}(ptr {cells})", INT32)

    def _if(self, stmt: s.If) -> None:
        test = self.emit(stmt.condition)
        self.b.branch(test, lambda: self.block(stmt.then), lambda: self.block(stmt.otherwise))

    def _while(self, loop: s.While) -> None:
        b, strip = self.b, self.unit.polls.strips.get(loop.id)
        b.fall_into(head := b.fresh("b"))
        # A count leaves LLVM free to unroll or vectorize the loop, which a poll in it would not.
        with b.counting(constant(0, INDEX), constant(strip, INDEX)) if strip else nullcontext():
            with b.when(b.op("xor", self.emit(loop.condition), 1)):
                b.jump(self._exits[loop.id])
            self.iteration(loop)
        if strip or loop.id in self.unit.polls.each_iteration:
            self.poll()
        b.jump(head)

    def poll(self) -> None:
        b = self.b
        self.program.polls += 1
        b.declarations.add(polling.ATTEND)
        wanted = b.value(f"load volatile i64, ptr {b.word('%state', Slot.ATTENTION)}", INDEX)
        with b.when(b.compare("ne", wanted, 0)):
            with b.when(b.value("call i1 @hcl_attend(ptr %state)", BOOL)):
                b.jump(EXIT)

    @contextmanager
    def counting(
        self, loop: s.For, start: Val, stop: Val, step: int = 1, metadata: str = ""
    ) -> Iterator[Val]:
        """The builder's loop, with the polls that `loop` is due."""
        b, polls = self.b, self.unit.polls
        if loop.id not in polls.strips:
            with b.counting(start, stop, step, metadata) as counter:
                yield counter
                if loop.id in polls.each_iteration:
                    self.poll()
            return
        b.line(f"store {start}, ptr {(reached := b.stack(8))}")
        with b.when(b.compare("lt", start, stop)):
            b.fall_into(head := b.fresh("b"))
            first = b.value(f"load i64, ptr {reached}", INDEX)
            length = b.intrinsic("umin", b.op("sub", stop, first), polls.strips[loop.id] * step)
            with b.counting(first, end := b.op("add", first, length), step, metadata) as counter:
                yield counter
            with b.when(b.compare("ne", end, stop)):
                b.line(f"store {end}, ptr {reached}")
                self.poll()
                b.jump(head)

    def iteration(self, loop: s.For | s.While) -> None:
        self.block(loop.body)

    def for_loop(self, loop: s.For) -> None:
        self.plain_loop(loop, self.emit(loop.start), self.emit(loop.stop), self._unrolling(loop))

    def plain_loop(self, loop: s.For, start: Val, stop: Val, metadata: str = "") -> None:
        if start.known is not None and stop.known == start.known + 1:
            self.values[loop.id] = start
            self.iteration(loop)
            return
        with self.counting(loop, start, stop, metadata=metadata) as counter:
            self.values[loop.id] = counter
            self.iteration(loop)

    def _unrolling(self, loop: s.For) -> str:
        if loop.hint("unroll") is None:
            return ""
        count = _unrolled(loop)[0]
        return self._metadata(f'"llvm.loop.unroll.count", i32 {count}')

    def _metadata(self, *properties: str) -> str:
        unit, listed = self.unit, ", ".join(f"!{{!{each}}}" for each in properties)
        if listed not in unit.loop_properties:
            number = unit.loop_properties[listed] = len(unit.loop_properties)
            unit.definitions.append(f"!{number} = distinct !{{!{number}, {listed}}}")
        return f", !llvm.loop !{unit.loop_properties[listed]}"


def _unrolled(stmt: s.Stmt) -> tuple[int, int]:
    """How many copies of its body a statement gets, and their size. Inner loops come first."""
    size = 1 + sum(1 for _ in subexpressions(*expressions(stmt)))
    size += sum(_unrolled(inner)[1] for block in blocks(stmt) for inner in block)
    if not isinstance(stmt, s.For):
        return 1, size
    copies = min(stmt.unroll_factor, _MOST_UNROLLED, _LARGEST_UNROLLED // size or 1)
    return copies, copies * size
