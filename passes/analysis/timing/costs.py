"""How long each operator takes on a device at a given clock."""

from __future__ import annotations

import math
from dataclasses import dataclass

from hcl.ir import expr as e
from hcl.ir.buffer import Buffer
from hcl.ir.device import Fpga
from hcl.ir.types import INDEX, Float

# Vivado HLS keeps an eighth of the period back for clock uncertainty.
_USABLE_PERIOD = 0.875
_REFERENCE_CLOCK_NS = 10.0
# A function such as exp is costed as this many multiply-adds in a row.
_POLYNOMIAL_STEPS = 3


@dataclass(frozen=True, slots=True)
class Cost:
    """Whole cycles, for a registered operator, or else a delay that chains with its neighbours."""

    cycles: int = 0
    delay: float = 0.0


FREE = Cost()


@dataclass(frozen=True, slots=True)
class Costs:
    device: Fpga
    clock_ns: float

    @property
    def budget(self) -> float:
        """The nanoseconds of logic that fit in one cycle."""
        return self.clock_ns * _USABLE_PERIOD

    def chained(self, name: str, bits: int = 32) -> Cost:
        delay = self.device.delay[name] * (1 if name == "logic" else math.sqrt(bits / 32))
        return Cost(delay=delay) if delay <= self.budget else Cost(int(delay // self.budget))

    def _registered(self, *names: str, bits: int = 32) -> Cost:
        cycles = sum(self.device.latency[name] for name in names) * math.sqrt(bits / 32)
        return Cost(max(1, math.ceil(cycles * _REFERENCE_CLOCK_NS / self.clock_ns)))

    def read_cycles(self, buffer: Buffer) -> int:
        if buffer.space == "dram" and not buffer.depth:
            return self.device.latency["dram"]
        return 0 if ports(buffer) is None else 1

    def of(self, expr: e.Expr) -> Cost:
        operand = expr.operands[0].dtype
        if isinstance(expr, (e.Bitcast, e.Checked)):
            return FREE
        if isinstance(expr, e.Cast):
            if isinstance(operand, Float) or isinstance(expr.dtype, Float):
                return self._registered("float_convert")
            is_wiring = expr.dtype.rounding in (None, "down") and expr.dtype.overflow == "wrap"
            return FREE if is_wiring else self.chained("add", operand.bits)
        op = expr.op if isinstance(expr, (e.Unary, e.Binary, e.Compare)) else "select"
        if isinstance(operand, Float):
            return self._of_float(op, operand.bits)
        # Addresses are only as wide as memories are deep.
        bits = 16 if operand == INDEX else operand.bits
        constants = [
            x.value for x in expr.operands if isinstance(x, e.Const) and type(x.value) is int
        ]
        if op in e.SHIFTS | e.DIVISIONS and not isinstance(expr.operands[1], e.Const):
            return self.chained("add", bits) if op in e.SHIFTS else Cost(bits + 3)
        if op in e.SHIFTS or op == "reverse":
            return FREE
        if op in e.DIVISIONS or op == "mul":
            if constants and constants[-1].bit_count() <= 1:
                return FREE
            is_shift_and_add = op == "mul" and constants and constants[-1].bit_count() == 2
            return self.chained("add" if is_shift_and_add else "multiply", bits)
        return self.chained("logic" if op in e.BITWISE | {"not", "select"} else "add", bits)

    def _of_float(self, op: str, bits: int) -> Cost:
        match op:
            case "neg" | "abs":
                return FREE
            case "add" | "sub":
                return self._registered("float_add", bits=bits)
            case "mul":
                return self._registered("float_multiply", bits=bits)
            case "div" | "rem" | "sqrt":
                return self._registered("float_divide", bits=bits)
        if op in e.COMPARISONS | {"min", "max", "floor", "ceil"}:
            return self.chained("add", bits)
        return self._registered(*("float_multiply", "float_add") * _POLYNOMIAL_STEPS, bits=bits)


def ports(buffer: Buffer) -> int | None:
    """Accesses that one bank serves in a cycle, or None for registers, which serve any number.

    DRAM and FIFOs have one port for reads and another for writes.
    """
    if buffer.space == "dram" or buffer.kind == "fifo":
        return 1
    return None if math.prod(buffer.bank_shape) <= 1 else 2
