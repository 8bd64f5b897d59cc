"""The CPU emitter, with partitioned buffers laid out bank by bank, and with counters."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field

from hcl.codegen.cpu import memory
from hcl.codegen.cpu.abi import Program, Slot
from hcl.codegen.cpu.builder import Val, constant
from hcl.codegen.cpu.emitter import Emitter, Unit
from hcl.ir import make
from hcl.ir import stmt as s
from hcl.ir.buffer import Buffer
from hcl.ir.expr import Expr, Var
from hcl.ir.module import Module
from hcl.ir.types import INDEX
from hcl.ir.walk import buffers_written
from hcl.passes.analysis.banking import bank_and_offset
from hcl.passes.analysis.ranges import Ranges

# A buffer with more banks than this has one counter for them all.
MOST_COUNTED_BANKS = 64


@dataclass
class Counters:
    """Where each count lies in the array that a run fills, by event and id."""

    positions: dict[tuple[str, int], slice] = field(default_factory=dict)
    size: int = 0


def emit_counting_program(module: Module) -> tuple[Program, Counters]:
    """The events are "read" and "write" for a buffer, and "entry" and "iteration" for a loop."""
    emitter = _CountingEmitter(Unit(module, Ranges(module.body)))
    return emitter.emit_module(), emitter.counters


class _CountingEmitter(Emitter):
    def __init__(self, unit: Unit) -> None:
        super().__init__(unit)
        self.counters = Counters()
        # Counts stay on the stack, where LLVM keeps them in registers, until the run ends.
        self._tallies: dict[tuple[str, int], str] = {}

    def emit_body(self) -> None:
        # The caller's arrays are flat. Moving them in and out of banks is the test bench's work.
        flat = {
            n: pointer for n, pointer in self.pointers.items() if self.module.buffers[n].banking
        }
        for buffer in (self.module.buffers[n] for n in flat):
            self.declare(buffer)
            self._copy(buffer, (flat[buffer.id], None), (self.pointers[buffer.id], buffer))
        super().emit_body()
        for buffer in (
            self.module.buffers[n] for n in flat.keys() & buffers_written(self.module.body)
        ):
            self._copy(buffer, (self.pointers[buffer.id], buffer), (flat[buffer.id], None))
        b = self.b
        b.declarations.add("declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)")
        results = b.assign(f"load ptr, ptr {b.word('%state', Slot.COUNTERS)}")
        for key, place in self.counters.positions.items():
            ends = f"ptr {b.word(results, place.start)}, ptr {self._tallies[key]}"
            size = 8 * (place.stop - place.start)
            b.line(f"call void @llvm.memcpy.p0.p0.i64({ends}, i64 {size}, i1 false)")

    def _count(self, event: str, node: int, bank: Val | None = None) -> None:
        b, counters, key = self.b, self.counters, (event, node)
        width = 1 if bank is None else self.module.buffers[node].banks
        if key not in self._tallies:
            self._tallies[key] = b.stack(8 * width)
            counters.positions[key] = slice(counters.size, counters.size + width)
            counters.size += width
        tally = b.word(self._tallies[key], 0 if bank is None else bank.ref)
        total = b.op("add", b.value(f"load i64, ptr {tally}", INDEX), 1)
        b.line(f"store {total}, ptr {tally}")

    def declare(self, buffer: Buffer) -> None:
        self.pointers[buffer.id] = self.allocate(
            buffer, buffer.banks * math.prod(buffer.bank_shape)
        )

    def offset(self, buffer: Buffer, indices: Sequence[Expr], *, is_write: bool) -> Val:
        return self._locate(
            buffer, [self.emit(index) for index in indices], "write" if is_write else "read"
        )

    def _locate(self, buffer: Buffer, indices: Sequence[Val], event: str | None) -> Val:
        bank, within = bank_and_offset(buffer, self._as_variables(indices))
        number = self.emit(bank)
        if event is not None:
            self._count(
                event, buffer.id, bank=number if 1 < buffer.banks <= MOST_COUNTED_BANKS else None
            )
        start = self.b.op("mul", number, math.prod(buffer.bank_shape))
        return self.b.op("add", start, self.emit(within))

    def _as_variables(self, values: Sequence[Val]) -> list[Expr]:
        """Lets an address formula use each index twice without counting its loads twice."""
        self.values |= {-1 - at: value for at, value in enumerate(values)}
        return [Var(-1 - at) for at in range(len(values))]

    def _copy(
        self,
        like: Buffer,
        source: tuple[str, Buffer | None],
        target: tuple[str, Buffer | None],
        *,
        counted: bool = False,
    ) -> None:
        """Copy element by element. Each end is a pointer and, unless it is flat, its buffer."""
        b = self.b
        with ExitStack() as loops:
            spans = ((constant(0, INDEX), constant(extent, INDEX)) for extent in like.shape)
            indices = [loops.enter_context(b.counting(*span)) for span in spans]
            read, write = (
                self.emit(make.row_major(self._as_variables(indices), like.shape))
                if buffer is None
                else self._locate(buffer, indices, event if counted else None)
                for (_, buffer), event in ((source, "read"), (target, "write"))
            )
            memory.store(
                b, target[0], write, memory.load(b, source[0], read, like.dtype, None), None
            )

    def transfer(self, source: Buffer, target: Buffer) -> None:
        ends = ((self.pointers[buffer.id], buffer) for buffer in (source, target))
        self._copy(source, *ends, counted=True)

    def advance(self, stmt: s.Push | s.Pop) -> Val:
        self._count("read" if isinstance(stmt, s.Pop) else "write", stmt.fifo)
        return super().advance(stmt)

    def statement(self, stmt: s.Stmt) -> None:
        if isinstance(stmt, (s.For, s.While)):
            self._count("entry", stmt.id)
        super().statement(stmt)

    def for_loop(self, loop: s.For) -> None:
        """Threads and vectors are the CPU's; the simulated device runs the loop as it stands."""
        self.plain_loop(loop, self.emit(loop.start), self.emit(loop.stop))

    def iteration(self, loop: s.For | s.While) -> None:
        self._count("iteration", loop.id)
        super().iteration(loop)
