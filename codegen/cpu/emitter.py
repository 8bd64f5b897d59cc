"""Emits the LLVM IR of a lowered module: its statements, vector loops and parallel loops."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from hcl.codegen.cpu import memory, operators, threads
from hcl.codegen.cpu.abi import ENTRY, Program, Region, Slot, whole_lines
from hcl.codegen.cpu.builder import Builder, Val, constant
from hcl.codegen.cpu.expressions import EXIT, ExpressionEmitter
from hcl.ir import expr as e
from hcl.ir import stmt as s
from hcl.ir.buffer import Buffer
from hcl.ir.module import Module
from hcl.ir.storage import cell_bits, cell_bytes
from hcl.ir.types import INDEX, INT32
from hcl.ir.walk import (
    all_expressions,
    buffers_read,
    buffers_written,
    free_variables,
    is_pure,
    walk,
)
from hcl.passes.analysis.accumulation import accumulation
from hcl.passes.analysis.ranges import Ranges
from hcl.passes.analysis.work import estimate_work

_LARGEST_ON_STACK = 4096
_STACK_BUDGET = 64 * 1024
_MOST_LANES = 64
_VECTOR_BITS = 512
# No vector unit has wider lanes, and LLVM takes seconds to split them up.
_WIDEST_LANE = 128
# LLVM's time grows faster than the code does, so longer loops are unrolled only this far.
_MOST_UNROLLED = 256
# Starting a thread costs about as much as this many operations.
_LEAST_PARALLEL_WORK = 200_000


@dataclass
class Unit:
    """What the functions of one module share."""

    module: Module
    ranges: Ranges
    program: Program = field(default_factory=Program)
    declarations: set[str] = field(default_factory=set)
    definitions: list[str] = field(default_factory=list)


def emit_program(module: Module) -> Program:
    return Emitter(Unit(module, Ranges(module.body))).emit_module()


class Emitter(ExpressionEmitter):
    """Emits one function. Region n of the program is the argument `%r<n>` in every function."""

    def __init__(self, unit: Unit, *, is_worker: bool = False) -> None:
        super().__init__(unit.module, unit.program, unit.declarations)
        self.unit = unit
        self._is_worker = is_worker
        self._stack_left = _STACK_BUDGET
        # Two words for each FIFO: how many elements were pushed, and how many popped.
        self._cursors: dict[int, str] = {}
        self._exits: dict[int, str] = {}

    def emit_module(self) -> Program:
        constants = (buffer for buffer in self.module.buffers.values() if buffer.data is not None)
        for buffer in (*self.module.params, *constants):
            self.pointers[buffer.id] = self._region(Region(buffer))
        self.emit_body()
        regions = [f"%r{at}" for at in range(len(self.program.regions))]
        unit, entry = self.unit, Builder(self.unit.declarations)
        slots = (entry.word("%state", len(Slot) + at) for at in range(len(regions)))
        loaded = [f"ptr {entry.assign(f'load ptr, ptr {slot}')}" for slot in slots]
        entry.line(f"call void @kernel({', '.join(['ptr %state', *loaded])})")
        parameters = ", ".join(["ptr %state", *(f"ptr noalias {region}" for region in regions)])
        unit.definitions.append(self.b.define(f"internal void @kernel({parameters}) noinline #0"))
        unit.definitions.append(entry.define(f"void @{ENTRY}(ptr %state)"))
        attributes = f'attributes #0 = {{ nounwind "min-legal-vector-width"="{_VECTOR_BITS}" }}'
        runtime = [threads.RUNTIME] if self.program.uses_threads else []
        parts = [*sorted(unit.declarations), *runtime, *unit.definitions, attributes]
        self.program.text = "\n".join(parts) + "\n"
        return self.program

    def emit_body(self) -> None:
        self.block(self.module.body)
        self.b.fall_into(EXIT)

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
                self.values[stmt.id] = self.emit(stmt.value)
            case s.Alloc(buffer) if buffer.data is None:
                self.declare(buffer)
                if buffer.kind == "fifo":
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
                    self._output(site := self.site(stmt), stmt.values)
                    self.stop(site)

    def declare(self, buffer: Buffer) -> None:
        """Memory is set aside once, so a buffer declared in a loop accumulates none."""
        if self.lanes:
            self.per_lane.add(buffer.id)
        self.pointers[buffer.id] = self.allocate(buffer, buffer.size * max(self.lanes, 1))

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
        b, buffer = self.b, self.module.buffers[store.buffer]
        pointer, update = self.pointers[buffer.id], accumulation(store) if self.lanes else None
        offset = self.offset(buffer, store.indices, is_write=True)
        if update is None or offset.lanes:
            memory.store(b, pointer, offset, self.emit(store.value), self.active)
            return
        terms = b.spread(self.emit(update.term), self.lanes)
        total = operators.reduce_lanes(b, update.op, terms, self.active)
        old = memory.load(b, pointer, offset, buffer.dtype, None)
        memory.store(b, pointer, offset, operators.binary(b, update.op, old, total), None)

    def _output(self, site: int, values: Sequence[e.Expr]) -> Val:
        """Hand values to Python, each in a cell that starts on a word."""
        b = self.b
        words = [-(-cell_bytes(value.dtype) // 8) for value in values]
        cells = b.stack(8 * sum(words))
        for at, value in enumerate(values):
            memory.store(
                b, b.word(cells, sum(words[:at])), constant(0, INDEX), self.emit(value), None
            )
        callback = b.assign(f"load ptr, ptr {b.word('%state', Slot.OUTPUT)}")
        return b.value(f"call i32 {callback}(i64 {site}, ptr {cells})", INT32)

    def _if(self, stmt: s.If) -> None:
        b, test = self.b, self.emit(stmt.condition)
        if not test.lanes:
            b.branch(test, lambda: self.block(stmt.then), lambda: self.block(stmt.otherwise))
            return

        def by_lane() -> None:
            for lanes, body in ((test, stmt.then), (b.op("xor", test, 1), stmt.otherwise)):
                if body:
                    with self.only(lanes) as is_reached, b.when(is_reached):
                        self.block(body)

        # The guard of a remainder nearly always holds in every lane, and then needs no mask.
        is_innermost = not any(
            isinstance(each, s.If) and each.otherwise for each in walk(stmt.then)
        )
        if self.active is None and is_innermost and is_pure(stmt.condition):
            b.branch(self._in_all_lanes(stmt.condition), lambda: self.block(stmt.then), by_lane)
        else:
            by_lane()

    def _in_all_lanes(self, condition: e.Expr) -> Val:
        b = self.b
        match condition:
            case e.Logical("and", lhs, rhs):
                return b.op("and", self._in_all_lanes(lhs), self._in_all_lanes(rhs))
            case e.Compare("lt" | "le" | "gt" | "ge" as op, lhs, rhs):
                sides = self.emit(lhs), self.emit(rhs)
                if all(not side.lanes or side.stride is not None for side in sides):
                    first, last = (
                        b.compare(
                            op, *(b.lane(side, lane) if side.lanes else side for side in sides)
                        )
                        for lane in (0, self.lanes - 1)
                    )
                    return b.op("and", first, last)
        return b.across("and", self.emit(condition))

    def _while(self, loop: s.While) -> None:
        b = self.b
        b.fall_into(head := b.fresh("b"))
        with b.when(self.emit(loop.condition)):
            self.iteration(loop)
            b.jump(head)

    def iteration(self, loop: s.For | s.While) -> None:
        self.block(loop.body)

    def for_loop(self, loop: s.For) -> None:
        start, stop = self.emit(loop.start), self.emit(loop.stop)
        may_fork = loop.hint("parallel") and not self._is_worker and not self.lanes
        if may_fork and estimate_work((loop,), self.unit.ranges) >= _LEAST_PARALLEL_WORK:
            self._parallel(loop, start, stop)
        else:
            self._iterations(loop, start, stop)

    def _iterations(self, loop: s.For, start: Val, stop: Val) -> None:
        lanes = _lane_count(loop) if loop.hint("vectorize") else 0
        if lanes > 1:
            start = self._vector_iterations(loop, start, stop, lanes)
            if loop.extent is not None and loop.extent % lanes == 0 and not loop.hint("parallel"):
                return
        self.plain_loop(loop, start, stop, self._unrolling(loop))

    def plain_loop(self, loop: s.For, start: Val, stop: Val, metadata: str = "") -> None:
        with self.b.counting(start, stop, metadata=metadata) as counter:
            self.values[loop.id] = counter
            self.iteration(loop)

    def _unrolling(self, loop: s.For) -> str:
        if (hint := loop.hint("unroll")) is None:
            return ""
        number, count = (
            len(self.unit.definitions),
            min(hint.amount or loop.extent or 1, _MOST_UNROLLED),
        )
        self.unit.definitions.append(
            f'!{number} = distinct !{{!{number}, !{{!"llvm.loop.unroll.count", i32 {count}}}}}'
        )
        return f", !llvm.loop !{number}"

    def _vector_iterations(self, loop: s.For, start: Val, stop: Val, lanes: int) -> Val:
        """Run as many whole vectors as fit. Returns the first iteration that is left over."""
        b = self.b
        count = b.intrinsic("smax", b.op("sub", stop, start), 0)
        end = b.op("add", start, b.op("sub", count, b.op("urem", count, lanes)))
        with b.counting(
            start, end, lanes, self._unrolling(loop) if loop.extent != lanes else ""
        ) as first:
            self.values[loop.id] = Val(first.ref, INDEX, lanes, stride=1)
            self.lanes = lanes
            self.block(loop.body)
            self.lanes, self.per_lane = 0, set()
        return end

    def _parallel(self, loop: s.For, start: Val, stop: Val) -> None:
        """Move a loop into a function of a range of its iterations, and call that on threads."""
        b, unit, regions = self.b, self.unit, self.program.regions
        self.program.uses_threads = True
        worker = Emitter(unit, is_worker=True)
        # What the function is given: its name inside, its type, and its value here.
        given = [("%state", "ptr", "%state")]
        for buffer in sorted(
            (buffers_read(loop.body) | buffers_written(loop.body)) & self.pointers.keys()
        ):
            worker.pointers[buffer] = f"%b{buffer}.shared"
            given.append((worker.pointers[buffer], "ptr", self.pointers[buffer]))
        for var in sorted(free_variables(loop.body).keys() - {loop.id}):
            worker.values[var] = replace(self.values[var], ref=f"%x{var}")
            given.append((f"%x{var}", self.values[var].type, self.values[var].ref))
        first_private = len(regions)
        worker._iterations(loop, Val("%from", INDEX), Val("%to", INDEX))
        worker.b.fall_into(EXIT)
        private = {f"%r{at}": regions[at].size for at in range(first_private, len(regions))}
        given += [(name, "ptr", name) for name in private]
        unit.definitions += threads.fork(
            b, worker.b, len(unit.definitions), given, private, start, stop
        )
        site = b.value(f"load i64, ptr {b.word('%state', Slot.FAULT_SITE)}", INDEX)
        with b.when(b.compare("ne", site, 0)):
            b.jump(EXIT)


def _lane_count(loop: s.For) -> int:
    """A short loop is one vector. A long one fills a register with its narrowest elements."""
    if any(expr.dtype.bits > _WIDEST_LANE for expr in all_expressions(loop.body)):
        return 1
    if loop.extent is not None and loop.extent <= _MOST_LANES:
        return loop.extent
    stored = (stmt.value for stmt in walk(loop.body) if isinstance(stmt, s.Store))
    loaded = (expr for expr in all_expressions(loop.body) if isinstance(expr, e.Load))
    narrowest = min((cell_bits(expr.dtype.bits) for expr in (*stored, *loaded)), default=64)
    return max(_VECTOR_BITS // narrowest, 2)
