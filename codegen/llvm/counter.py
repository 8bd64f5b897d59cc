"""A 64-bit variable of the generated code, such as a count of events or a clock."""

from __future__ import annotations

from dataclasses import dataclass

from hcl.codegen.llvm.builder import Builder, Val, constant
from hcl.ir.types import INDEX


@dataclass(frozen=True, slots=True)
class Counter:
    """It lies in memory. If that is the stack, LLVM keeps it in a register where it can."""

    b: Builder
    pointer: str

    def get(self) -> Val:
        return self.b.value(f"load i64, ptr {self.pointer}", INDEX)

    def set(self, value: Val | int) -> None:
        word = constant(value, INDEX) if isinstance(value, int) else value
        self.b.line(f"store {word}, ptr {self.pointer}")

    def add(self, amount: Val | int) -> None:
        self.set(self.b.op("add", self.get(), amount))

    def raise_to(self, value: Val) -> Val:
        self.set(result := self.b.intrinsic("smax", self.get(), value))
        return result
