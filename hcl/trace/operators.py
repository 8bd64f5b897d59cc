"""Builds the IR for operators on traced values, with every conversion explicit."""

from __future__ import annotations

from functools import reduce

from hcl.ir import make
from hcl.ir.expr import COMPARISONS, DIVISIONS, SHIFTS, Binary, Const, Expr, Unary
from hcl.ir.types import (
    BOOL,
    INDEX,
    INT64,
    FixedPoint,
    Float,
    Index,
    Type,
    bits_for,
    fixed,
    integer,
    is_integer,
)
from hcl.lang.types import Struct, field_offset, stored_type
from hcl.passes.analysis.ranges import Span, binary_span, hull, magnitude, span_of, within
from hcl.support.errors import APIError, DTypeError
from hcl.support.source import user_location
from hcl.trace.values import Value, to_value
from hcl.trace.widening import common_type, math_type, result_type, sized_like

_INDEX_OPERATORS = frozenset({"add", "sub", "mul", "div", "floordiv", "rem", "mod", "min", "max"})


def node_as(value: Value, dtype: Type) -> Expr:
    return make.cast(value.ir_node, stored_type(dtype))


def _fits(span: Span, dtype: Type) -> bool:
    return is_integer(dtype) and within(span, span_of(dtype)) and within(span, span_of(INDEX))


def _are_indices(*values: Value) -> bool:
    """Whether some are Index nodes, and the rest integer constants that could be."""
    others = [value for value in values if value.ir_node.dtype != INDEX]
    return len(others) < len(values) and all(
        isinstance(value.ir_node, Const)
        and is_integer(value.dtype)
        and _fits(value.raw_span, INDEX)
        for value in others
    )


def convert(operand: object, dtype: Type) -> Value:
    """What `cast` and every store do."""
    if isinstance(dtype, Struct) and isinstance(operand, (tuple, list)):
        return _pack_fields(list(operand), dtype)
    value = to_value(operand)
    if isinstance(dtype, Struct) and not is_integer(value.ir_node.dtype):
        raise DTypeError(f"a struct is made from a tuple or an integer, not from {value.dtype}")
    keeps_value = is_integer(value.ir_node.dtype) and _fits(value.raw_span, dtype)
    if keeps_value and value.ir_node.dtype == INDEX:
        return Value(value.ir_node, dtype, value.raw_span)
    return Value(node_as(value, dtype), dtype, value.raw_span if keeps_value else None)


def _pack_fields(items: list[object], struct: Struct) -> Value:
    if len(items) != len(struct.dtype_dict):
        raise DTypeError(f"{struct} has {len(struct.dtype_dict)} fields, not {len(items)}")
    word = stored_type(struct)
    fields = (
        make.binary(
            "shl",
            make.cast(raw_bits(convert(item, dtype)), word),
            Const(field_offset(struct, name)),
        )
        for item, (name, dtype) in zip(items, struct.dtype_dict.items(), strict=True)
    )
    return Value(reduce(lambda a, b: make.binary("or", a, b), fields), struct)


def raw_bits(value: Value) -> Expr:
    """The value's bits as an unsigned integer of the same width."""
    return make.bitcast(node_as(value, value.dtype), integer(False, value.dtype.bits))


def to_index(operand: object, role: str = "an index") -> Value:
    value = to_value(operand)
    if isinstance(value.dtype, Float):
        raise DTypeError(f"{role} cannot be a Float; convert it with hcl.cast(hcl.Index(), x)")
    if not within(value.raw_span, span_of(INDEX)):
        # A huge index must stay out of range rather than wrap into it.
        value = binary("min", binary("max", value, INDEX.lowest), INDEX.highest)
    return convert(value, INDEX)


def to_condition(operand: object) -> Expr:
    """True where the value is not zero."""
    node = to_value(operand).ir_node
    return node if node.dtype == BOOL else make.compare("ne", node, make.zero(node.dtype))


def binary(op: str, left: object, right: object) -> Value:
    a, b = to_value(left, right), to_value(right, left)
    if op in COMPARISONS:
        return _compare(op, a, b)
    if op in SHIFTS:
        return _shift(op, a, b)
    if op == "pow":
        return _power(a, b)
    dtype = result_type(op, a.dtype, b.dtype)
    index = _on_indices(op, a, b, dtype)
    return Value(_on_data(op, a, b, dtype), dtype) if index is None else index


def _on_indices(op: str, a: Value, b: Value, dtype: Type) -> Value | None:
    if not _are_indices(a, b):
        return None
    if op == "and" and isinstance(b.ir_node, Const) and (period := b.raw_span[0] + 1) > 0:
        if period.bit_count() == 1 and _fits((0, period), INDEX):
            op, b = "mod", to_value(period)
    span = binary_span(op, a.raw_span, b.raw_span, INDEX.bits)
    if op not in _INDEX_OPERATORS or not _fits(span, dtype):
        return None
    node = make.binary(op, node_as(a, INDEX), node_as(b, INDEX), user_location())
    return Value(node, dtype, span)


def _holding(value: Value) -> Type:
    """A type for the value that loses nothing: an Index may lie outside what it counts as."""
    if value.dtype != INDEX:
        return stored_type(value.dtype)
    signed = value.raw_span[0] < 0
    return integer(signed, max(32, bits_for(*value.raw_span, signed)))


def _on_data(op: str, a: Value, b: Value, dtype: Type) -> Expr:
    left, right = _operand_types(op, a, b, dtype)
    loc = user_location() if op in DIVISIONS else None
    if isinstance(dtype, Float) and op == "floordiv":
        return Unary(make.binary("div", node_as(a, left), node_as(b, right), loc), "floor")
    return make.cast(make.binary(op, node_as(a, left), node_as(b, right), loc), dtype)


def _operand_types(op: str, a: Value, b: Value, result: Type) -> tuple[Type, Type]:
    """The types in which an operator gives the exact result, wrapped to `result`."""
    if isinstance(result, (Float, Index)):
        return _computed_in(result), _computed_in(result)
    left, right = _holding(a), _holding(b)
    if op in ("rem", "min", "max"):
        return common_type(left, right), common_type(left, right)
    signed, bits, fracs = result.signed, result.bits, left.fracs
    if op in ("div", "floordiv"):
        signed, fracs = left.signed or right.signed, result.fracs + right.fracs
        dividend_bits = left.bits + fracs - left.fracs + (signed and not left.signed)
        bits = max(bits, dividend_bits, right.bits + (signed and not right.signed))
    elif op != "mul":
        return result, result
    if isinstance(result, FixedPoint):
        return fixed(signed, bits, fracs), fixed(signed, bits, right.fracs)
    return integer(signed, bits), integer(signed, bits)


def _computed_in(dtype: Type) -> Type:
    """Analyses take Index arithmetic to be exact, so what might wrap is done in Int(64)."""
    return INT64 if dtype == INDEX else dtype


def _compare(op: str, a: Value, b: Value) -> Value:
    dtype = INDEX if _are_indices(a, b) else common_type(_holding(a), _holding(b))
    return Value(make.compare(op, node_as(a, dtype), node_as(b, dtype)))


def _shift(op: str, a: Value, b: Value) -> Value:
    if isinstance(a.dtype, Float) or not is_integer(b.ir_node.dtype):
        raise APIError(f"cannot shift {a.dtype} by {b.dtype}; multiply by a power of two instead")
    dtype = stored_type(a.dtype)
    if isinstance(b.ir_node, Const) and 0 <= b.raw_span[0] < INDEX.bits - 1:
        scaling, scale = "mul" if op == "shl" else "floordiv", to_value(1 << b.raw_span[0])
        if (index := _on_indices(scaling, a, scale, dtype)) is not None:
            return index
    return Value(make.cast(make.binary(op, node_as(a, _computed_in(dtype)), b.ir_node), dtype))


def _power(a: Value, b: Value) -> Value:
    both_float = isinstance(a.dtype, Float) and isinstance(b.dtype, Float)
    dtype = common_type(a.dtype, b.dtype) if both_float else math_type(a.dtype)
    base, exponent = node_as(a, dtype), node_as(b, dtype)
    is_square = isinstance(exponent, Const) and exponent.value == 2
    return Value(Binary("mul", base, base) if is_square else Binary("pow", base, exponent))


def select(condition: object, left: object, right: object) -> Value:
    a, b = to_value(left, right), to_value(right, left)
    is_struct = isinstance(a.dtype, Struct) and a.dtype == b.dtype
    dtype = a.dtype if is_struct else common_type(a.dtype, b.dtype)
    span = hull(a.raw_span, b.raw_span)
    stays_index = _are_indices(a, b) and _fits(span, dtype)
    arms = (node_as(arm, INDEX if stays_index else dtype) for arm in (a, b))
    return Value(make.select(to_condition(condition), *arms), dtype, span if stays_index else None)


def negative(value: Value) -> Value:
    dtype = stored_type(value.dtype)
    if (index := _on_indices("sub", to_value(0), value, dtype)) is not None:
        return index
    if dtype.overflow == "saturate":
        return convert(_unary("neg", value, fixed(True, dtype.bits + 1, dtype.fracs)), dtype)
    return _unary("neg", value, dtype)


def invert(value: Value) -> Value:
    if isinstance(value.dtype, Float):
        raise APIError("~ takes an integer, not a Float; for a condition write hcl.not_")
    return _unary("not", value, stored_type(value.dtype))


def absolute(value: Value) -> Value:
    """A signed integer or fixed value gains a bit, so that its lowest value has one too."""
    dtype = stored_type(value.dtype)
    if not dtype.signed:
        return convert(value, dtype)
    if not isinstance(dtype, Float) and dtype != INDEX:
        dtype = sized_like(dtype, dtype, dtype.bits + 1, dtype.fracs)
    span = 0, magnitude(value.raw_span)
    if _are_indices(value) and _fits(span, dtype):
        return Value(Unary(value.ir_node, "abs"), dtype, span)
    return _unary("abs", value, dtype)


def _unary(op: str, value: Value, dtype: Type) -> Value:
    return Value(make.cast(Unary(node_as(value, _computed_in(dtype)), op), dtype))
