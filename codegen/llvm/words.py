"""64-bit integers of the generated code, such as counts and clocks, with Python's operators."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

from hcl.codegen.llvm.builder import Builder, Val, constant
from hcl.ir.types import INDEX


def _operator(
    emit: Callable[[Builder, str, Val, Val | int], Val], name: str
) -> Callable[[Word, Val | int], Word]:
    return lambda left, right: Word.of(left.b, emit(left.b, name, left, right))


@dataclass(frozen=True, slots=True)
class Word(Val):
    """Each operator emits an instruction. A comparison gives one bit, for `Builder.when`."""

    b: Builder = field(kw_only=True, compare=False)

    @staticmethod
    def of(b: Builder, value: Val | int) -> Word:
        value = constant(value, INDEX) if isinstance(value, int) else value
        return Word(value.ref, value.dtype, b=b)

    __add__ = _operator(Builder.op, "add")
    __sub__ = _operator(Builder.op, "sub")
    __mul__ = _operator(Builder.op, "mul")
    # The dividend must not be negative.
    __floordiv__ = _operator(Builder.op, "udiv")
    __and__ = _operator(Builder.op, "and")
    __or__ = _operator(Builder.op, "or")
    __lt__ = _operator(Builder.compare, "lt")
    __le__ = _operator(Builder.compare, "le")
    __gt__ = _operator(Builder.compare, "gt")
    __ge__ = _operator(Builder.compare, "ge")
    equals = _operator(Builder.compare, "eq")
    differs_from = _operator(Builder.compare, "ne")
    min = _operator(Builder.intrinsic, "smin")
    max = _operator(Builder.intrinsic, "smax")

    def __invert__(self) -> Word:
        return Word.of(self.b, self.b.op("xor", self, -1))

    def widened(self) -> Word:
        """The result of a comparison, as the number 1 or 0."""
        return Word.of(self.b, self.b.resize(self, INDEX))


@dataclass(frozen=True, slots=True)
class Variable:
    """A word in memory. If that is the stack, LLVM keeps it in a register where it can."""

    b: Builder
    pointer: str

    @staticmethod
    def local(b: Builder, first_value: Val | int | None = None) -> Variable:
        """Without a first value, it is 0 when the function starts."""
        variable = Variable(b, b.stack(8))
        if first_value is not None:
            variable.set(first_value)
        return variable

    def __str__(self) -> str:
        """Its address, as an argument."""
        return f"ptr {self.pointer}"

    def at(self, offset: Val | int) -> Variable:
        """The word that lies `offset` words after this one."""
        index = offset if isinstance(offset, int) else offset.ref
        return Variable(self.b, self.b.word(self.pointer, index))

    def target(self) -> Variable:
        """The word whose address this one holds."""
        return Variable(self.b, self.b.assign(f"load ptr, ptr {self.pointer}"))

    def point_to(self, pointer: str) -> None:
        self.b.line(f"store ptr {pointer}, {self}")

    def get(self) -> Word:
        return Word(self.b.assign(f"load i64, ptr {self.pointer}"), INDEX, b=self.b)

    def get_atomic(self, order: str = "seq_cst") -> Word:
        return Word(self.b.assign(f"load atomic i64, {self} {order}, align 8"), INDEX, b=self.b)

    def set(self, value: Val | int) -> None:
        word = constant(value, INDEX) if isinstance(value, int) else value
        self.b.line(f"store {word}, ptr {self.pointer}")

    def add(self, amount: Val | int) -> None:
        self.set(self.get() + amount)

    def raise_to(self, value: Val) -> Word:
        self.set(result := self.get().max(value))
        return result


def state(b: Builder, slot: int) -> Variable:
    """One of the `Slot`s."""
    return Variable(b, "%state").at(slot)
