"""`sum`, `max`, `min`, and reducers of values and of tensors."""

import numpy as np
import pytest

import hcl
from tests.lang.kernels import checked_run, final_values, raises_here, result, trace
from tests.support import draw, reads


def reduced(reduce, target, data, dtype, out="int64", **options):
    def kernel(A):
        r = hcl.reduce_axis(0, len(data))
        return hcl.compute((1,), lambda _: reduce(A[r], axis=r, **options), dtype=out)

    schedule = hcl.create_schedule(hcl.placeholder((len(data),), dtype=dtype), kernel)
    return checked_run(schedule, target, data)[1].item()


def test_an_axis_is_half_open_and_reusable(target):
    r = hcl.reduce_axis(1, 4, "r")

    def kernel(A):
        def body(y):
            return hcl.sum(A[y, r], axis=r) * 2 + hcl.max(A[y, r], axis=r) - hcl.min(A[y, r], r)

        return hcl.compute((3,), body)

    part = draw(3, 5)[:, 1:4]
    assert result(kernel, target, draw(3, 5)) == (part.sum(1) * 2 + np.ptp(part, 1)).tolist()


def test_bounds_may_be_traced(target):
    def kernel(n, A):
        def body(x):
            r = hcl.reduce_axis(x, n)
            return hcl.sum(A[r], axis=r)

        return hcl.compute(A.shape, body)

    assert result(kernel, target, 3, [1, 2, 4, 8, 16]) == [7, 6, 4, 0, 0]


def test_axes_run_outermost_first_and_the_new_value_comes_first(target):
    def kernel(A):
        digits = hcl.reducer(9, lambda new, so_far: so_far * 10 + new)
        y, x = hcl.reduce_axis(0, 2), hcl.reduce_axis(0, 2)
        A[2, 0] = digits(A[y, x], axis=[y, x])
        A[2, 1] = digits(A[y, x], axis=(x, y))

    assert result(kernel, target, [[1, 2], [3, 4], [0, 0]])[2] == [91234, 91324]


def test_where_skips_steps_without_reading(target):
    def kernel(A):
        r = hcl.reduce_axis(-1, 2)
        return hcl.compute(
            (4,), lambda x: hcl.sum(A[x + r], axis=r, where=hcl.and_(x + r >= 0, x + r < 4))
        )

    assert result(kernel, target, [1, 2, 4, 8]) == [3, 7, 14, 12]


def test_the_start_may_be_an_expression_or_a_scalar(target):
    def kernel(A):
        r, start = hcl.reduce_axis(0, 2), hcl.scalar(100)
        from_scalar = hcl.reducer(init_val=start, freduce=lambda x, y: x + y)

        def body(x):
            return hcl.reducer(x * 10, lambda x, y: x + y)(A[r], r) + from_scalar(A[r], r)

        return hcl.compute((2,), body), start

    _, totals, start = final_values(kernel, target, [1, 2])
    assert (totals.tolist(), start.tolist()) == ([106, 116], [100])


def test_a_named_accumulator_is_cast_at_every_step(target):
    add = hcl.reducer(0, lambda x, y: x + y, hcl.Int(32))
    narrow = hcl.reducer(0, lambda x, y: x + y, hcl.UInt(2))
    assert reduced(add, target, [0.75, 0.75, 1.5], "float32") == 1
    assert reduced(narrow, target, [3, 3, 3], "int32") == 1


def test_a_call_may_override_the_accumulator_type(target):
    def kernel(A):
        r, add = hcl.reduce_axis(0, 3), hcl.reducer(0, lambda x, y: x + y, "uint2")
        A[0], A[1] = add(A[2], r, dtype="uint3"), hcl.sum(A[2], r, name="total", dtype="int4")

    assert result(kernel, target, [0, 0, 3]) == [1, -7, 3]


def test_freduce_may_hold_statements(target):
    def count(x, total):
        with hcl.if_(x > 5):
            hcl.return_(total + 10)
        with hcl.elif_(x > 0):
            step = hcl.scalar(1)
            hcl.return_(total + step)

    assert reduced(hcl.reducer(0, count), target, [7, 1, -3, 9], "int32") == 21


def test_integers_add_up_exactly_whatever_the_default_type(target):
    big = [2**31 - 1, 1]
    assert reduced(hcl.sum, target, [127, 127], "int8") == 254
    assert reduced(hcl.sum, target, big, "int64") == 2**31
    hcl.init(hcl.Int(8))
    assert reduced(hcl.sum, target, [127, 127], "int8") == 254
    hcl.init(hcl.Int(40))
    assert reduced(hcl.sum, target, big, "int32") == 2**31


@pytest.mark.parametrize("dtype", ["float32", "fixed6_2", "ufixed5_2"])
def test_fractions_survive_a_sum(target, dtype):
    assert reduced(hcl.sum, target, [7.25, 7.5, 7.75, 0.25], dtype, "float64") == 22.75


def test_extremes_start_at_the_end_of_each_type(target):
    assert reduced(hcl.max, target, [-3e20, -2e20], "float64", "float64") == -2e20
    assert reduced(hcl.min, target, [3e20, 2e20], "float64", "float64") == 2e20
    assert reduced(hcl.max, target, [-(2**31)], "int32") == -(2**31)
    assert reduced(hcl.min, target, [1.5, 2.25], "fixed8_2", "float64") == 1.5
    assert reduced(hcl.min, target, [1], "int8", where=False) == 2**31 - 1


def test_a_reduction_stands_wherever_a_value_does(target):
    def kernel(A, B):
        r = hcl.reduce_axis(0, 2)
        total = hcl.sum(A[r], axis=r)
        with hcl.while_(total < 4):
            A[0] += 1
        total = hcl.sum(A[r], axis=r)
        with hcl.if_(total == 0):
            B[2] = -1
        with hcl.elif_(total == 4), hcl.for_(0, total):
            B[total - 2] += 5

    assert result(kernel, target, [0, 1], [0, 0, 0]) == [0, 0, 20]


def test_nested_reductions_may_share_an_axis(target):
    def kernel(A):
        r, k = hcl.reduce_axis(0, 3), hcl.reduce_axis(0, 3)

        def body(y):
            largest = hcl.max(A[y, r], axis=r)
            return hcl.sum(largest - A[y, r] + hcl.min(A[r, k], axis=k), axis=r)

        return hcl.compute((3,), body)

    a = draw(3, 3)
    assert result(kernel, target, a) == (a.max(1) * 3 - a.sum(1) + a.min(1).sum()).tolist()


def test_an_inner_reduction_that_ignores_the_axis_runs_once():
    def kernel(A):
        r, k = hcl.reduce_axis(0, 50), hcl.reduce_axis(0, 50)
        return hcl.compute((1,), lambda _: hcl.sum(A[k] - hcl.max(A[r], axis=r), axis=k))

    built, out = hcl.build(trace(kernel, 50), "fpga-sim"), np.zeros(1, np.int32)
    built(draw(50), out)
    assert (out[0], reads(built, "A")) == ((draw(50) - draw(50).max()).sum(), 100)


def test_an_inner_reduction_does_not_run_for_steps_that_are_skipped(target):
    def kernel(n, A):
        r, k, some = hcl.reduce_axis(0, 2), hcl.reduce_axis(0, 2), hcl.reduce_axis(0, n)
        faulty = hcl.sum(A[r] / n, axis=r)
        A[0] = hcl.sum(faulty, axis=some) + hcl.sum(faulty, axis=k, where=n != 0)
        A[1] = hcl.sum(hcl.select(n != 0, hcl.sum(A[r] / n, axis=r), 4), axis=k)

    assert result(kernel, target, 0, [1, 1]) == [0, 8]


def test_a_long_chain_of_reductions(target):
    def kernel(A):
        r, value = hcl.reduce_axis(0, 2), 1
        for _ in range(150):
            value = hcl.max(A[r] + value, axis=r)
        A[0] = value

    assert result(kernel, target, [1, 2]) == [301, 2]


def insert_in_order(x, best):
    with hcl.for_(0, best.shape[0]) as i, hcl.if_(x < best[i]):
        with hcl.for_(best.shape[0] - 1, i, -1) as j:
            best[j] = best[j - 1]
        best[i] = x
        hcl.break_()


def test_each_reduction_gets_a_fresh_copy_of_a_tensor(target):
    def kernel(A):
        start = hcl.compute((3,), lambda x: 1000)
        least, r = hcl.reducer(start, insert_in_order), hcl.reduce_axis(0, 6)
        by_column = hcl.compute((3, 4), lambda _k, c: least(A[r, c], axis=r))
        by_row = hcl.compute((4, 3), lambda c, _k: least(A[r, c], axis=r, where=r != 0))
        return start, by_column, by_row

    a, start, by_column, by_row = final_values(kernel, target, draw(6, 4))
    assert start.tolist() == [1000] * 3
    np.testing.assert_array_equal(by_column, np.sort(a, 0)[:3])
    np.testing.assert_array_equal(by_row, np.sort(a[1:], 0)[:3].T)


def test_a_tensor_accumulator_of_two_dimensions_over_two_axes(target):
    def kernel(A):
        def tally(x, counts):
            counts[x / 2, x % 2] += 1

        histogram = hcl.reducer(hcl.const_tensor([[0, 0], [0, 0]]), tally)
        y, x = hcl.reduce_axis(0, 2), hcl.reduce_axis(0, 3)
        return hcl.compute((2, 2), lambda _y, _x: histogram(A[y, x], axis=[y, x]))

    assert result(kernel, target, [[0, 3, 3], [1, 3, 0]]) == [[2, 1], [0, 3]]


def test_underscores_must_match_the_accumulator():
    A, r = hcl.placeholder((6, 4)), hcl.reduce_axis(0, 6)
    least = hcl.reducer(hcl.compute((3,), lambda x: 1000), insert_in_order)
    with raises_here(hcl.APIError, "start the names of 1"):
        hcl.compute((3, 4), lambda k, c: least(A[r, c], axis=r))  # here
    with raises_here(hcl.APIError, "start the names of 1"):
        hcl.compute((3, 4), lambda _k, _c: least(A[r, 0], axis=r))  # here
    with raises_here(hcl.APIError, "may only index the result"):
        hcl.compute((3, 4), lambda _k, c: least(A[r, _k], axis=r))  # here


def test_a_wrong_axis_is_refused():
    A, r, other = hcl.placeholder((4,)), hcl.reduce_axis(0, 4), hcl.reduce_axis(0, 4, "other")
    for axis in (0, [r, r], A[1]):
        with raises_here(hcl.APIError, "result of hcl.reduce_axis"):
            hcl.max(A[r], axis)  # here
    with raises_here(hcl.APIError, "other .* has no value here"):
        A[0] = hcl.sum(A[other], axis=r)  # here
    with raises_here(hcl.APIError, "start value and a function"):
        hcl.reducer(0)  # here
