import itertools

import pytest

import hcl
from hcl.ir import arithmetic
from hcl.ir.expr import BINARY_OPS, DIVISIONS, Binary, Unary
from hcl.ir.walk import all_expressions
from hcl.passes.analysis.ranges import binary_span


def arithmetic_widths(body, source, result):
    A = hcl.placeholder((4,), dtype=source)
    B = hcl.compute((1,), lambda _: body(*A), dtype=result)
    lowered = hcl.lower(hcl.create_schedule([A, B]), "cpu")
    return {
        expr.dtype.bits
        for expr in all_expressions(lowered.body)
        if isinstance(expr, (Binary, Unary))
    }


def doubled_40_times(x, *_):
    for _ in range(40):
        x = x + x
    return x


@pytest.mark.parametrize(
    ("body", "source", "result", "widths"),
    [
        (lambda a, b, c, d: a * b + c * d, "int32", "int32", {32}),
        (lambda a, b, c, d: a * b - c, "int200", "int8", {8}),
        (lambda a, b, c, d: (a + 2 * b + c) // 4, "uint8", "uint8", {16}),
        (lambda a, b, c, d: hcl.abs(a - b) + hcl.abs(c - d), "int8", "int16", {16}),
        (lambda a, b, c, d: a * b + c, "fixed16_8", "fixed16_8", {32}),
        (doubled_40_times, "int32", "int32", {32}),
    ],
)
def test_arithmetic_runs_in_the_narrowest_width_that_suffices(body, source, result, widths):
    assert arithmetic_widths(body, source, result) == widths


@pytest.mark.parametrize("op", sorted(BINARY_OPS - {"pow", "shl", "shr"}))
def test_a_span_holds_every_result(op):
    spans = list(itertools.combinations_with_replacement([-5, -4, -1, 0, 1, 3, 4], 2))
    wide = hcl.Int(16)
    for a, b in itertools.product(spans, spans):
        low, high = binary_span(op, a, b, wide.bits)
        for x, y in itertools.product(range(a[0], a[1] + 1), range(b[0], b[1] + 1)):
            if y or op not in DIVISIONS:
                assert low <= arithmetic.binary(op, x, y, wide) <= high, (a, b)


@pytest.mark.parametrize(
    ("finish", "result", "accumulator"),
    [
        (lambda total: total, "int32", "int32"),
        (lambda total: total * 3 - total, "int8", "int32"),
        (lambda total: total >> 8, "int32", "int40"),
        (lambda total: total, "int64", "int64"),
        (lambda total: hcl.maximum(total, 0), "int32", "int66"),
    ],
)
def test_an_accumulator_has_only_the_bits_that_are_demanded(finish, result, accumulator):
    A, r, k = hcl.placeholder((2, 2)), hcl.reduce_axis(0, 2), hcl.reduce_axis(0, 2)
    total = hcl.sum(hcl.sum(A[r, k] * A[k, r], k), r)
    B = hcl.compute((1,), lambda _: finish(total), dtype=result)
    buffers = hcl.create_schedule([A, B]).module.buffers.values()
    types = [each.dtype for each in buffers if each.kind == "temporary"]
    assert max(types, key=lambda dtype: dtype.bits) == accumulator
