"""Emits expressions. Inside a vectorized loop, what varies with the lane becomes a vector."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from hcl.codegen.cpu import conversions, memory, operators
from hcl.codegen.cpu.abi import Program, Slot
from hcl.codegen.cpu.builder import Builder, Val, constant
from hcl.ir import expr as e
from hcl.ir import make
from hcl.ir.buffer import Buffer
from hcl.ir.module import Module
from hcl.ir.types import INDEX, integer
from hcl.ir.walk import is_pure, may_divide_by_zero

EXIT = "exit"


class ExpressionEmitter:
    def __init__(self, module: Module, program: Program, declarations: set[str]) -> None:
        self.module, self.program = module, program
        self.b = Builder(declarations)
        self.values: dict[int, Val] = {}
        self.pointers: dict[int, str] = {}
        self.lanes = 0
        # The lanes that are switched on, if not all. Code is only reached while one is.
        self.active: Val | None = None
        # Buffers declared in the vectorized loop, which hold each element once for each lane.
        self.per_lane: set[int] = set()

    def offset(self, buffer: Buffer, indices: Sequence[e.Expr], *, is_write: bool) -> Val:
        offset = self.emit(make.row_major(indices, buffer.shape))
        if buffer.id in self.per_lane:
            first = self._arithmetic("mul", offset, constant(self.lanes, INDEX), self.lanes)
            return self._arithmetic("add", first, Val("0", INDEX, self.lanes, 1), None)
        return offset

    def emit(self, expr: e.Expr) -> Val:
        b = self.b
        match expr:
            case e.Const(value, dtype):
                return constant(value, dtype)
            case e.Var():
                return self.values[expr.id]
            case e.Load():
                offset = self.offset(self.module.buffers[expr.buffer], expr.indices, is_write=False)
                return memory.load(b, self.pointers[expr.buffer], offset, expr.dtype, self.active)
            case e.Binary():
                return self._binary(expr).retyped(expr.dtype)
            case e.Cast(operand, dtype):
                source = self.emit(operand)
                return conversions.cast(b, b.spread(source, source.lanes), dtype)
            case e.Bitcast(operand, dtype):
                return b.convert("bitcast", self.emit(operand), dtype)
            case e.Unary(operand, op):
                return operators.unary(b, op, self.emit(operand))
            case e.Compare(op, lhs, rhs):
                return b.compare(op, self.emit(lhs), self.emit(rhs))
            case e.Logical(op, lhs, rhs):
                return self._select(lhs, *((rhs, e.FALSE) if op == "and" else (e.TRUE, rhs)))
            case e.Select(condition, if_true, if_false):
                return self._select(condition, if_true, if_false)
            case e.Checked(operand, extent):
                index = self.emit(operand)
                self.fail_if(
                    b.compare("ge", index.retyped(integer(False, 64)), extent), expr, index
                )
                return index
        raise TypeError(f"not an expression: {expr!r}")

    def _binary(self, expr: e.Binary) -> Val:
        left, right = self.emit(expr.lhs), self.emit(expr.rhs)
        if may_divide_by_zero(expr):
            self.fail_if(self.b.compare("eq", right, 0), expr)
        if expr.op == "mul" and isinstance(expr.lhs, e.Const) and expr.dtype == INDEX:
            return self._arithmetic("mul", right, left, int(expr.lhs.value))
        known = expr.rhs.value if isinstance(expr.rhs, e.Const) else None
        return self._arithmetic(expr.op, left, right, known if isinstance(known, int) else None)

    def _arithmetic(self, op: str, left: Val, right: Val, known: int | None) -> Val:
        ramp = operators.ramp_arithmetic(self.b, op, left, right, known)
        return ramp or operators.binary(self.b, op, left, right, known)

    def _select(self, condition: e.Expr, if_true: e.Expr, if_false: e.Expr) -> Val:
        b, test = self.b, self.emit(condition)
        if is_pure(if_true, if_false):
            return b.select(test, self.emit(if_true), self.emit(if_false))
        if not test.lanes:
            return b.choose(test, lambda: self.emit(if_true), lambda: self.emit(if_false))

        def arm(value: e.Expr, lanes: Val) -> Val:
            if is_pure(value):
                return self.emit(value)
            with self.only(lanes) as is_reached:
                idle = make.zero(value.dtype)
                return b.choose(is_reached, lambda: self.emit(value), lambda: self.emit(idle))

        return b.select(test, arm(if_true, test), arm(if_false, b.op("xor", test, 1)))

    @contextmanager
    def only(self, lanes: Val) -> Iterator[Val]:
        """Switch off all but `lanes`. Yields whether any is left, for the caller to test."""
        outer = self.active
        self.active = lanes if outer is None else self.b.op("and", outer, lanes)
        yield self.b.across("or", self.active)
        self.active = outer

    def site(self, node: e.Node) -> int:
        self.program.sites.append(node)
        return len(self.program.sites)

    def fail_if(self, failed: Val, node: e.Node, index: Val | None = None) -> None:
        b = self.b
        if failed.lanes and self.active is not None:
            failed = b.op("and", failed, self.active)
        with b.when(b.across("or", failed)):
            if index is not None and index.lanes:
                unsigned = b.select(failed, index, 0).retyped(integer(False, 64))
                index = b.across("umax", unsigned)
            self.stop(self.site(node), index)

    def stop(self, site: int, index: Val | None = None) -> None:
        """End the run. Among threads, the first to get here names the fault."""
        b = self.b
        slot = b.word("%state", Slot.FAULT_SITE)
        outcome = b.assign(f"cmpxchg ptr {slot}, i64 0, i64 {site} monotonic monotonic")
        if index is not None:
            with b.when(b.value(f"extractvalue {{ i64, i1 }} {outcome}, 1", e.TRUE.dtype)):
                b.line(f"store {index}, ptr {b.word('%state', Slot.FAULT_VALUE)}")
        b.jump(EXIT)
