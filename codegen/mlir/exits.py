"""Implements early exits, which MLIR's loops do not have.

A break stores its target's id in a flag. The statements between the break and its target run only
while the flag is clear, and the target clears it.
"""

from __future__ import annotations

from hcl.codegen.mlir.builder import Builder, Value
from hcl.ir.dataflow import may_return
from hcl.ir.stmt import Block
from hcl.ir.types import INT64
from hcl.ir.walk import escaping_breaks

CELL = "memref<i64>"
_CLEAR = 0
# The target of an assertion that stops the whole program quietly.
EVERYTHING = -1


def may_leave(block: Block) -> bool:
    return may_return(block) or bool(escaping_breaks(block))


class Exits:
    def __init__(self, b: Builder) -> None:
        self._b = b
        self._cell: str | None = None

    def take_from_caller(self) -> str:
        """The name of the parameter that is the cell."""
        self._cell = self._b.named("leaving")
        return self._cell

    def cell(self) -> str:
        if self._cell is None:
            b = self._b
            self._cell, clear = b.named("leaving"), b.constant(_CLEAR, INT64)
            b.entry.append(f"{self._cell} = memref.alloca() : {CELL}")
            b.entry.append(f"affine.store {clear}, {self._cell}[] : {CELL}")
        return self._cell

    def leave(self, target: int) -> None:
        self._b.line(f"affine.store {self._b.constant(target, INT64)}, {self.cell()}[] : {CELL}")

    def is_clear(self) -> Value:
        return self._holds(_CLEAR)

    def arrive(self, target: int) -> None:
        with self._b.region(f"scf.if {self._holds(target)}"):
            self.leave(_CLEAR)

    def _holds(self, target: int) -> Value:
        held = self._b.assign(f"affine.load {self.cell()}[] : {CELL}", INT64)
        return self._b.compare("eq", held, target)
