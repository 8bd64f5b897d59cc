"""Emits expressions. Inside a vectorized loop, what varies with the lane becomes a vector."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from hcl.codegen.llvm import conversions, memory, operators, ramps, weighted_average
from hcl.codegen.llvm.abi import Slot
from hcl.codegen.llvm.builder import Builder, Val, constant
from hcl.codegen.llvm.unit import SMALL_INDEX, Unit
from hcl.ir import arithmetic, make
from hcl.ir import expr as e
from hcl.ir.buffer import Buffer
from hcl.ir.stmt import Store
from hcl.ir.types import INDEX, integer, is_integer
from hcl.ir.walk import is_pure, may_divide_by_zero, may_fail, subexpressions, variables
from hcl.passes.analysis.ranges import magnitude, within

EXIT = "exit"
# A vector runs an arm up to this size even if no lane wants it, since a branch would cost more.
_LARGEST_UNBRANCHED_ARM = 40


class ExpressionEmitter:
    def __init__(self, unit: Unit) -> None:
        self.unit, self.module, self.program = unit, unit.module, unit.program
        self.b = Builder(unit.declarations)
        self.values: dict[int, Val] = {}
        self.pointers: dict[int, str] = {}
        self.lanes = 0
        # The lanes that are switched on, if not all.
        self.active: Val | None = None
        # Whether this code may be reached with no lane on, which a statement never is.
        self._may_be_idle = False
        # Buffers declared in the vectorized loop, which hold each element once for each lane.
        self.per_lane: set[int] = set()

    def offset(self, buffer: Buffer, indices: Sequence[e.Expr], *, is_write: bool) -> Val:
        if (place := self.unit.place(buffer, indices)) is None:
            offset = self.emit(make.row_major(indices, buffer.shape))
        else:
            terms = [(self.emit(atom), step) for atom, step in place.terms]
            offset = ramps.weighted_sum(self.b, terms, place.constant) or self.emit(place.expr())
        if buffer.id in self.per_lane:
            first = self._arithmetic("mul", offset, constant(self.lanes, INDEX))
            return self._arithmetic("add", first, ramps.ramp(constant(0, INDEX), range(self.lanes)))
        return offset

    def _is_small(self, index: e.Expr) -> bool:
        return index.dtype == INDEX and magnitude(self.unit.ranges.of(index)) < SMALL_INDEX

    def is_in_range(self, access: e.Load | Store) -> bool:
        """Whether an access is safe in every lane, whatever guards it."""
        pairs = zip(access.indices, self.module.buffers[access.buffer].shape, strict=True)
        ranges = self.unit.ranges
        if variables(*access.indices) & self.unit.checked_lets:
            return False
        return all(is_pure(i) and within(ranges.of(i), (0, extent - 1)) for i, extent in pairs)

    def _load(self, load: e.Load) -> Val:
        b, offset = (
            self.b,
            self.offset(self.module.buffers[load.buffer], load.indices, is_write=False),
        )
        active = None if self.active is None or self.is_in_range(load) else self.active

        def read(mask: Val | None) -> Val:
            return memory.load(b, self.pointers[load.buffer], offset, load.dtype, mask)

        if active is None or not (offset.lanes or self._may_be_idle):
            return read(None)
        if not offset.lanes:
            return b.choose(
                b.across("or", active), lambda: read(None), lambda: constant(0, load.dtype)
            )
        if offset.offsets is None or memory.has_quick_mask(self.unit.processor, offset, load.dtype):
            return read(active)
        # Only at a buffer's very ends can a lane that is switched off not simply be read.
        size = self.module.buffers[load.buffer].size * (
            self.lanes if load.buffer in self.per_lane else 1
        )
        first, last = (
            b.op("add", Val(offset.ref, INDEX), end(offset.offsets)) for end in (min, max)
        )
        is_inside = b.op("and", b.compare("ge", first, 0), b.compare("lt", last, size))
        return b.choose(is_inside, lambda: read(None), lambda: read(active))

    def emit(self, expr: e.Expr) -> Val:
        b = self.b
        match expr:
            case e.Const(value, dtype):
                return constant(value, dtype)
            case e.Var():
                return self.values[expr.id]
            case e.Load():
                return self._load(expr)
            case e.Binary():
                return self._binary(expr).retyped(expr.dtype)
            case e.Cast(e.Cast(operand) as inner, dtype) if self._drops_no_bits(inner):
                return self.emit(make.cast(operand, dtype))
            case e.Cast(operand, dtype):
                source = self.emit(operand)
                source = b.spread(source, source.lanes)
                if self._drops_no_bits(expr):
                    return b.convert(f"trunc {'nsw' if dtype.signed else 'nuw'}", source, dtype)
                return conversions.cast(b, source, dtype)
            case e.Bitcast(operand, dtype):
                return b.convert("bitcast", self.emit(operand), dtype)
            case e.Unary(operand, op):
                return operators.unary(b, op, self.emit(operand))
            case e.Compare(op, lhs, rhs):
                left, right = self.emit(lhs), self.emit(rhs)
                if self.lanes and left.known is not None and right.known is not None:
                    return constant(arithmetic.compare(op, left.known, right.known), expr.dtype)
                is_small = (left.lanes or right.lanes) and all(map(self._is_small, (lhs, rhs)))
                narrow = ramps.compare(b, op, left, right) if is_small else None
                return narrow or b.compare(op, left, right)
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

    def _drops_no_bits(self, cast: e.Cast) -> bool:
        """Told so, LLVM packs lanes without masking them. Ranges hold only in lanes that are on."""
        source, target = cast.value.dtype, cast.dtype
        if not self.lanes or self.active or not (is_integer(source) and is_integer(target)):
            return False
        return 1 < target.bits < source.bits and not self.unit.ranges.wraps(cast)

    def _binary(self, expr: e.Binary) -> Val:
        if self.lanes and (mean := weighted_average.as_mean(expr)):
            halves = mean.emit(self.b, [self.emit(value) for value in mean.values])
            return self.b.convert("zext", halves, expr.dtype)
        left, right = self.emit(expr.lhs), self.emit(expr.rhs)
        if may_divide_by_zero(expr):
            self.fail_if(self.b.compare("eq", right, 0), expr)
        if left.lanes and expr.op in ("div", "floordiv") and (divisor := right.known or 0) > 2:
            small = (0, operators.LARGEST_FLOAT_DIVIDEND)
            is_word = left.dtype.bits == 32 and divisor.bit_count() > 1
            if is_word and within(self.unit.ranges.of(expr.lhs), small):
                return operators.small_quotient(self.b, left, divisor)
        is_small = self._is_small(expr) and self._is_small(expr.lhs) and self._is_small(expr.rhs)
        if result := ramps.arithmetic_on(self.b, expr.op, left, right, is_small=is_small):
            return result
        if is_small and expr.op in e.DIVISIONS and (right.known or 0) > 0:
            if self.unit.ranges.of(expr.lhs)[0] >= 0:
                return self.b.op("udiv" if expr.op in ("div", "floordiv") else "urem", left, right)
        return operators.binary(self.b, expr.op, left, right, right.known)

    def _arithmetic(self, op: str, left: Val, right: Val) -> Val:
        ramp = ramps.arithmetic_on(self.b, op, left, right)
        return ramp or operators.binary(self.b, op, left, right, right.known)

    def _select(self, condition: e.Expr, if_true: e.Expr, if_false: e.Expr) -> Val:
        b, test = self.b, self.emit(condition)
        if self.lanes and test.known is not None:
            return self.emit(if_true if test.known else if_false)
        if is_pure(if_true, if_false):
            return b.select(test, self.emit(if_true), self.emit(if_false))
        if not test.lanes:
            return b.choose(test, lambda: self.emit(if_true), lambda: self.emit(if_false))

        def arm(value: e.Expr, lanes: Val) -> Val:
            if is_pure(value):
                return self.emit(value)
            nodes = list(subexpressions(value))
            is_cheap = len(nodes) <= _LARGEST_UNBRANCHED_ARM and not any(map(_is_costly, nodes))
            with self.only(lanes, may_be_idle=is_cheap) as active:
                if is_cheap:
                    return self.emit(value)
                idle = constant(0, value.dtype)
                return b.choose(b.across("or", active), lambda: self.emit(value), lambda: idle)

        return b.select(test, arm(if_true, test), arm(if_false, b.op("xor", test, 1)))

    @contextmanager
    def only(self, lanes: Val, *, may_be_idle: bool = False) -> Iterator[Val]:
        """Switch off all but `lanes`. Unless it `may_be_idle`, the caller tests that one is on."""
        outer = self.active, self._may_be_idle
        self.active = lanes if self.active is None else self.b.op("and", self.active, lanes)
        self._may_be_idle = may_be_idle
        yield self.active
        self.active, self._may_be_idle = outer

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

    def claim_fault(self, site: int) -> Val:
        """Whether this is the first fault of the run, and so the one that is reported."""
        b = self.b
        slot = b.word("%state", Slot.FAULT_SITE)
        outcome = b.assign(f"cmpxchg ptr {slot}, i64 0, i64 {site} monotonic monotonic")
        return b.value(f"extractvalue {{ i64, i1 }} {outcome}, 1", e.TRUE.dtype)

    def stop(self, site: int, index: Val | None = None) -> None:
        """End the run."""
        b, is_first = self.b, self.claim_fault(site)
        if index is not None:
            with b.when(is_first):
                b.line(f"store {index}, ptr {b.word('%state', Slot.FAULT_VALUE)}")
        b.jump(EXIT)


def _is_costly(expr: e.Expr) -> bool:
    is_function = isinstance(expr, (e.Unary, e.Binary)) and expr.op in (*e.FLOAT_FUNCTIONS, "pow")
    return is_function or may_fail(expr)
