"""A printed C++ expression, with its type, its range and its precedence."""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum

from hcl.codegen.hls.types import BOOL, CType
from hcl.passes.analysis.ranges import Span


class Precedence(IntEnum):
    """Operator precedence, from lowest to highest."""

    CONDITIONAL = 0
    LOGICAL = 1
    BITWISE = 2
    COMPARISON = 3
    SUM = 4
    PRODUCT = 5
    PREFIX = 6
    ATOM = 7


_OPERATORS = {
    Precedence.LOGICAL: {"and_then": "&&", "or_else": "||"},
    Precedence.BITWISE: {"and": "&", "or": "|", "xor": "^", "shl": "<<", "shr": ">>"},
    Precedence.COMPARISON: {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="},
    Precedence.SUM: {"add": "+", "sub": "-"},
    Precedence.PRODUCT: {"mul": "*", "div": "/", "rem": "%"},
}
_SYMBOLS = {
    op: (s, precedence) for precedence, group in _OPERATORS.items() for op, s in group.items()
}


@dataclass(frozen=True, slots=True)
class Code:
    text: str
    # The type that C++ gives to the text, which need not be the type in the IR.
    ctype: CType
    # Bounds on an integer, where they are tighter than its type's.
    bounds: Span | None = None
    precedence: Precedence = Precedence.ATOM
    # The outermost operator or conversion, and its operands.
    op: str | None = None
    operands: tuple[Code, ...] = ()

    @property
    def span(self) -> Span:
        return self.bounds or self.ctype.span

    @property
    def is_constant(self) -> bool:
        return self.span[0] == self.span[1]

    @property
    def is_literal(self) -> bool:
        return self.text.rstrip("UL").isdigit()

    def as_operand(self, precedence: int) -> str:
        """Adds parentheses if the expression has a lower precedence than this."""
        return self.text if self.precedence >= precedence else f"({self.text})"

    def assigned_to(self, ctype: CType) -> Code:
        """Drops a conversion that an assignment to `ctype` makes implicitly."""
        return self.operands[0] if self.op == "convert" and ctype == self.ctype else self

    def __str__(self) -> str:
        return self.text


def convert(code: Code, ctype: CType) -> Code:
    """Prints a C++ conversion, which wraps an integer that does not fit."""
    if code.ctype == ctype:
        return code
    keeps_bounds = not (ctype.is_fixed or code.ctype.is_fixed) and ctype.holds(code.span)
    bounds = code.span if keeps_bounds else None
    return Code(f"{ctype}({code})", ctype, bounds, op="convert", operands=(code,))


def call(function: str, ctype: CType, *arguments: object, bounds: Span | None = None) -> Code:
    return Code(f"{function}({', '.join(map(str, arguments))})", ctype, bounds)


def method(code: Code, name: str, ctype: CType) -> Code:
    return Code(f"{code.as_operand(Precedence.ATOM)}.{name}()", ctype)


def prefix(symbol: str, code: Code, ctype: CType, bounds: Span | None = None) -> Code:
    return Code(symbol + code.as_operand(Precedence.ATOM), ctype, bounds, Precedence.PREFIX)


def infix(op: str, a: Code, b: Code, ctype: CType, bounds: Span | None = None) -> Code:
    """Adds parentheses where C++ needs them, and where its precedence is easily misread."""
    symbol, precedence = _SYMBOLS[op]

    def operand(code: Code, is_left: bool) -> str:
        if precedence == Precedence.LOGICAL:
            return code.text if code.op == op else code.as_operand(Precedence.COMPARISON)
        if code.ctype == BOOL:
            return code.as_operand(Precedence.ATOM)
        if precedence == Precedence.BITWISE:
            return code.text if is_left and code.op == op else code.as_operand(Precedence.PREFIX)
        return code.as_operand(max(Precedence.SUM, precedence + (not is_left)))

    text = f"{operand(a, True)} {symbol} {operand(b, False)}"
    return Code(text, ctype, bounds, precedence, op, (a, b))


def assignment(target: Code, value: Code) -> str:
    """Prints an assignment, with `+=` or `-=` where that gives the same result."""
    if value.op in ("add", "sub"):
        old, change = value.operands
        if old.ctype.is_native and old.op == "convert" and old.ctype == value.ctype:
            # Widening the other operand widens the sum just as well.
            old, change = old.operands[0], convert(change, old.ctype)
        # The `+=` of the `ap_` headers is relied on only up to 64 bits.
        is_plain = change.ctype.family == target.ctype.family and value.ctype.bits <= 64
        if is_plain and (old.text, old.ctype) == (target.text, target.ctype):
            return f"{target} {_SYMBOLS[value.op][0]}= {change}"
    return f"{target} = {value}"


def conditional(condition: Code, a: Code, b: Code, ctype: CType, bounds: Span | None) -> Code:
    test, first, second = (code.as_operand(Precedence.LOGICAL) for code in (condition, a, b))
    return Code(f"{test} ? {first} : {second}", ctype, bounds, Precedence.CONDITIONAL)
