"""One function's buffers and FIFOs as memrefs."""

from __future__ import annotations

from hcl.codegen.mlir import directives
from hcl.codegen.mlir.expressions import Expressions, Memref
from hcl.codegen.mlir.symbols import Symbols
from hcl.codegen.mlir.syntax import memref_type
from hcl.ir.buffer import Buffer, Fifo
from hcl.ir.interp import faults
from hcl.ir.module import Module
from hcl.ir.stmt import Pop, Push
from hcl.ir.storage import cell_bytes
from hcl.ir.types import INDEX

_LARGEST_ON_STACK = 4096
_STACK_BUDGET = 64 * 1024


class Memories:
    def __init__(self, module: Module, symbols: Symbols, expressions: Expressions) -> None:
        self._module, self._symbols = module, symbols
        self._expressions, self._b = expressions, expressions.b
        # For each FIFO, how many elements were pushed, and how many popped.
        self._cursors: dict[int, Memref] = {}
        self._stack_left = _STACK_BUDGET
        self._on_heap: list[Memref] = []

    def declare(self, buffer: Buffer) -> list[Memref]:
        name = self._b.named(buffer.name)
        self._expressions.buffers[buffer.id] = Memref(name, memref_type(buffer.shape, buffer.dtype))
        if isinstance(buffer, Fifo):
            cursors = self._b.named(f"{buffer.name}.cursors")
            self._cursors[buffer.id] = Memref(cursors, memref_type((2,), INDEX))
        return self.memrefs(buffer)

    def memrefs(self, buffer: Buffer) -> list[Memref]:
        """The memrefs that a call passes for a buffer."""
        cursors = [self._cursors[buffer.id]] if isinstance(buffer, Fifo) else []
        return [self._expressions.buffers[buffer.id], *cursors]

    def allocate(self, buffer: Buffer) -> None:
        b, (memref, *cursors) = self._b, self.declare(buffer)
        size = buffer.size * cell_bytes(buffer.dtype)
        attributes = directives.attributes(directives.of_buffer(self._module, buffer))
        if buffer.data is not None:
            made = f"get_global {self._symbols.constant(buffer)} : {memref.type} {attributes}"
        elif size <= min(_LARGEST_ON_STACK, self._stack_left):
            self._stack_left -= size
            made = f"alloca() {attributes} : {memref.type}"
        else:
            self._on_heap.append(memref)
            made = f"alloc() {attributes} : {memref.type}"
        b.entry.append(f"{memref.name} = memref.{made}")
        for pair in cursors:
            b.entry.append(f"{pair.name} = memref.alloca() : {pair.type}")
            for end in range(2):
                b.line(f"affine.store {b.constant(0, INDEX)}, {pair.name}[{end}] : {pair.type}")

    def free_all(self) -> None:
        for memref in self._on_heap:
            self._b.line(f"memref.dealloc {memref.name} : {memref.type}")

    def advance(self, stmt: Push | Pop) -> str:
        """Advances one end of a FIFO, and returns the element to read or write."""
        b, buffer, is_pop = self._b, self._module.buffers[stmt.fifo], isinstance(stmt, Pop)
        fifo, cursors = self.memrefs(buffer)
        pushed, popped = (f"{cursors.name}[{end}] : {cursors.type}" for end in range(2))
        position = b.assign(f"affine.load {popped if is_pop else pushed}", INDEX)
        limit = b.assign(f"affine.load {pushed}", INDEX) if is_pop else buffer.size
        problem = faults.fifo_misused(stmt).message
        self._expressions.fail_if(b.compare("ge", position, limit), problem)
        b.line(f"affine.store {b.op('addi', position, 1)}, {popped if is_pop else pushed}")
        return f"{fifo.name}[{position}] : {fifo.type}"
