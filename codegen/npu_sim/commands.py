"""Emits one command as a function of its own, which counts the elements that it moves.

Live tiles never overlap, so the function may promise that to LLVM, and equal commands share one.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from hcl.codegen.llvm.builder import Val
from hcl.codegen.llvm.emitter import Emitter
from hcl.codegen.llvm.parts import Part
from hcl.codegen.llvm.unit import Unit
from hcl.codegen.npu_sim.state import Count, Variable
from hcl.ir.buffer import Buffer, Space
from hcl.ir.expr import Expr
from hcl.ir.stmt import Stage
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
    emitter, body = Emitter(unit), command.body
    emitter.compose(traffic := _Traffic(emitter, request_bytes, with_range))
    b, own = emitter.b, buffers_declared(body)
    buffers, variables = sorted(buffers_used(body)), sorted(free_variables(body))
    emitter.pointers = {buffer: f"%p{at}" for at, buffer in enumerate(buffers)}
    emitter.values = {n: replace(values[n], ref=f"%x{at}") for at, n in enumerate(variables)}
    if any(unit.module.buffers[buffer].space == Space.DRAM for buffer in buffers):
        for event, first in _FIRST_VALUES.items():
            traffic.result(event).set(first)
    emitter.statement(command)
    emitter.finish()
    for at, result in enumerate(traffic.results.values()):
        Variable(b, b.word("%results", at)).set(result.get())
    pointers = (f"ptr {'' if n in own else 'noalias '}{emitter.pointers[n]}" for n in buffers)
    given = ["ptr %state", "ptr noalias %results", *pointers]
    given += [str(emitter.values[variable]) for variable in variables]
    text = b.define(f"internal void @command({', '.join(given)}) noinline #0")
    return Function(text, list(traffic.results), buffers, variables)


class _Traffic(Part):
    """Counts a command's reads and writes, and its requests to DRAM."""

    def __init__(self, emitter: Emitter, request_bytes: int, with_range: bool) -> None:
        self._em, self._b = emitter, emitter.b
        self._request_bytes, self._with_range = request_bytes, with_range
        self.results: dict[Event, Variable] = {}

    def result(self, event: Event) -> Variable:
        if event not in self.results:
            self.results[event] = Variable(self._b, self._b.stack(8))
        return self.results[event]

    def declare(self, buffer: Buffer) -> bool:
        """The caller has already placed it in the scratchpad."""
        return True

    def offset(self, buffer: Buffer, indices: Sequence[Expr], is_write: bool) -> Val:
        offset = self._em.row_major_offset(buffer, indices)
        self.result(("write" if is_write else "read", buffer.id)).add(1)
        if buffer.space == Space.DRAM:
            self._request(Count(self._b, offset), cell_bytes(buffer.dtype))
        return offset

    def _request(self, offset: Count, size: int) -> None:
        """Elements that follow each other within one aligned block share a request."""
        block, last = offset * size // self._request_bytes, self.result("last request")
        self.result(REQUESTS).add(block.flag("ne", last.get()) * ceiling(size, self._request_bytes))
        last.set(block)
        if self._with_range:
            self.result(LOWEST).set(offset.min(self.result(LOWEST).get()))
            self.result(HIGHEST).set(offset.max(self.result(HIGHEST).get()))
