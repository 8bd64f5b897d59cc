"""Emits one command as a function of its own, which counts the elements that it moves.

Live tiles never overlap, so the function may promise that to LLVM, and equal commands share one.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from hcl.codegen.cpu.emitter import Emitter
from hcl.codegen.llvm.builder import Val
from hcl.codegen.llvm.expressions import EXIT
from hcl.codegen.llvm.unit import Unit
from hcl.codegen.npu_sim.state import Cell, Count
from hcl.ir.buffer import Buffer, Space
from hcl.ir.expr import Expr
from hcl.ir.stmt import For, Stage
from hcl.ir.storage import cell_bytes
from hcl.ir.types import INDEX
from hcl.ir.walk import buffers_declared, buffers_used, free_variables
from hcl.passes.npu.costs import ceiling

# What a DMA reports besides its counts: the requests to DRAM, and the range of its offsets.
REQUESTS, LOWEST, HIGHEST = "requests", "lowest", "highest"
_FIRST_VALUES = {REQUESTS: 0, "last request": -1, LOWEST: INDEX.highest, HIGHEST: -1}

Event: TypeAlias = tuple[str, int] | str


@dataclass(frozen=True, slots=True)
class Function:
    # It takes the state, an array for `results`, and then the buffers and variables.
    text: str
    results: list[Event]
    buffers: list[int]
    variables: list[int]


def emit_command(
    unit: Unit, command: Stage, values: dict[int, Val], request_bytes: int, *, with_range: bool
) -> Function:
    """The text names the function `@command`."""
    return _CommandEmitter(unit, request_bytes, with_range).function(command, values)


class _CommandEmitter(Emitter):
    def __init__(self, unit: Unit, request_bytes: int, with_range: bool) -> None:
        super().__init__(unit)
        self._request_bytes, self._with_range = request_bytes, with_range
        self._cells: dict[Event, Cell] = {}

    def function(self, command: Stage, outside: dict[int, Val]) -> Function:
        b, body = self.b, command.body
        own = buffers_declared(body)
        buffers = sorted(buffers_used(body))
        variables = sorted(free_variables(body))
        self.pointers = {buffer: f"%p{at}" for at, buffer in enumerate(buffers)}
        self.values = {n: replace(outside[n], ref=f"%x{at}") for at, n in enumerate(variables)}
        if any(self.module.buffers[buffer].space == Space.DRAM for buffer in buffers):
            for event, first in _FIRST_VALUES.items():
                self._cell(event).set(first)
        self.statement(command)
        b.fall_into(EXIT)
        for at, cell in enumerate(self._cells.values()):
            Cell(b, b.word("%results", at)).set(cell.get())
        pointers = (f"ptr {'' if n in own else 'noalias '}{self.pointers[n]}" for n in buffers)
        given = ["ptr %state", "ptr noalias %results", *pointers]
        given += [str(self.values[variable]) for variable in variables]
        text = b.define(f"internal void @command({', '.join(given)}) noinline #0")
        return Function(text, list(self._cells), buffers, variables)

    def _cell(self, event: Event) -> Cell:
        if event not in self._cells:
            self._cells[event] = Cell(self.b, self.b.stack(8))
        return self._cells[event]

    def declare(self, buffer: Buffer) -> None:
        """The caller has found its place in the scratchpad."""

    def for_loop(self, loop: For) -> None:
        self.plain_loop(loop, self.emit(loop.start), self.emit(loop.stop))

    def offset(self, buffer: Buffer, indices: Sequence[Expr], *, is_write: bool) -> Val:
        offset = super().offset(buffer, indices, is_write=is_write)
        self._cell(("write" if is_write else "read", buffer.id)).add(1)
        if buffer.space == Space.DRAM:
            self._request(Count(self.b, offset), cell_bytes(buffer.dtype))
        return offset

    def _request(self, offset: Count, size: int) -> None:
        """Elements that follow each other within one aligned block share a request."""
        block, last = offset * size // self._request_bytes, self._cell("last request")
        self._cell(REQUESTS).add(block.flag("ne", last.get()) * ceiling(size, self._request_bytes))
        last.set(block)
        if self._with_range:
            self._cell(LOWEST).set(offset.min(self._cell(LOWEST).get()))
            self._cell(HIGHEST).set(offset.max(self._cell(HIGHEST).get()))
