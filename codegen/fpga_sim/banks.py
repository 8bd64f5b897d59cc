"""Lays partitioned buffers out bank by bank, and counts every access."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from hcl.codegen.fpga_sim.fifos import FifoEmitter
from hcl.codegen.llvm import memory
from hcl.codegen.llvm.builder import Val, constant
from hcl.ir import make
from hcl.ir import stmt as s
from hcl.ir.buffer import Buffer, Kind, Space
from hcl.ir.expr import Expr, Var
from hcl.ir.types import INDEX
from hcl.passes.analysis.banking import bank_and_offset

# A buffer with more banks than this has one counter for them all.
MOST_COUNTED_BANKS = 64


def stored_elements(buffer: Buffer) -> int:
    return buffer.banks * math.prod(buffer.bank_shape)


class BankEmitter(FifoEmitter):
    """Tallies each buffer's "read" and "write", and its whole "host read" and "host write"."""

    def declare(self, buffer: Buffer) -> None:
        owner = self.design.storage[buffer.id].owner or buffer.id
        if len(tenants := self.design.tenants(owner)) == 1 or owner not in self.pointers:
            self.pointers[owner] = self.allocate(buffer, max(map(stored_elements, tenants)))
        self.pointers[buffer.id] = self.pointers[owner]

    def offset(self, buffer: Buffer, indices: Sequence[Expr], *, is_write: bool) -> Val:
        values = [self.index(index) for index in indices]
        return self.locate(buffer, values, "write" if is_write else "read")

    def index(self, index: Expr) -> Val:
        return self.emit(index)

    def locate(self, buffer: Buffer, indices: Sequence[Val], event: str | None = None) -> Val:
        bank, within = bank_and_offset(buffer, self._as_variables(indices))
        number = self.emit(bank)
        # The report leaves out the compiler's own scalars.
        event = None if (buffer.kind, buffer.space) == (Kind.TEMPORARY, Space.REGISTER) else event
        if event is not None and 1 < buffer.banks <= MOST_COUNTED_BANKS:
            self.tally(event, buffer.id, width=buffer.banks, at=number).add(1)
        elif event is not None:
            self.tally(event, buffer.id).add(1)
        start = self.b.op("mul", number, math.prod(buffer.bank_shape))
        return self.b.op("add", start, self.emit(within))

    def _as_variables(self, values: Sequence[Val]) -> list[Expr]:
        """Lets an address formula use each index twice without counting its loads twice."""
        self.values |= {-1 - at: value for at, value in enumerate(values)}
        return [Var(-1 - at) for at in range(len(values))]

    @contextmanager
    def each_element(self, buffer: Buffer) -> Iterator[list[Val]]:
        with ExitStack() as loops:
            spans = ((constant(0, INDEX), constant(extent, INDEX)) for extent in buffer.shape)
            yield [loops.enter_context(self.b.counting(*span)) for span in spans]

    def flat_offset(self, buffer: Buffer, indices: Sequence[Val]) -> Val:
        return self.emit(make.row_major(self._as_variables(indices), buffer.shape))

    def move_banks(self, buffer: Buffer, flat: str, *, inward: bool) -> None:
        """Between a flat array and the banks. It is the test bench's work, and not counted."""
        with self.each_element(buffer) as indices:
            ends = [
                (flat, self.flat_offset(buffer, indices)),
                (self.pointers[buffer.id], self.locate(buffer, indices)),
            ]
            source, target = ends if inward else reversed(ends)
            memory.store(self.b, *target, memory.load(self.b, *source, buffer.dtype, None), None)

    def transfer(self, source: Buffer, target: Buffer) -> None:
        if source.space == Space.HOST:
            self.tally("host write", target.id).add(1)
        if target.space == Space.HOST:
            self.tally("host read", source.id).add(1)
        with self.each_element(source) as indices:
            offsets = self.locate(source, indices, "read"), self.locate(target, indices, "write")
            self.copy_element(source, target, *offsets)

    def copy_element(self, source: Buffer, target: Buffer, read: Val, write: Val) -> None:
        value = memory.load(self.b, self.pointers[source.id], read, source.dtype, None)
        memory.store(self.b, self.pointers[target.id], write, value, None)

    def advance(self, stmt: s.Push | s.Pop) -> Val:
        """Of a FIFO that lies within one task."""
        self.tally("read" if isinstance(stmt, s.Pop) else "write", stmt.fifo).add(1)
        pushed, popped = (self.tally(end, stmt.fifo).get() for end in ("write", "read"))
        self.tally("peak", stmt.fifo).raise_to(self.b.op("sub", pushed, popped))
        return super().advance(stmt)
