"""Reading and writing bits, slices and struct fields, as shifts and masks."""

from __future__ import annotations

from collections import Counter

from hcl.ir import make
from hcl.ir.expr import Binary, Cast, Checked, Const, Expr, Unary
from hcl.ir.interp.faults import out_of_range
from hcl.ir.types import INDEX, Float, Type, integer, is_integer
from hcl.lang.types import Struct, field_offset, stored_type
from hcl.passes.analysis.ranges import span_of, within
from hcl.support.errors import APIError, TensorError
from hcl.support.limits import MAX_INTERMEDIATE_BITS
from hcl.support.source import user_location
from hcl.trace import operators
from hcl.trace.nodes import Computed, Read
from hcl.trace.origins import widened_to
from hcl.trace.values import Place, Value, assign, to_value
from hcl.trace.widening import exact_type

_DEEPEST_COMPARED = 10
# Slice bounds are checked to be small, so wrapping at this width cannot change their difference.
_HARMLESS_WRAP_BITS = 32


def _bits_of(value: Value) -> Expr:
    if isinstance(value.dtype, Float):
        raise APIError("a Float has no bits to address; use hcl.bitcast to get an integer first")
    return operators.raw_bits(value)


def _from_bits(node: Expr, dtype: Type) -> Value:
    return Value(
        make.bitcast(make.cast(node, integer(False, dtype.bits)), stored_type(dtype)), dtype
    )


def count_or_reverse(op: str, value: Value) -> Value:
    if value.dtype == INDEX:
        value = operators.convert(value, integer(False, 32))
    return _from_bits(Unary(_bits_of(value), op), value.dtype)


def _position(bound: Value, count: int, label: str) -> Expr:
    """A bit position below `count`, checked now or when the program runs."""
    node = operators.node_as(bound, INDEX)
    if within(bound.raw_span, (0, count - 1)):
        return node
    if isinstance(node, Const):
        raise out_of_range(int(node.value), count, label, None)
    return Checked(node, count, label, loc=user_location())


def _locate(value: Value, key: object) -> tuple[Expr, Expr]:
    """The lowest position and the number of the bits that a subscript names."""
    bits = value.dtype.bits
    if isinstance(key, tuple):
        raise TensorError(f"too many indices: this is one {value.dtype} value")
    if not isinstance(key, slice):
        bit = operators.to_index(key, "a bit index")
        return _position(bit, bits, f"the bits of {value.dtype}"), Const(1)
    if key.step is not None:
        raise APIError("a bit slice takes no step; use .reverse() to reverse bits")
    start, stop = 0 if key.start is None else key.start, bits if key.stop is None else key.stop
    ends, label = (
        (to_value(start), to_value(stop)),
        f"the slice bounds 0 to {bits} of {value.dtype}",
    )
    first, second = (
        _position(operators.to_index(end, "a slice bound"), bits + 1, label) for end in ends
    )
    width = _constant_difference(ends[1].ir_node, ends[0].ir_node)
    low = make.binary("min", first, second)
    if width is None:
        return low, Unary(make.sub(second, first), "abs")
    if isinstance(first, Checked) or isinstance(second, Checked):
        return low, Const(abs(width))
    return first if width >= 0 else second, Const(abs(width))


def _structure(node: Expr, depth: int = _DEEPEST_COMPARED) -> object:
    """A key that two nodes share only if they have the same value."""
    if isinstance(node, Const):
        return node
    if depth == 0 or not node.operands or isinstance(node, Computed):
        return id(node)
    detail = node.storage if isinstance(node, Read) else getattr(node, "op", None)
    return type(node), detail, node.dtype, *(_structure(x, depth - 1) for x in node.operands)


def _constant_difference(a: Expr, b: Expr) -> int | None:
    terms: Counter[object] = Counter()

    def add(node: Expr, scale: int, depth: int) -> None:
        is_wide = node.dtype.bits >= _HARMLESS_WRAP_BITS
        match node if depth and is_integer(node.dtype) else None:
            case Const(constant):
                terms[None] += scale * int(constant)
            case Cast(inner) if is_integer(inner.dtype) and (
                is_wide or within(span_of(inner.dtype), span_of(node.dtype))
            ):
                add(inner, scale, depth - 1)
            case Binary("add" | "sub" as op, lhs, rhs) if (
                op == "add" or is_wide or node.dtype.signed
            ):
                add(lhs, scale, depth - 1)
                add(rhs, scale if op == "add" else -scale, depth - 1)
            case Binary("mul", Const(factor), other) | Binary("mul", other, Const(factor)):
                add(other, scale * int(factor), depth - 1)
            case _:
                terms[_structure(node)] += scale

    add(a, 1, _DEEPEST_COMPARED)
    add(b, -1, _DEEPEST_COMPARED)
    constant = terms.pop(None, 0)
    return None if any(terms.values()) or abs(constant) > MAX_INTERMEDIATE_BITS else constant


def _low_mask(width: Expr, word: Type) -> Expr:
    ones = Const(word.highest, word)
    return make.binary("xor", make.binary("shl", ones, width), ones)


def _extract(value: Value, low: Expr, width: Expr, dtype: Type) -> Value:
    node = make.binary("shr", _bits_of(value), low)
    if width != Const(dtype.bits):
        node = make.binary("and", node, _low_mask(width, node.dtype))
    result = _from_bits(node, dtype)
    if value.write_back is None:
        return result
    if isinstance(value.ir_node, Read):
        value.ir_node.parts.append((result.ir_node, _known_mask(low, width)))

    def write(new: object, _: int) -> None:
        _insert(value, low, width, operators.convert(new, dtype))

    place = Place(lambda: _extract(value, low, width, dtype), write)
    return Value(result.ir_node, dtype, write_back=place)


def _known_mask(low: Expr, width: Expr) -> int:
    if isinstance(low, Const) and isinstance(width, Const):
        return ((1 << int(width.value)) - 1) << int(low.value)
    return -1


def _insert(value: Value, low: Expr, width: Expr, new: Value) -> None:
    old = _bits_of(value)
    mask = make.binary("shl", _low_mask(width, old.dtype), low)
    extended = make.bitcast(
        operators.node_as(new, new.dtype), integer(new.dtype.signed, new.dtype.bits)
    )
    placed = make.binary("and", make.binary("shl", make.cast(extended, old.dtype), low), mask)
    kept = make.binary("and", old, make.binary("xor", mask, old.dtype.highest))
    while old.operands and not isinstance(old, Read):
        old = old.operands[0]
    if isinstance(old, Read):
        # The other bits are meant to be those in memory, whenever Python read the element.
        old.parts.append((kept, 0))
    changed = _known_mask(low, width)
    assign(value, _from_bits(make.binary("or", kept, placed), value.dtype), changed)


def read_bits(value: Value, key: object) -> Value:
    low, width = _locate(value, key)
    if not isinstance(width, Const):
        return _extract(value, low, width, stored_type(value.dtype))
    return _extract(value, low, width, integer(False, max(int(width.value), 1)))


def write_bits(value: Value, key: object, new: object) -> Value:
    low, width = _locate(value, key)
    if width == Const(0):
        raise APIError(
            "this slice has no bits: its bounds are equal, and the upper one is excluded"
        )
    source = to_value(new)
    if is_integer(source.dtype):
        source = widened_to(
            source, int(width.value) if isinstance(width, Const) else value.dtype.bits
        )
        source = Value(source.ir_node, exact_type(source))
    if isinstance(source.dtype, Float):
        source = operators.convert(source, integer(False, value.dtype.bits))
    _insert(value, low, width, source)
    return value


def read_field(value: Value, name: str) -> Value:
    assert isinstance(value.dtype, Struct)
    dtype = value.dtype[name]
    return _extract(value, Const(field_offset(value.dtype, name)), Const(dtype.bits), dtype)


def bitcast(value: Value, dtype: Type) -> Value:
    if value.dtype.bits != dtype.bits:
        raise APIError(
            f"cannot bitcast {value.dtype} to {dtype}: the widths differ; first use hcl.cast to "
            f"get a value of {dtype.bits} bits"
        )
    return _from_bits(operators.raw_bits(value), dtype)
