"""Expressions are exact until a named type narrows them, and an unnamed type loses nothing."""

import operator

import numpy as np
import pytest

import hcl
from hcl import ops
from hcl.passes.lower.calls import plan_calls
from tests.support import run

I32, I64, U8, F32 = hcl.Int(32), hcl.Int(64), hcl.UInt(8), hcl.Float(32)


def trace(kernel, *inputs):
    """Each input is (data, dtype)."""
    return hcl.create_schedule([hcl.placeholder(np.shape(d), dtype=t) for d, t in inputs], kernel)


def last(target, kernel, *inputs):
    return run(trace(kernel, *inputs), target, *(data for data, _ in inputs))[-1].tolist()


def over(reduction, term=lambda x: x):
    return lambda A: reduction(term(A[r := hcl.reduce_axis(0, len(A))]), r)


def added(start):
    return hcl.reducer(start, lambda value, total: total + value)


def xorshift(x, wrap=lambda value: value):
    x = wrap(x ^ (x << 13))
    x = x ^ (x >> 17)
    return wrap(x ^ (x << 5))


def word(value):
    return value % 2**32


EXACT = {
    "sum of int64": (over(hcl.sum), [2**40, 1, 2], I64, 2**40 + 3),
    "sum past 32 bits": (over(hcl.sum), [2**30] * 3, I32, 3 * 2**30),
    "mean of large values": (lambda A: over(hcl.sum)(A) // 3, [2**30] * 3, I32, 2**30),
    "high half of a sum": (lambda A: over(hcl.sum)(A) >> 8, [2**30] * 3, I32, 3 * 2**22),
    "sum of shifted bytes": (over(hcl.sum, lambda x: x << 4), [255, 255], U8, 8160),
    "max of uint32": (over(hcl.max), [3 * 10**9, 1, 2], "uint32", 3 * 10**9),
    "min of int64": (over(hcl.min), [2**40, 2**41], I64, 2**40),
    "reducer of uint32": (over(added(0)), [3 * 10**9] * 3, "uint32", 9 * 10**9),
    "difference of bytes": (lambda A: hcl.abs(A[0] - A[1]), [3, 5], U8, 2),
    "difference of tests": (lambda A: (A[0] > 4) - (A[1] > 4), [3, 5], U8, -1),
    "negated byte": (lambda A: -A[0], [3], U8, -3),
    "negated lowest": (lambda A: -A[0], [-(2**31)], I32, 2**31),
    "lowest over -1": (lambda A: A[0] // A[1], [-128, -1], "int8", 128),
    "integer square": (lambda A: A[0] ** 2, [4097], I32, 4097**2),
    "traced exponent": (lambda A: A[0] ** A[1], [3, 39], "int8", 3**39),
    "a power less one": (lambda A: 2 ** A[0] - 1, [60], I32, 2**60 - 1),
    "a negative exponent": (lambda A: 2 ** A[0] * 4, [-1], "int8", 2),
    "a chosen power": (lambda A: hcl.select(A[0] > 0, 3 ** A[0], 1), [39], "int8", 3**39),
    "a guarded power": (lambda A: hcl.select(A[0] < 1, 3 ** A[A[0]], 1), [39], "int8", 1),
    "a sum of powers": (over(hcl.sum, lambda x: 2**x), [60, 0], U8, 2**60 + 1),
    "a modular power": (lambda A: A[0] ** A[1] % 1000, [3, 200], U8, 3**200 % 1000),
    "reducer of int32": (lambda A: over(added(0))(A) * 2, [2**30] * 3, I32, 3 * 2**31),
    "product of bytes": (over(hcl.reducer(1, operator.mul)), [255] * 5, U8, 255**5),
    "complement of a sum": (lambda A: ~(A[0] + A[1]), [3, 4], U8, -8),
    "complement of a field": (lambda A: (2**40 - 1) & ~(A[0] << 8), [1], U8, 2**40 - 257),
    "root of a large int32": (lambda A: hcl.sqrt(A[0]), [46339**2 - 1], I32, 46338),
    "logarithm of a large int32": (lambda A: hcl.log2(A[0]), [2**30 - 1], I32, 29),
    "joined bytes": (lambda A: (A[0] << 8) | A[1], [3, 5], U8, 773),
    "joined nibbles": (lambda A: (A[0] << 6) | A[1], [255, 5], U8, 255 * 64 + 5),
    "joined words": (lambda A: (A[0] << 24) | A[1], [2**31, 5], "uint32", 2**55 + 5),
    "a mask of traced length": (lambda A: (1 << A[0]) - 1, [40], I32, 2**40 - 1),
    "a shifted sum": (lambda A: ((A[0] + A[1]) << 4) >> 2, [255, 255], U8, 2040),
    "a shifted byte compared": (lambda A: (A[0] << 4) > 300, [20], U8, 1),
    "a shifted byte as a test": (lambda A: hcl.not_(A[0] << 4), [16], U8, 0),
    "popcount of two bits": (lambda A: hcl.popcount(A[0]), [-1], "int2", 2),
    "whole quotient": (lambda A: A[0] // A[1] * 4, [7.5, 2], "fixed8_2", 12),
    "integer beside a float": (lambda A: A[0] > hcl.cast(F32, 2**24), [2**24 + 1], I32, 1),
    "int64 beside a float": (lambda A: A[0] == 2.0**60, [2**60 + 1], I64, 0),
    "tiny constant": (lambda A: A[0] * 2.0**-200 * 2.0**200, [3], F32, 3),
}


@pytest.mark.parametrize("name", EXACT)
def test_an_expression_is_exact_until_a_named_type_narrows_it(target, name):
    formula, data, dtype, want = EXACT[name]

    def kernel(A):
        return hcl.compute((1,), lambda _: formula(A), dtype=I64)

    assert last(target, kernel, (data, dtype)) == [want]


def test_a_difference_of_indices_keeps_its_sign_beside_a_byte(target):
    def kernel(A):
        return hcl.compute((2, 1), lambda y, x: (x - y) * A[0], dtype=I64)

    assert last(target, kernel, ([10], U8)) == [[0], [-10]]


def test_a_hash_that_stays_in_its_own_width_wraps(target):
    def forms(x, step, wrap):
        return step(x), step(step(x)), step(x) % 1000, step(x ^ 0x9E3779B9), wrap(step(x) * 33)

    def kernel(A, out):
        called = hcl.def_([()])(lambda x: xorshift(x))
        for at, value in enumerate([*forms(A[0], xorshift, lambda x: x), called(called(A[0]))]):
            out[at] = value

    want = forms(2**31 + 9, lambda x: xorshift(x, word), word)
    assert last(target, kernel, ([2**31 + 9], "uint32"), ([0] * 6, "uint32")) == [*want, want[1]]


@pytest.mark.parametrize("dtype", [I64, "float64"])
def test_a_wrapped_shift_that_reaches_a_wider_result_is_refused(dtype):
    A = hcl.placeholder((1,), dtype="uint32")
    for formula in (
        xorshift,
        lambda x: (x << 16) // 3,
        lambda x: ((x << 4) >> 1) + 1,
        lambda x: hcl.popcount(x << 4),
    ):
        with pytest.raises(hcl.DTypeError, match="wraps at 32 bits"):
            hcl.compute((1,), lambda i: formula(A[i]), dtype=dtype)
        hcl.compute((1,), lambda i: hcl.cast(A.dtype, formula(A[i])), dtype=dtype)


def scaled_by(values):
    return lambda A: A[0] * hcl.const_tensor(values)[0]


def two_returns(A):
    with hcl.if_(A[0] > 0):
        hcl.return_(A[0])
    hcl.return_(0.5)


UNNAMED = {
    "float": (lambda A: A[0] * 0.5, [1.5], F32, 0.75, "float32"),
    "fraction of an integer": (lambda A: A[0] * 0.5, [3], I32, 1.5, "float64"),
    "fixed point": (lambda A: A[0] * A[0], [7.25], "fixed8_2", 7.25**2, "fixed16_4"),
    "int64": (lambda A: A[0], [2**40], I64, 2**40, "int64"),
    "uint32": (lambda A: A[0] + A[0], [2**32 - 1], "uint32", 2**33 - 2, "int64"),
    "few bits of uint32": (lambda A: A[0] >> 8, [2**32 - 1], "uint32", 2**24 - 1, "int32"),
    "large constant": (lambda A: A[0] + 2**40, [1], U8, 2**40 + 1, "int64"),
    "widened by a cast": (lambda A: hcl.cast(I64, A[0]) * A[0], [2**20], I32, 2**40, "int64"),
    "bytes": (lambda A: A[0] << 4, [255], U8, 4080, "int32"),
    "a byte in the top place": (lambda A: A[0] << 24 | A[0], [200], U8, 200 << 24 | 200, "int64"),
    "halves of uint32": (
        lambda A: (A[0] >> 1) + (A[0] >> 1) + 2,
        [2**32 - 1],
        "uint32",
        2**32,
        "int64",
    ),
    "int32 wraps": (lambda A: A[0] + A[0], [2**30], I32, -(2**31), "int32"),
    "constants": (scaled_by(np.array([0.25])), [8], F32, 2, "float64"),
    "wide constants": (scaled_by([2**40]), [2], U8, 2**41, "int72"),
    "copy": (lambda A: A[0] * hcl.copy([0.25])[0], [2], U8, 0.5, "float64"),
    "scalar": (lambda A: hcl.scalar(A[0]).v, [0.25], F32, 0.25, "float32"),
    "reducer": (over(added(0.0)), [0.5, 0.25, 0.75], F32, 1.5, "float32"),
    "reducer of fixed point": (over(added(0)), [7.25] * 8, "fixed6_2", 58, "fixed34_2"),
    "function": (lambda A: hcl.def_([()])(lambda x: -x * 0.5)(A[0]), [3], U8, -1.5, "float64"),
    "two returns": (two_returns, [-1], I32, 0.5, "float64"),
}


@pytest.mark.parametrize("name", UNNAMED)
def test_a_type_that_nobody_named_loses_nothing(target, name):
    formula, data, dtype, want, inferred = UNNAMED[name]
    schedule = trace(lambda A: hcl.compute((1,), lambda _: formula(A)), (data, dtype))
    assert run(schedule, target, data)[-1].tolist() == [want]
    assert schedule.module.params[-1].dtype == inferred


def test_a_type_given_to_init_is_named():
    hcl.init(I32)
    assert last("cpu", lambda A: hcl.compute((1,), lambda i: A[i] * 0.5), ([3], F32)) == [1]


@pytest.mark.parametrize(
    ("dtype", "advice"), [(F32, "Float"), (I64, "Int"), ("uint32", "Int"), ("fixed8_2", "Fixed")]
)
def test_a_store_that_an_unnamed_type_would_truncate_is_refused(dtype, advice):
    A = hcl.placeholder((2,), dtype=dtype)
    zeros = hcl.compute((2,), lambda i: 0)
    for tensor in (hcl.scalar(0), zeros, hcl.copy(zeros), hcl.placeholder((2,))):
        with pytest.raises(hcl.DTypeError, match=rf"Declare it with dtype=hcl\.{advice}\("):
            tensor[0] += A[0]
    product = hcl.reducer(1, lambda value, total: total * value * 0.5**0)
    with pytest.raises(hcl.DTypeError, match="reducer"):
        A[0] = over(product, lambda x: hcl.cast(I64, x))(A)


def test_an_unnamed_counter_takes_small_parts_of_wide_values():
    def parts(x, popcount):
        return [x & 1, x >> 60, x % 10, popcount(x)]

    def kernel(A):
        total = hcl.scalar(0)
        for part in parts(A[0], hcl.popcount):
            total.v = total.v + part + 1
        with pytest.raises(hcl.DTypeError):
            total.v += A[0] >> 32
        with pytest.raises(hcl.DTypeError):
            total.v += hcl.cast(I64, total.v)
        return total

    want = sum(parts(2**64 - 1, int.bit_count)) + 4
    assert last("interpreter", kernel, ([2**64 - 1], "uint64")) == [want]


def test_a_long_sum_of_powers_is_exact():
    def kernel(A):
        return hcl.compute((1,), lambda _: sum([2 ** A[0]] * 1200) + 1, dtype="uint64")

    assert last("interpreter", kernel, ([53], "uint6")) == [1200 * 2**53 + 1]


@pytest.mark.parametrize("data", [[2**40, -1], [2**32 - 1], [2**70]])
def test_an_array_with_no_named_type_keeps_its_integers(data):
    assert hcl.asarray(data).asnumpy().tolist() == data
    assert hcl.asarray(np.zeros(2, np.int64)).dtype == I32


def test_a_sum_that_a_function_returns_is_narrowed_to_its_destination():
    def kernel(A):
        dot = hcl.def_([(64,)])(lambda row: over(hcl.sum, lambda x: x * x)(row))
        return hcl.compute((1,), lambda _: dot(A[0]) + dot(A[1]), dtype=I32)

    module = plan_calls(trace(kernel, (np.zeros((2, 64)), I32)).module)
    assert {each.dtype for scope in module.scopes for each in scope.buffers.values()} == {I32}


def test_a_loop_variable_with_int32_bounds_fits_an_unnamed_scalar():
    def kernel(A):
        total = hcl.scalar(0)
        with hcl.for_(0, A[0] * 2) as i, hcl.for_(0, A[0] * 4, 2) as j:
            total.v += i * j
        return total

    assert last("interpreter", kernel, ([1], I32)) == [2]


BYTES, IMAGE = ([100, 100], "int8"), (np.full((1, 1, 2, 2), 100), "int8")
OPERATIONS = {
    "matmul": (ops.matmul, [([[100, 100]], "int8"), ([[2], [2]], "int8")], [[400]]),
    "matmul of int16": (ops.matmul, [([-(2**15)] * 4, "int16")] * 2, [2**32]),
    "integers by floats": (ops.matmul, [BYTES, ([0.25, 0.125], F32)], [37.5]),
    "linear": (ops.linear, [BYTES, ([[2, 2]], "int8"), ([0.5], "fixed8_2")], [400.5]),
    "conv2d": (ops.conv2d, [IMAGE, IMAGE], [[[[40000]]]]),
    "cumsum": (lambda A: ops.cumsum(A, 0), [BYTES], [100, 200]),
    "pooled sum": (lambda A: ops.avg_pool2d(A, 2, divisor_override=1), [IMAGE], [[[[400]]]]),
    "scatter_reduce": (
        lambda A, at: ops.scatter_reduce(A, 0, at, A, "sum"),
        [BYTES, ([0, 0], I32)],
        [300, 100],
    ),
    "scattered fractions": (
        lambda A, at, B: ops.scatter(A, 0, at, B),
        [BYTES, ([1], I32), ([0.5], F32)],
        [100, 0.5],
    ),
    "softmax": (ops.softmax, [([0.25], "fixed8_7")], [1]),
    "layer_norm": (lambda A: ops.layer_norm(A, 2, eps=0), [([0, 2], "ufixed8_4")], [-1, 1]),
    "interpolate": (
        lambda A: ops.interpolate(A, 2, mode="linear"),
        [([[[2**24 + 1]]], I32)],
        [[[2**24 + 1] * 2]],
    ),
}


@pytest.mark.parametrize("name", OPERATIONS)
def test_an_operation_does_not_wrap(target, name):
    operation, inputs, want = OPERATIONS[name]
    assert last(target, operation, *inputs) == want


def test_an_operation_refuses_what_its_result_cannot_hold():
    A = hcl.placeholder((4,), dtype=U8)
    with pytest.raises(hcl.HCLError, match="300"):
        ops.pad(A, (1, 1), value=300)
    with pytest.raises(hcl.DTypeError, match="dtype"):
        ops.scan(A, 0, lambda total, value: total * value)
