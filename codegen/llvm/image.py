"""A program's machine code with all that running it needs, in a form that can be stored."""

from __future__ import annotations

import json
from dataclasses import dataclass

from hcl.codegen.llvm.abi import Program
from hcl.codegen.llvm.jit import machine_code, runnable_processor
from hcl.ir.module import Module
from hcl.ir.stmt import Assert, Print
from hcl.ir.walk import buffers_written


@dataclass(frozen=True)
class Memory:
    """A constant, or else scratch memory of `size` bytes."""

    name: str
    size: int
    per_thread: bool
    data: bytes


@dataclass(frozen=True)
class Image:
    code: bytes
    # For each parameter: its shape in memory, and whether it is written.
    shapes: tuple[tuple[int, ...], ...]
    written: tuple[bool, ...]
    memories: tuple[Memory, ...]
    uses_threads: bool
    prints: bool
    polls: bool

    @staticmethod
    def of(module: Module, program: Program, *, optimize: bool) -> Image:
        written = buffers_written(module.body)
        return Image(
            machine_code(program.text, runnable_processor(), optimize=optimize),
            tuple(param.shape for param in module.params),
            tuple(param.id in written for param in module.params),
            tuple(
                Memory(
                    r.buffer.name,
                    r.size or 0,
                    r.per_thread,
                    b"" if r.size else r.buffer.data or b"",
                )
                for r in program.regions[len(module.params) :]
            ),
            program.uses_threads,
            any(isinstance(site, (Print, Assert)) for site in program.sites),
            program.polls > 0,
        )

    def to_bytes(self) -> bytes:
        """A line of JSON, each constant, then the code. Only this very compiler reads it back."""
        memories = [(m.name, m.size, m.per_thread, len(m.data)) for m in self.memories]
        flags = self.uses_threads, self.prints, self.polls
        header = json.dumps([self.shapes, self.written, memories, *flags])
        return b"".join([header.encode(), b"\n", *(m.data for m in self.memories), self.code])

    @staticmethod
    def from_bytes(stored: bytes) -> Image:
        at = stored.index(b"\n") + 1
        shapes, written, listed, *flags = json.loads(stored[:at])
        memories = []
        for name, size, per_thread, length in listed:
            memories.append(Memory(name, size, per_thread, stored[at : at + length]))
            at += length
        shapes = tuple(map(tuple, shapes))
        return Image(stored[at:], shapes, tuple(written), tuple(memories), *flags)
