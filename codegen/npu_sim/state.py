"""The 64-bit words in which a run keeps its clocks and counts, and arithmetic on them."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass

from hcl.codegen.llvm.builder import Builder, Val, constant
from hcl.ir.types import INDEX


@dataclass(frozen=True, slots=True)
class Count:
    """A value of the running program, with Python's operators. Dividends are never negative."""

    b: Builder
    value: Val

    @staticmethod
    def of(b: Builder, number: int) -> Count:
        return Count(b, constant(number, INDEX))

    def _apply(self, instruction: str, other: Count | int) -> Count:
        return Count(self.b, self.b.op(instruction, self.value, _operand(other)))

    def __add__(self, other: Count | int) -> Count:
        return self._apply("add", other)

    def __sub__(self, other: Count | int) -> Count:
        return self._apply("sub", other)

    def __mul__(self, other: Count | int) -> Count:
        return self._apply("mul", other)

    def __floordiv__(self, other: int) -> Count:
        return self._apply("udiv", other)

    def max(self, other: Count | int) -> Count:
        return Count(self.b, self.b.intrinsic("smax", self.value, _operand(other)))

    def min(self, other: Count | int) -> Count:
        return Count(self.b, self.b.intrinsic("smin", self.value, _operand(other)))

    def test(self, op: str, other: Count | int) -> Val:
        return self.b.compare(op, self.value, _operand(other))

    def flag(self, op: str, other: Count | int) -> Count:
        """1 where a comparison holds, and 0 elsewhere."""
        return Count(self.b, self.b.resize(self.test(op, other), INDEX))


def _operand(number: Count | int) -> Val | int:
    return number if isinstance(number, int) else number.value


@dataclass(frozen=True, slots=True)
class Variable:
    b: Builder
    pointer: str

    def get(self) -> Count:
        return Count(self.b, self.b.value(f"load i64, ptr {self.pointer}", INDEX))

    def set(self, count: Count | int) -> None:
        value = constant(count, INDEX) if isinstance(count, int) else count.value
        self.b.line(f"store {value}, ptr {self.pointer}")

    def add(self, amount: Count | int) -> None:
        self.set(self.get() + amount)


class Words:
    """Gives each key a place in one array, which the caller zeroes and reads afterwards."""

    def __init__(self, b: Builder, base: str) -> None:
        self._b, self._base = b, base
        self.positions: dict[Hashable, int] = {}
        self.size = 0

    def array(self, key: Hashable, length: int) -> str:
        if key not in self.positions:
            self.positions[key] = self.size
            self.size += length
        return self._b.word(self._base, self.positions[key])

    def __getitem__(self, key: Hashable) -> Variable:
        return Variable(self._b, self.array(key, 1))
