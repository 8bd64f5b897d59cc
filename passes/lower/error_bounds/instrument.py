"""Makes a program compute a bound on the error of each element beside the element itself."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from hcl.ir import expr as e
from hcl.ir import make
from hcl.ir import stmt as s
from hcl.ir.buffer import Buffer
from hcl.ir.module import Ids, Module
from hcl.ir.types import FLOAT64, Float
from hcl.ir.walk import (
    buffers_written,
    escaping_breaks,
    is_pure,
    may_fail,
    nest,
    path_to,
    subexpressions,
    targets,
    variables,
    walk,
)
from hcl.passes.analysis.accumulation import accumulation
from hcl.passes.analysis.float_order import is_rounded_accumulation, ordered_accumulators
from hcl.passes.lower.error_bounds import operators as op
from hcl.passes.lower.error_bounds.operators import ONE, UNKNOWN, ZERO


def with_error_bounds(module: Module, *, reorders: bool) -> tuple[Module, dict[int, list[int]]]:
    """Adds float64 parameters, which the caller fills with zeros.

    Also returns, for each written parameter, the new ones whose sum is its bound after a run.
    With `reorders`, float sums may be taken in any order and with fused multiply-adds. Two such
    sums of n terms differ by at most n * epsilon * (the sum of the terms' magnitudes).

        total += A[i]    ->    total += A[i]; steps += 1; magnitude += abs(A[i])
                               total.error = steps * epsilon * magnitude
    """
    builder = _Builder(module, reorders)
    body = builder.block(module.body)
    added = (each for param in module.params for each in builder.shadows(param.id))
    result = replace(module, params=(*module.params, *added), body=body, next_id=builder.ids.next)
    written = (param.id for param in module.params if param.id in builder.errors)
    return result, {n: [builder.errors[n].id, builder.flags[n].id] for n in written}


class _Builder:
    def __init__(self, module: Module, reorders: bool) -> None:
        self.ids, self._module, self._reorders = Ids(module.next_id), module, reorders
        self._ordered = ordered_accumulators(module)
        self._out: list[s.Stmt] = []
        self._lets: dict[int, tuple[e.Expr, e.Expr]] = {}
        written = [module.buffers[n] for n in sorted(buffers_written(module.body))]
        self.errors = {x.id: replace(x, id=self.ids.fresh(), dtype=FLOAT64) for x in written}
        # A flag is infinite once it is unknown which elements of its buffer were written.
        self.flags = {x.id: self._buffer((1,)) for x in written}
        # For each element that is summed into: its steps so far, the sum of their magnitudes, the
        # errors that came with the terms, and whether a term was not a whole number.
        steps = filter(is_rounded_accumulation, walk(module.body) if reorders else ())
        sums = {buffer for stmt in steps for buffer in targets(stmt)}
        self._sums = {x.id: self._buffer((*x.shape, 4)) for x in written if x.id in sums}

    def _buffer(self, shape: tuple[int, ...]) -> Buffer:
        return Buffer(self.ids.fresh(), "error", FLOAT64, shape)

    def shadows(self, buffer: int) -> list[Buffer]:
        return [each[buffer] for each in (self.errors, self.flags, self._sums) if buffer in each]

    def _let(self, value: e.Expr) -> e.Expr:
        if isinstance(value, (e.Const, e.Var)):
            return value
        self._out.append(let := s.Let(self.ids.fresh(), value))
        return let.var

    def block(self, block: Iterable[s.Stmt]) -> s.Block:
        outer, self._out = self._out, []
        for stmt in block:
            self._statement(stmt)
        inner, self._out = self._out, outer
        return tuple(inner)

    def _statement(self, stmt: s.Stmt) -> None:
        emit = self._out.append
        match stmt:
            case s.Let():
                value, error = self._visit(stmt.value)
                self._lets[stmt.id] = stmt.value, error
                emit(replace(stmt, value=value))
            case s.Store():
                self._store(stmt)
            case s.For():
                self._flag_writes(self._error(stmt.start, stmt.stop), stmt)
                emit(replace(stmt, body=self.block(stmt.body)))
            case s.While():
                leave = s.If(make.negate(stmt.condition), (s.Break(stmt.id),))
                emit(replace(stmt, condition=e.TRUE, body=self.block((leave, *stmt.body))))
            case s.If():
                self._branch(stmt)
            case s.Stage():
                emit(replace(stmt, body=self.block(stmt.body)))
            case s.Alloc(buffer):
                self._out += stmt, *map(s.Alloc, self.shadows(buffer.id))
                if buffer.id in self.flags:
                    emit(s.Store(self.flags[buffer.id].id, (e.Const(0),), ZERO))
            case s.Push(fifo, value):
                self._out += s.Push(self.errors[fifo].id, self._error(value)), stmt
            case s.Pop(fifo, buffer, indices):
                emit(s.Pop(self.errors[fifo].id, self.errors[buffer].id, indices))
                error = e.Load(self.errors[buffer].id, indices, FLOAT64)
                self._out += *self._write(buffer, indices, op.total(error, self._flag(fifo))), stmt
            case s.Transfer(source, target):
                copy = self._module.buffers[target]
                loops = [
                    s.For(self.ids.fresh(), "i", e.Const(0), e.Const(n), ()) for n in copy.shape
                ]
                at = tuple(loop.var for loop in loops)
                self._out += self.block(
                    nest(loops, (s.Store(target, at, e.Load(source, at, copy.dtype)),))
                )
            case _:
                emit(stmt)

    def _flag(self, buffer: int) -> e.Expr:
        return e.Load(self.flags[buffer].id, (e.Const(0),), FLOAT64)

    def _write(self, buffer: int, at: tuple[e.Expr, ...], error: e.Expr) -> list[s.Stmt]:
        """Sets an element's error, and ends any sum that it held."""
        stores: list[s.Stmt] = [s.Store(self.errors[buffer].id, at, error)]
        if buffer in self._sums:
            stores.append(s.Store(self._sums[buffer].id, (*at, e.Const(0)), ZERO))
        return stores

    def _when_inexact(self, error: e.Expr, body: Sequence[s.Stmt]) -> None:
        self._out += make.guarded(make.compare("ne", error, ZERO), tuple(body))

    def _flag_writes(self, error: e.Expr, *block: s.Stmt) -> None:
        """If `error` is not zero, another run may execute these statements differently."""
        if error != ZERO:
            left = [path_to(self._module.body, x.target)[-1] for x in escaping_breaks(block)]
            flags = (self.flags[n].id for n in sorted(buffers_written((*block, *left))))
            self._when_inexact(error, [s.Store(n, (e.Const(0),), UNKNOWN) for n in flags])

    def _branch(self, stmt: s.If) -> None:
        condition, error = self._visit(stmt.condition)
        arms = (*stmt.then, *stmt.otherwise)
        # For a store to a known element, only that element is in doubt.
        inside = {each.id for each in arms if isinstance(each, s.Let)}
        local = {each.buffer.id for each in arms if isinstance(each, s.Alloc)}
        known = [
            each
            for each in arms
            if isinstance(each, s.Store) and each.buffer not in local
            if is_pure(*each.indices) and not variables(*each.indices) & inside
        ]
        self._flag_writes(error, *(each for each in arms if each not in known))
        self._out.append(s.If(condition, self.block(stmt.then), self.block(stmt.otherwise)))
        for store in known:
            # The arm that was not taken may have an index that is out of range.
            ends = zip(store.indices, self._module.buffers[store.buffer].shape, strict=True)
            at = tuple(make.binary("min", make.binary("max", x, 0), n - 1) for x, n in ends)
            self._when_inexact(error, self._write(store.buffer, at, UNKNOWN))

    def _store(self, store: s.Store) -> None:
        self._flag_writes(self._error(*store.indices), store)
        update = accumulation(store) if store.buffer in self._sums else None
        if update is not None and update.op in ("add", "mul"):
            (self._add_term if update.op == "add" else self._multiply)(store, update.term)
            return
        value, error = self._visit(store.value)
        self._out += *self._write(store.buffer, store.indices, error), replace(store, value=value)

    def _multiply(self, store: s.Store, factor: e.Expr) -> None:
        """In another order, the factors above 1 may overflow, or magnify an underflow."""
        buffer, at, dtype = store.buffer, store.indices, store.value.dtype
        steps, field = (e.Load(self._sums[buffer].id, (*at, e.Const(k)), FLOAT64) for k in (0, 1))
        start = make.binary("max", op.size(e.Load(buffer, at, dtype)), ONE)
        growth = make.select(make.compare("eq", steps, ZERO), start, field)
        growth = self._let(op.times(growth, make.binary("max", op.size(factor), ONE)))
        value, error = self._visit(store.value)
        rounding = op.total(op.ulp(op.size(value), dtype), op.times(growth, op.ulp(ZERO, dtype)))
        error = op.total(error, op.if_finite(value, rounding), op.if_overflows(growth, dtype))
        self._out += s.Store(field.buffer, field.indices, growth), replace(store, value=value)
        self._out.append(s.Store(steps.buffer, steps.indices, ONE))
        self._out.append(s.Store(self.errors[buffer].id, at, error))

    def _add_term(self, store: s.Store, term: e.Expr) -> None:
        buffer, at, dtype = store.buffer, store.indices, store.value.dtype
        old = e.Load(buffer, at, dtype)
        (value, error), result = self._visit(term), self._let(store.value)
        fields = [e.Load(self._sums[buffer].id, (*at, e.Const(k)), FLOAT64) for k in range(4)]
        old_error = e.Load(self.errors[buffer].id, at, FLOAT64)
        starts = ZERO, op.if_finite(old, op.size(old)), old_error, _has_fraction(old)
        steps, magnitude, inherited, has_fraction = (
            self._let(make.select(make.compare("eq", fields[0], ZERO), start, field))
            for start, field in zip(starts, fields, strict=True)
        )
        steps = self._let(op.total(steps, ONE))
        # A product of finite factors that overflows may stay finite when it is fused.
        size, factors = op.size(value), self._factors(term) or [value]
        for factor in factors:
            size = op.if_finite(factor, size)
        magnitude = self._let(op.total(magnitude, size))
        if buffer in self._ordered or error == ZERO:
            inherited = self._let(op.total(inherited, error))
        else:
            # A reduction's terms count as independent. Adding their worst cases would multiply
            # the bound at each layer of a network, until no result could exceed it.
            squares = op.total(op.times(inherited, inherited), op.times(error, error))
            # The squares of tiny errors underflow.
            largest = make.binary("max", inherited, error)
            inherited = self._let(op.larger(self._let(e.Unary(squares, "sqrt")), largest))
        has_fraction = self._let(op.total(has_fraction, *map(_has_fraction, factors)))
        # Whole numbers add up exactly in any order, for as long as the significand holds them.
        is_exact = make.logical(
            "and",
            make.compare("eq", op.total(has_fraction, inherited), ZERO),
            make.compare("le", magnitude, op.real(2.0 ** (dtype.fracs + 1))),
        )
        rounding = op.times(op.total(steps, ONE), op.ulp(magnitude, dtype))
        doubt = op.if_overflows(op.total(magnitude, inherited), dtype)
        bound = op.total(doubt, op.if_finite(result, op.total(inherited, rounding)))
        bound = make.select(is_exact, ZERO, bound)
        for field, new in zip(fields, (steps, magnitude, inherited, has_fraction), strict=True):
            self._out.append(s.Store(field.buffer, field.indices, new))
        self._out += s.Store(old_error.buffer, at, bound), replace(store, value=result)

    def _factors(self, expr: e.Expr) -> Sequence[e.Expr]:
        """The operands of a product that a multiply-add could absorb, if this is one."""
        if isinstance(expr, e.Var) and expr.id in self._lets:
            return self._factors(self._lets[expr.id][0])
        return expr.operands if isinstance(expr, e.Binary) and expr.op == "mul" else ()

    def _error(self, *exprs: e.Expr) -> e.Expr:
        return self._let(op.total(*(self._visit(expr)[1] for expr in exprs)))

    def _visit(self, expr: e.Expr) -> tuple[e.Expr, e.Expr]:
        """Emits what computes an expression. Returns its value and its error."""
        if is_pure(expr) and not any(map(self._is_source, subexpressions(expr))):
            return expr, ZERO
        match expr:
            case e.Var():
                return expr, self._lets[expr.id][1]
            case e.Load(buffer, indices):
                error = op.if_nonzero(self._error(*indices), UNKNOWN)
                if buffer in self.errors:
                    own = e.Load(self.errors[buffer].id, indices, FLOAT64)
                    error = op.total(error, own, self._flag(buffer))
                return self._let(expr), self._let(error)
            case e.Logical("and", lhs, rhs):
                return self._select(e.Select(lhs, rhs, e.FALSE))
            case e.Logical(_, lhs, rhs):
                return self._select(e.Select(lhs, e.TRUE, rhs))
            case e.Select():
                return self._select(expr)
        values, errors = zip(*map(self._visit, expr.operands), strict=True)
        result = self._let(node := expr.with_operands(values))
        error = op.error_of(node, result, errors)
        if self._may_fuse(expr):
            rounding = op.ulp(op.total(*map(op.size, values)), expr.dtype)
            error = op.total(error, op.if_finite(result, op.times(op.real(2), rounding)))
        return result, self._let(error)

    def _may_fuse(self, expr: e.Expr) -> bool:
        """Lowering may update a buffer in place, which turns `a + b * c` into a step of a sum."""
        is_sum = isinstance(expr, e.Binary) and expr.op == "add" and isinstance(expr.dtype, Float)
        return is_sum and self._reorders and any(map(self._factors, expr.operands))

    def _is_source(self, expr: e.Expr) -> bool:
        if isinstance(expr, e.Var):
            return expr.id in self._lets and self._lets[expr.id][1] != ZERO
        return op.varies_by_target(expr) or self._may_fuse(expr)

    def _select(self, expr: e.Select) -> tuple[e.Expr, e.Expr]:
        condition, doubt = self._visit(expr.condition)
        arms = expr.if_true, expr.if_false
        tested = list(subexpressions(expr.condition))
        is_eager = not any(isinstance(each, (e.Select, e.Logical)) for each in tested)
        risky = (x for x in subexpressions(*arms) if isinstance(x, e.Load) or may_fail(x))
        if all(is_eager and each in tested for each in risky):
            # Both arms are safe to evaluate, as in a ReLU, so their distance bounds the error.
            (a, of_a), (b, of_b) = map(self._visit, arms)
            either = op.if_nonzero(doubt, op.total(op.distance(a, b), of_a, of_b))
            error = op.total(
                ZERO if of_a == of_b == ZERO else make.select(condition, of_a, of_b), either
            )
            return self._let(make.select(condition, a, b)), self._let(error)
        cell, at, blocks = self._buffer((1,)), (e.Const(0),), []
        outer = self._out
        for arm in arms:
            self._out = []
            error = self._error(arm)
            blocks.append((*self._out, s.Store(cell.id, at, error)))
        self._out = outer
        outer += s.Alloc(cell), s.If(condition, *blocks)
        error = op.total(e.Load(cell.id, at, FLOAT64), op.if_nonzero(doubt, UNKNOWN))
        return self._let(make.select(condition, *arms)), self._let(error)


def _has_fraction(value: e.Expr) -> e.Expr:
    return make.select(make.compare("eq", e.Unary(value, "floor"), value), ZERO, ONE)
