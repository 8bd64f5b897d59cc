"""Declaring, indexing and filling tensors."""

import resource

import numpy as np
import pytest

import hcl
from tests.lang.kernels import checked_run, final_values, raises_here, result, stage, trace
from tests.support import draw


def test_attributes_of_tensors_and_views():
    A = hcl.placeholder((3, 4, 5), "A", "uint8")
    assert (A.shape, A.dtype, A.type, A.name, A.axis) == ((3, 4, 5), "uint8", "uint8", "A", [])
    assert (A[0].shape, A[0][1].shape, A[0, 1].shape, A[0].dtype) == ((4, 5), (5,), (5,), "uint8")
    assert hcl.placeholder([2, np.int64(3)]).shape == (2, 3)


def test_tensors_hash_by_identity():
    A, B = hcl.placeholder((3,), "A"), hcl.placeholder((3,), "A")
    a, b = hcl.placeholder((), "a"), hcl.placeholder((), "a")
    assert len({A, B, A, a, b, a}) == 4
    assert A == A and A != B and {a: 1, b: 2}[b] == 2


def test_the_spellings_of_an_index_agree(target):
    def kernel(A):
        return hcl.compute(A.shape, lambda *at: A[at] + A[at[0]][at[1]] + A[at[0], at[1]])

    assert result(kernel, target, draw(2, 3)) == (draw(2, 3) * 3).tolist()


def test_a_view_reads_and_writes_its_tensor(target):
    def kernel(A):
        with hcl.for_(0, 2) as i:
            row = A[i]
            row[0] = row[1] + row[2]
        hcl.update(A[2], lambda x: x)

    rows = result(kernel, target, [[0, 1, 2], [0, 3, 4], [9, 9, 9]])
    assert rows == [[3, 1, 2], [7, 3, 4], [0, 1, 2]]


def test_augmented_assignment(target):
    def kernel(A):
        A[0] += 3
        A[1] -= 3
        A[2] *= 3
        A[3] //= 3
        A[4] %= 3
        A[5] <<= 2
        A[6] >>= 2
        A[7] ^= 3
        A[8] |= 3
        A[9] &= 3

    assert result(kernel, target, [10] * 10) == [13, 7, 30, 3, 1, 40, 2, 9, 11, 2]


def test_a_float_index_needs_a_cast(target):
    def kernel(A):
        position = hcl.scalar(1.75, dtype="float32")
        with raises_here(hcl.DTypeError, "cannot be a Float"):
            A[position]  # here
        with raises_here(hcl.DTypeError, "cannot be a Float"):
            A[0][position.v : 4]  # here
        A[0] = A[hcl.cast(hcl.Index(), position)]

    assert result(kernel, target, [0, 5]) == [5, 5]


def test_a_scalar_stands_for_its_element(target):
    def kernel(n, A):
        two = hcl.scalar(2)
        with hcl.for_(two, n) as i:
            A[i] = two * i - n
        A[two - 1] = n
        A[0] = hcl.select(two < n, two, 0) + hcl.cast("int8", n) + A[two]
        two.v += 1
        A[5] = two[0]

    assert result(kernel, target, 5, [0] * 6) == [6, 5, -1, 1, 3, 3]


def test_the_fields_of_a_struct_scalar_need_no_v(target):
    def kernel(A):
        pair = hcl.scalar((1, 2), dtype=hcl.Struct({"x": "int8", "y": "int8"}))
        pair.x = pair.y + 5
        A[0], A[1] = pair.v.x, pair.y

    assert result(kernel, target, [0, 0]) == [7, 2]


def test_v_is_for_one_element_only():
    A = hcl.placeholder((2,))
    with raises_here(hcl.TensorError, "for scalars"):
        _ = A.v  # here
    with raises_here(hcl.TensorError, "for scalars"):
        A.v = 1  # here


def test_a_scalar_placeholder_has_one_element():
    assert hcl.placeholder(()).shape == (1,)


def test_a_placeholder_inside_a_function_is_scratch_memory(target):
    def kernel(A):
        scratch = hcl.placeholder((2,))
        scratch[1] = A[0]
        return hcl.copy(scratch)

    assert result(kernel, target, [4]) == [0, 4]


def test_compute_has_the_default_type_not_the_expressions(target):
    hcl.init(hcl.Int(4))
    A = hcl.placeholder((2,), dtype=hcl.Float())
    schedule = hcl.create_schedule(A, lambda A: hcl.compute((2,), lambda x: A[x] * 2))
    assert checked_run(schedule, target, [1.75, 4.5])[1].tolist() == [3, -7]


def test_compute_accepts_zero_extents_and_no_dimensions(target):
    def kernel():
        return hcl.compute((0, 3), lambda y, x: 1), hcl.compute((), lambda: 4)

    empty, single = final_values(kernel, target)
    assert (empty.shape, single.tolist()) == ((0, 3), [4])


def test_compute_runs_in_row_major_order(target):
    def kernel():
        count = hcl.scalar(0)

        def next_number(y, x):
            count.v += 1
            return count

        return hcl.compute((2, 3), next_number)

    assert result(kernel, target) == [[1, 2, 3], [4, 5, 6]]


def test_a_body_may_hold_stages_and_statements(target):
    def kernel(A):
        def body(x, offset=10):
            shifted = hcl.compute(A.shape, lambda y: A[y] + x)
            with hcl.if_(shifted[x] < 0):
                hcl.return_(0)
            with hcl.for_(0, 3) as k, hcl.if_(shifted[x] == k):
                hcl.return_(-k)
            return shifted[x] + offset

        return hcl.compute(A.shape, body)

    assert result(kernel, target, [-5, 1, 7]) == [0, -2, 19]


def test_a_path_that_returns_nothing_gives_zero_or_leaves_the_element(target):
    def kernel(A):
        def positive(x):
            with hcl.if_(A[x] > 0):
                hcl.return_(A[x] * 2)

        doubled = hcl.compute(A.shape, positive)
        hcl.update(A, positive)
        return doubled

    updated, computed = final_values(kernel, target, [-1, 2])
    assert (updated.tolist(), computed.tolist()) == ([-1, 4], [0, 4])


@pytest.mark.parametrize(
    ("shape", "body", "message"),
    [
        (3, lambda x: x, "a shape is a tuple"),
        ([3], lambda x: x, "a shape is a tuple"),
        ((2.0,), lambda x: x, "Python integers"),
        ((-1,), lambda x: x, "from 0 up"),
        ((1 << 30, 1 << 30), lambda y, x: x, "more than"),
        ((3,), lambda y, x: x, "one index for each"),
        ((3, 3), lambda x: x, "one index for each"),
        ((3,), 0, "a function of its indices"),
        ((3,), lambda x: None, "returns no value"),
    ],
)
def test_a_malformed_compute_is_refused(shape, body, message):
    with raises_here(hcl.APIError, message):
        hcl.compute(shape, body)  # here


def test_update_sees_what_it_has_already_written(target):
    def kernel(A):
        assert hcl.update(A, lambda x: hcl.select(x > 0, A[x - 1], 0) + A[x]) is A

    assert result(kernel, target, draw(6)) == np.cumsum(draw(6)).tolist()


def test_mutate_takes_traced_extents_and_ignores_results(target):
    def kernel(n, A):
        def body(y, x):
            n.v = 0
            A[y, x] = y * 10 + x + 1
            return A[y, x]

        hcl.mutate((2, n - 1), body)

    assert result(kernel, target, 3, np.zeros((2, 3))) == [[1, 2, 0], [11, 12, 0]]


def test_return_ends_one_step_of_a_mutate(target):
    def kernel(A):
        def body(x):
            with hcl.if_(x == 1):
                hcl.return_()
            A[x] = 1

        hcl.mutate((3,), body)

    assert result(kernel, target, [0, 0, 0]) == [1, 0, 1]


def test_a_scalar_starts_afresh_each_time(target):
    def kernel(A):
        with hcl.for_(0, 3) as i:
            total = hcl.scalar(init_val=i)
            total.v += hcl.scalar() + hcl.scalar(init=1) + A[i]
            A[i] = total

    assert result(kernel, target, [10, 20, 30]) == [11, 22, 33]


@pytest.mark.parametrize("convert", [list, np.array])
def test_constants_are_converted_like_host_arrays(target, convert):
    data = convert([[1.3, -2.8], [9.6, 0.1]])
    expected = hcl.cast_np(data, "fixed6_2")

    def kernel():
        table = hcl.const_tensor(data, "table", "fixed6_2")
        return hcl.compute((2, 2), lambda y, x: table[y, x], dtype="float64")

    assert result(kernel, target) == expected.tolist()


def test_a_constant_cannot_be_written_but_its_copy_can(target):
    def kernel():
        table = hcl.const_tensor([1, 2], dtype="uint2")
        with raises_here(hcl.APIError, "is a constant"):
            table[0] = 3  # here
        first, second = hcl.copy(table), hcl.operation.copy(np.array([5, 6]))
        first[0] = 7
        second[1] += first[0]
        return first, second

    assert [each.tolist() for each in final_values(kernel, target)] == [[3, 2], [5, 9]]


def test_a_tensor_outlives_its_branch_or_stage(target):
    def kernel(A):
        with stage():
            B = hcl.compute((2,), lambda x: A[x] + 1)
        with hcl.if_(A[0] > 0):
            C = hcl.compute((2,), lambda x: B[x] * 2)
        with hcl.elif_(A[0] < 0):
            A[0] = hcl.scalar(9)
        with hcl.if_(A[0] == 1):
            A[1] = C[1]

    assert result(kernel, target, [1, 4]) == [1, 10]
    assert result(kernel, target, [-1, 4]) == [9, 4]


def test_a_tensor_and_a_variable_end_with_their_loop():
    A = hcl.placeholder((2,))
    with hcl.for_(0, 2) as i:
        inner = hcl.scalar(i, "inner")
    with raises_here(hcl.APIError, "inner .* ended with the loop"):
        A[0] = inner.v  # here
    with raises_here(hcl.APIError, "outside its loop"):
        A[0] = i  # here


@pytest.mark.parametrize("target", ["cpu", "fpga-sim"])
def test_tensors_declared_in_a_loop_do_not_pile_up(target):
    def kernel(A):
        with hcl.for_(0, 1000) as i:
            megabyte = hcl.compute((1 << 18,), lambda x: x + i)
            A[0] += megabyte[A[1]]

    built, data = hcl.build(trace(kernel, 2), target), np.array([0, 5], np.int32)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    built(data)
    assert data[0] == sum(range(5, 1005))
    assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before < 200_000
