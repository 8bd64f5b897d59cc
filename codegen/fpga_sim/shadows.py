"""Follows values that were never written, and stops the run where one would decide anything.

Each element of a buffer that may hold such a value has a shadow: 0 if the value is sound, FRESH
if nothing has been stored there, or else the number of the read that first took an unwritten one.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from hcl.codegen.fpga_sim.banks import BankEmitter, stored_elements
from hcl.codegen.fpga_sim.fifos import Word
from hcl.codegen.llvm import memory
from hcl.codegen.llvm.builder import Val, constant
from hcl.codegen.llvm.counter import Cell
from hcl.codegen.llvm.expressions import EXIT
from hcl.codegen.llvm.unit import Unit
from hcl.ir import expr as e
from hcl.ir import stmt as s
from hcl.ir.buffer import Buffer
from hcl.ir.types import INDEX, INT32
from hcl.ir.walk import may_divide_by_zero
from hcl.passes.analysis.unwritten import find_suspects, origins
from hcl.passes.fpga.timing.design import Design
from hcl.support.source import Location

_FRESH = -1
_USES = {
    s.If: "a condition",
    s.While: "a condition",
    s.For: "the bounds of a loop",
    s.Print: "a print",
    s.Assert: "an assertion",
}


@dataclass(frozen=True, slots=True)
class Place:
    """A read of `subject`, or a use that `subject` describes."""

    subject: str
    loc: Location | None


class ShadowEmitter(BankEmitter):
    """Tallies "unwritten read", "unwritten use", "unwritten output" and "unwritten element"."""

    def __init__(self, unit: Unit, design: Design) -> None:
        super().__init__(unit, design, moves_data=True)
        self._suspects = find_suspects(design.module)
        self.places: list[Place] = []
        self._shadows: dict[int, str] = {}
        self._let_shadows: dict[int, Cell] = {}
        # Gathers the shadows of what is being evaluated, for a statement that passes them on.
        self._gathered: Cell | None = None
        # Else, what the value being evaluated is used for.
        self._use = "a value"
        self._loc: Location | None = None
        self._last_offset = constant(0, INDEX)

    def _number(self, subject: str, loc: Location | None) -> int:
        self.places.append(Place(subject, loc or self._loc))
        return len(self.places)

    def _is_suspect(self, *values: e.Expr) -> bool:
        carriers = self._suspects.carriers
        return bool(carriers) and not carriers.isdisjoint(origins(*values))

    def give_shadow(self, buffer: Buffer) -> None:
        if buffer.id not in self._suspects.carriers:
            return
        b, count = self.b, stored_elements(buffer)
        self._shadows[buffer.id] = pointer = self.allocate(replace(buffer, dtype=INT32), count)
        if (is_fresh := buffer.id in self._suspects.sources) or buffer in self.module.params:
            fill = f"i8 {_FRESH if is_fresh else 0}, i64 {4 * count}"
            b.line(f"call void @llvm.memset.p0.i64(ptr {pointer}, {fill}, i1 false)")

    def _shadow(self, buffer: Buffer, offset: Val, loc: Location | None) -> Val:
        b = self.b
        if buffer.id not in self._shadows:
            return constant(0, INDEX)
        shadow = b.resize(memory.load(b, self._shadows[buffer.id], offset, INT32, None), INDEX)
        if buffer.id not in self._suspects.sources:
            return shadow
        name = self.module.buffers[buffer.root].name
        return b.select(b.compare("eq", shadow, _FRESH), self._number(name, loc), shadow)

    def _set_shadow(self, buffer: int, offset: Val, shadow: Val) -> None:
        if buffer in self._shadows:
            memory.store(self.b, self._shadows[buffer], offset, self.b.resize(shadow, INT32), None)

    def _meet(self, shadow: Val, element: Val | None = None) -> None:
        """A value with this shadow takes part in what is being evaluated."""
        if self._gathered is not None:
            self._gathered.raise_to(shadow)
            return
        with self.b.when(self.b.compare("ne", shadow, 0)):
            self.tally("unwritten read").set(shadow)
            self.tally("unwritten use").set(self._number(self._use, None))
            self.tally("unwritten element").set(-1 if element is None else element)
            self.b.jump(EXIT)

    @contextmanager
    def _evaluating(self, use: str, gathered: Cell | None = None) -> Iterator[None]:
        outer = self._use, self._gathered
        self._use, self._gathered = use, gathered
        yield
        self._use, self._gathered = outer

    @contextmanager
    def _gathering(self) -> Iterator[Cell]:
        (gathered := self.cell()).set(0)
        with self._evaluating("", gathered):
            yield gathered

    def index(self, index: e.Expr) -> Val:
        with self._evaluating("an index"):
            return self.emit(index)

    def offset(self, buffer: Buffer, indices: Sequence[e.Expr], *, is_write: bool) -> Val:
        self._last_offset = super().offset(buffer, indices, is_write=is_write)
        return self._last_offset

    def emit(self, expr: e.Expr) -> Val:
        if not self._suspects.carriers:
            return super().emit(expr)
        match expr:
            case e.Logical("and", lhs, rhs):
                return self.emit(e.Select(lhs, rhs, e.FALSE))
            case e.Logical(_, lhs, rhs):
                return self.emit(e.Select(lhs, e.TRUE, rhs))
            case e.Select(condition, if_true, if_false) if self._is_suspect(expr):
                with self._evaluating("a condition"):
                    test = self.emit(condition)
                return self.b.choose(test, lambda: self.emit(if_true), lambda: self.emit(if_false))
            case e.Checked():
                with self._evaluating("an index"):
                    return super().emit(expr)
            case e.Binary(op, lhs, rhs) if may_divide_by_zero(expr) and self._is_suspect(rhs):
                with self._evaluating("a divisor"):
                    # An id that neither the module nor `_as_variables` uses.
                    self.values[name := -(1 << 20) - len(self.values)] = self.emit(rhs)
                return super().emit(e.Binary(op, lhs, e.Var(name, rhs.dtype), loc=expr.loc))
        value = super().emit(expr)
        if isinstance(expr, e.Load) and expr.buffer in self._shadows:
            self._meet(self._shadow(self.module.buffers[expr.buffer], self._last_offset, expr.loc))
        elif isinstance(expr, e.Var) and expr.id in self._let_shadows:
            self._meet(self._let_shadows[expr.id].get())
        return value

    def statement(self, stmt: s.Stmt) -> None:
        self._loc = stmt.loc or self._loc
        if isinstance(stmt, s.Store) and stmt.buffer in self._shadows:
            offset = self.offset(self.module.buffers[stmt.buffer], stmt.indices, is_write=True)
            with self._gathering() as shadow:
                memory.store(
                    self.b, self.pointers[stmt.buffer], offset, self.emit(stmt.value), None
                )
            self._set_shadow(stmt.buffer, offset, shadow.get())
        elif isinstance(stmt, s.Let) and self._is_suspect(stmt.value):
            with self._gathering() as self._let_shadows[stmt.id]:
                super().statement(stmt)
        elif isinstance(stmt, (s.Push, s.Pop)) and stmt.fifo not in self.channels:
            self._local_move(stmt)
        else:
            with self._evaluating(_USES.get(type(stmt), "a value")):
                super().statement(stmt)
        if isinstance(stmt, s.Alloc) and stmt.buffer.id not in self.channels:
            self.give_shadow(stmt.buffer)

    def _local_move(self, stmt: s.Push | s.Pop) -> None:
        b, fifo = self.b, self.module.buffers[stmt.fifo]
        if isinstance(stmt, s.Push):
            with self._gathering() as shadow:
                value = self.emit(stmt.value)
            memory.store(b, self.pointers[fifo.id], slot := self.advance(stmt), value, None)
            self._set_shadow(fifo.id, slot, shadow.get())
            return
        target, slot = self.module.buffers[stmt.buffer], self.advance(stmt)
        self.copy_element(fifo, target, slot, self.offset(target, stmt.indices, is_write=True))

    def push_element(self, push: s.Push, slot: Callable[[Word], str]) -> None:
        with self._gathering() as shadow:
            super().push_element(push, slot)
        if push.fifo in self._suspects.carriers:
            Cell(self.b, slot(Word.SHADOW)).set(shadow.get())

    def pop_element(self, pop: s.Pop, slot: Callable[[Word], str]) -> Val:
        offset = super().pop_element(pop, slot)
        if pop.buffer in self._shadows:
            self._set_shadow(pop.buffer, offset, Cell(self.b, slot(Word.SHADOW)).get())
        return offset

    def copy_element(self, source: Buffer, target: Buffer, read: Val, write: Val) -> None:
        super().copy_element(source, target, read, write)
        self._set_shadow(target.id, write, self._shadow(source, read, None))

    def check_output(self, param: Buffer) -> None:
        if param.id in self._shadows:
            self._loc = param.loc
            self.tally("unwritten output").set(param.id)
            with self.each_element(param) as indices, self._evaluating(param.name):
                shadow = self._shadow(param, self.locate(param, indices), None)
                self._meet(shadow, self.flat_offset(param, indices))
