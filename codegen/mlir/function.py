"""IR statements as one MLIR function.

MLIR's loops cannot be left early. A break stores its target's id in the function's `leaving`
cell, and what lies between it and that target runs only while the cell holds 0.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import TypeAlias

from hcl.codegen.formatting import fixed_text
from hcl.codegen.mlir import directives
from hcl.codegen.mlir.builder import Value
from hcl.codegen.mlir.expressions import Expressions, Memref
from hcl.codegen.mlir.symbols import Symbols
from hcl.codegen.mlir.syntax import memref_type, string
from hcl.codegen.sharing import Alias
from hcl.ir import faults
from hcl.ir import stmt as s
from hcl.ir.buffer import Buffer
from hcl.ir.expr import FALSE, Const, Var
from hcl.ir.module import Module
from hcl.ir.storage import cell_bytes
from hcl.ir.types import INDEX, INT32, INT64
from hcl.ir.walk import escaping_breaks, free_variables, walk
from hcl.passes.analysis.interface import has_host_part, outer_buffers
from hcl.passes.analysis.ranges import Ranges

_LARGEST_ON_STACK = 4096
_STACK_BUDGET = 64 * 1024
# What `leaving` holds after an assertion that stops the whole program quietly.
_EVERYTHING = -1
_CELL, _CURSORS = "memref<i64>", "memref<2xindex>"

# Given a name and the text after it, defines a private function and returns its symbol.
Define: TypeAlias = Callable[[str, str], str]


class Function:
    def __init__(self, module: Module, ranges: Ranges, symbols: Symbols, define: Define) -> None:
        self._module, self._ranges, self._symbols, self._define = module, ranges, symbols, define
        self._expressions = Expressions(symbols, ranges)
        self._b = self._expressions.b
        self._leaving: str | None = None
        # For each FIFO, how many elements were pushed, and how many popped.
        self._cursors: dict[int, str] = {}
        self._stack_left = _STACK_BUDGET
        self._on_heap: list[Memref] = []
        # What the stage that is open says of its outermost loops.
        self._stage: Mapping[str, object] = {}

    def text(
        self,
        body: s.Block,
        buffers: Sequence[Buffer],
        attributes: Mapping[str, object],
        variables: Iterable[Var] = (),
        shares_leaving: bool = False,
    ) -> str:
        """All that follows the function's name."""
        b, parameters = self._b, []
        for buffer in buffers:
            memref = self._declare(buffer)
            parameters.append(f"{memref.name}: {memref.type}")
            if buffer.kind == "fifo":
                parameters.append(f"{self._cursors[buffer.id]}: {_CURSORS}")
        for var in variables:
            loop = self._module.loops.get(var.id)
            value = Value(b.named(loop.name if loop else "value"), var.dtype)
            self._bind(var.id, value, is_dimension=var.dtype == INDEX)
            parameters.append(f"{value}: {value.type}")
        if shares_leaving:
            self._leaving = b.named("leaving")
            parameters.append(f"{self._leaving}: {_CELL}")
        self._block(body)
        freed = (f"memref.dealloc {memref.name} : {memref.type}" for memref in self._on_heap)
        lines = (f"  {line}" for line in (*b.entry, *b.lines, *freed, "return"))
        head = f"({', '.join(parameters)}) attributes {directives.attributes(attributes)} {{"
        return "\n".join([head, *lines, "}"])

    def _declare(self, buffer: Buffer) -> Memref:
        memref = Memref(self._b.named(buffer.name), memref_type(buffer.shape, buffer.dtype))
        self._expressions.buffers[buffer.id] = memref
        if buffer.kind == "fifo":
            self._cursors[buffer.id] = self._b.named(f"{buffer.name}.cursors")
        return memref

    def _bind(self, var: int, value: Value, is_dimension: bool) -> None:
        self._expressions.values[var] = value
        if is_dimension:
            self._expressions.affine.dimensions[var] = value.name

    def _block(self, block: s.Block) -> None:
        with ExitStack() as guards:
            for stmt, following in zip(block, (*block[1:], None), strict=False):
                self._statement(stmt)
                if following is not None and _may_leave((stmt,)):
                    guards.enter_context(self._b.region(f"scf.if {self._is_leaving(0)}"))

    def _statement(self, stmt: s.Stmt) -> None:
        b, expressions = self._b, self._expressions
        match stmt:
            case s.Store(buffer, indices, value):
                dialect, element = expressions.element(buffer, indices)
                b.line(f"{dialect}.store {expressions.value(value)}, {element}")
            case s.Let(_, value):
                is_affine = value.dtype == INDEX and expressions.affine.form(value) is not None
                self._bind(stmt.id, expressions.value(value), is_affine)
            case Alias(local, home):
                expressions.buffers[local.id] = expressions.buffers[home]
            case s.Alloc(local):
                self._alloc(local)
            case s.Stage() if stmt.hint("outline") or stmt.hint("dataflow"):
                hints = directives.of_hints(stmt.hints)
                self._call(f"Stage_{stmt.name}", (replace(stmt, hints=()),), hints)
            case s.For() if stmt.hint("outline"):
                hints = {"outline": True}
                others = tuple(hint for hint in stmt.hints if hint.kind != "outline")
                self._call(f"Loop_{stmt.name}", (replace(stmt, hints=others),), hints)
            case s.For() | s.While() | s.Stage():
                self._breakable(stmt)
            case s.If():
                self._if(stmt)
            case s.Break(target):
                self._leave(target)
            case s.OnDevice(body) if has_host_part(self._module):
                self._call(f"{self._module.name}_kernel", body, {"kernel": True})
            case s.OnDevice(body):
                self._block(body)
            case s.Transfer(source, target):
                first, second = (expressions.buffers[end] for end in (source, target))
                b.line(f"memref.copy {first.name}, {second.name} : {first.type} to {second.type}")
            case s.Push(_, value):
                b.line(f"memref.store {expressions.value(value)}, {self._advance(stmt)}")
            case s.Pop(fifo, buffer, indices):
                popped = b.assign(
                    f"memref.load {self._advance(stmt)}", self._module.buffers[fifo].dtype
                )
                dialect, element = expressions.element(buffer, indices)
                b.line(f"{dialect}.store {popped}, {element}")
            case s.Print(_, (byte,)):
                b.call_library("putchar", INT32, b.resize(expressions.value(byte), INT32))
            case s.Print():
                expressions.write(fixed_text(stmt))
            case s.Assert() if stmt.raises:
                b.line(self._symbols.fail())
            case s.Assert():
                self._leave(_EVERYTHING)
            case _:
                raise TypeError(f"not a statement: {stmt!r}")

    def _alloc(self, buffer: Buffer) -> None:
        b, memref = self._b, self._declare(buffer)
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
        if cursors := self._cursors.get(buffer.id):
            b.entry.append(f"{cursors} = memref.alloca() : {_CURSORS}")
            for end in range(2):
                b.line(f"affine.store {b.constant(0, INDEX)}, {cursors}[{end}] : {_CURSORS}")

    def _advance(self, stmt: s.Push | s.Pop) -> str:
        """Steps one end of a FIFO, and returns the element that it passed."""
        b, fifo, is_pop = self._b, self._expressions.buffers[stmt.fifo], isinstance(stmt, s.Pop)
        pushed, popped = (f"{self._cursors[stmt.fifo]}[{end}] : {_CURSORS}" for end in range(2))
        position = b.assign(f"affine.load {popped if is_pop else pushed}", INDEX)
        size = self._module.buffers[stmt.fifo].size
        limit = b.assign(f"affine.load {pushed}", INDEX) if is_pop else size
        problem = faults.fifo_misused(stmt).message
        self._expressions.fail_if(b.compare("ge", position, limit), problem)
        b.line(f"affine.store {b.op('addi', position, 1)}, {popped if is_pop else pushed}")
        return f"{fifo.name}[{position}] : {fifo.type}"

    def _if(self, stmt: s.If) -> None:
        branch = self._expressions.branch(stmt.condition)
        first, second = (
            (stmt.otherwise, stmt.then) if branch.is_opposite else (stmt.then, stmt.otherwise)
        )
        with self._b.region(f"{branch.dialect}.if {branch.test}"):
            self._block(first)
        if second:
            with self._b.region("} else"):
                self._block(second)

    def _breakable(self, stmt: s.For | s.While | s.Stage) -> None:
        if isinstance(stmt, s.Stage):
            outer = self._stage
            self._stage = {**outer, **directives.of_hints(stmt.hints)}
            if stmt.name:
                self._stage = {"stage": stmt.name, **directives.of_hints(stmt.hints)}
                self._b.line(f"// Stage {string(stmt.name)}")
            self._block(stmt.body)
            self._stage = outer
        else:
            stage, self._stage = self._stage, {}
            if isinstance(stmt, s.For):
                self._for(stmt, directives.attributes({**stage, **directives.of_loop(stmt)}))
            else:
                self._while(stmt)
            self._stage = stage
        if any(each.target == stmt.id for each in escaping_breaks(stmt.body)):
            with self._b.region(f"scf.if {self._is_leaving(stmt.id)}"):
                self._leave(0)

    def _for(self, loop: s.For, attributes: str) -> None:
        b, expressions, affine = self._b, self._expressions, self._expressions.affine
        counter, one = Value(b.named(loop.name), INDEX), Const(1)
        lower, upper = affine.terms(loop.start, "max"), affine.terms(loop.stop, "min")
        is_affine = bool(lower and upper) and not _may_leave(loop.body)
        self._bind(loop.id, counter, is_affine)
        if lower and upper and is_affine:
            bounds = f"{affine.bound(lower, 'max')} to {affine.bound(upper, 'min')}"
            with b.region(f"affine.for {counter} = {bounds}", attributes):
                self._block(loop.body)
            return
        start, stop, step = map(expressions.value, (loop.start, loop.stop, one))
        if not _may_leave(loop.body):
            with b.region(f"scf.for {counter} = {start} to {stop} step {step}", attributes):
                self._block(loop.body)
            return
        coming = Value(b.fresh(), INDEX)
        with b.region(f"{b.fresh()} = scf.while ({coming} = {start}) : (index) -> index"):
            goes_on = b.op("andi", b.compare("lt", coming, stop), self._is_leaving(0))
            b.line(f"scf.condition({goes_on}) {coming} : index")
        with b.region("} do", f"attributes {attributes}"):
            b.line(f"^body({counter}: index):")
            self._block(loop.body)
            b.line(f"scf.yield {b.op('addi', counter, step)} : index")

    def _while(self, loop: s.While) -> None:
        b, expressions = self._b, self._expressions
        with b.region("scf.while : () -> ()"):
            if _may_leave(loop.body):
                # After a break, the condition might read what is out of range.
                goes_on = b.fresh()
                with b.region(f"{goes_on} = scf.if {self._is_leaving(0)} -> (i1)"):
                    b.line(f"scf.yield {expressions.value(loop.condition)} : i1")
                with b.region("} else"):
                    b.line(f"scf.yield {expressions.value(FALSE)} : i1")
            else:
                goes_on = expressions.value(loop.condition).name
            b.line(f"scf.condition({goes_on})")
        with b.region("} do"):
            self._block(loop.body)
            b.line("scf.yield")

    def _cell(self) -> str:
        if self._leaving is None:
            b = self._b
            self._leaving, zero = b.named("leaving"), b.constant(0, INT64)
            b.entry.append(f"{self._leaving} = memref.alloca() : {_CELL}")
            b.entry.append(f"affine.store {zero}, {self._leaving}[] : {_CELL}")
        return self._leaving

    def _leave(self, target: int) -> None:
        self._b.line(f"affine.store {self._b.constant(target, INT64)}, {self._cell()}[] : {_CELL}")

    def _is_leaving(self, target: int) -> Value:
        held = self._b.assign(f"affine.load {self._cell()}[] : {_CELL}", INT64)
        return self._b.compare("eq", held, target)

    def _call(self, name: str, body: s.Block, attributes: Mapping[str, object]) -> None:
        buffers, variables = outer_buffers(self._module, body), free_variables(body).values()
        arguments = []
        for buffer in buffers:
            memref = self._expressions.buffers[buffer.id]
            arguments.append((memref.name, memref.type))
            if buffer.kind == "fifo":
                arguments.append((self._cursors[buffer.id], _CURSORS))
        values = (self._expressions.values[var.id] for var in variables)
        arguments += [(value.name, value.type) for value in values]
        if _may_leave(body):
            arguments.append((self._cell(), _CELL))
        callee = Function(self._module, self._ranges, self._symbols, self._define)
        symbol = self._define(
            name, callee.text(body, buffers, attributes, variables, _may_leave(body))
        )
        names, types = (", ".join(each[at] for each in arguments) for at in range(2))
        self._b.line(f"func.call @{symbol}({names}) : ({types}) -> ()")


def _may_leave(block: s.Block) -> bool:
    stops = any(isinstance(stmt, s.Assert) and not stmt.raises for stmt in walk(block))
    return stops or bool(escaping_breaks(block))
