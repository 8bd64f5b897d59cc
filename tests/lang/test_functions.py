"""`def_` and `return_`."""

import numpy as np
import pytest

import hcl
from tests.lang.kernels import checked_run, final_values, raises_here, result, stage, trace
from tests.support import draw


def test_a_call_with_no_value_is_a_statement(target):
    def kernel(A, B):
        @hcl.def_([A.shape, B.shape, ()])
        def step(source, dest, x):
            dest[x] = source[x] + 1

        with hcl.for_(0, 3) as i:
            assert step(A, B, i) is None
        step(B, B, x=0)

    assert result(kernel, target, [1, 2, 3], [0, 0, 0]) == [3, 3, 4]


def test_scalars_go_by_value_and_tensors_by_reference(target):
    def kernel(A):
        @hcl.def_([(), (1,), (2,)])
        def change(value, cell, row):
            cell.v = 5
            row[0] = 6
            row[1] = value + cell

        n = hcl.scalar(1)
        change(n, n, A[n])
        A[0, 0] = n

    assert result(kernel, target, np.zeros((2, 2))) == [[5, 0], [6, 6]]


def test_a_value_may_be_passed_for_a_tensor_of_one_element(target):
    def kernel(A):
        @hcl.def_([(1,)])
        def doubled(cell):
            cell[0] *= 2
            return cell[0]

        r = hcl.reduce_axis(0, 2)
        A[2] = hcl.sum(doubled(A[r]), axis=r)

    assert result(kernel, target, [1, 2, 0]) == [1, 2, 6]


def test_omitted_types_come_from_each_call(target):
    @hcl.def_()
    def half(x):
        return x / 2

    def kernel(A):
        assert half(hcl.cast("uint8", A[0])).dtype == hcl.Int(9)
        return hcl.compute((1,), lambda x: half(A[x]) + half(A[x] * 1.0), dtype="float32")

    assert result(kernel, target, [7]) == [6.5]


def test_declared_types_convert_arguments_and_results(target):
    def kernel(A):
        @hcl.def_([A.shape, ()], [hcl.UInt(2), "uint3"])
        def add(T, x):
            hcl.return_(T[0] + x)

        @hcl.def_([()], "int32", ret_dtype=hcl.UInt(4))
        def same(x):
            hcl.return_(x)

        A[1], A[2] = add(A, 13), same(A[0] * 3)

    assert result(kernel, target, [7, 0, 0]) == [7, 3 + 5, 21 % 16]


def test_returns_of_several_types_share_one(target):
    def kernel(A):
        @hcl.def_()
        def pick(x):
            with hcl.if_(x > 0):
                hcl.return_(hcl.cast("uint8", x))
            with hcl.elif_(x < 0):
                hcl.return_(-0.5)

        return hcl.compute(A.shape, lambda x: pick(A[x]), dtype="float32")

    assert result(kernel, target, [200, -1, 0]) == [200, -0.5, 0]


def test_return_leaves_branches_loops_and_stages_at_once(target):
    def kernel(A):
        steps = hcl.scalar(0)

        @hcl.def_([A.shape, ()])
        def find(T, wanted):
            with stage(), hcl.for_(0, 2) as y:
                x = hcl.scalar(0)
                with hcl.while_(x < 2):
                    steps.v += 1
                    with hcl.if_(T[y, x] == wanted):
                        hcl.return_(y * 2 + x)
                    x.v += 1
            hcl.return_(-1)

        return hcl.compute((3,), lambda k: find(A, k)), steps

    _, found, steps = final_values(kernel, target, [[5, 0], [2, 2]])
    assert (found.tolist(), steps.tolist()) == ([1, -1, 2], [2 + 4 + 3])


@pytest.mark.parametrize("exits", [1, 3, 20])
def test_any_number_of_early_returns(target, exits):
    def kernel(A):
        @hcl.def_([()])
        def classify(x):
            for bound in range(exits):
                with hcl.if_(x <= bound):
                    hcl.return_(bound)
            return 99

        hcl.update(A, lambda x: classify(A[x]))

    data = [-1, 0, 2, 19, 20]
    assert result(kernel, target, data) == [max(x, 0) if x < exits else 99 for x in data]


def test_a_bare_return_ends_a_statement(target):
    def kernel(A):
        @hcl.def_([()])
        def mark(x):
            with hcl.if_(A[x] < 0):
                hcl.return_()
            A[x] = 1

        hcl.mutate(A.shape, mark)

    assert result(kernel, target, [-4, 4]) == [-4, 1]


def test_functions_call_functions_and_declare_stages(target):
    def kernel(A, B):
        @hcl.def_([A.shape, ()])
        def prefix_sum(T, end):
            total = hcl.scalar(0)
            with hcl.for_(0, end + 1) as i:
                total.v += T[i]
            hcl.return_(total)

        @hcl.def_([A.shape, B.shape])
        def scan(source, dest):
            squares = hcl.compute(source.shape, lambda x: source[x] * source[x], "squares")
            hcl.update(dest, lambda x: prefix_sum(squares, x) - prefix_sum(source, x))

        scan(A, B)

    a = draw(5)
    assert result(kernel, target, a, a) == np.cumsum(a * a - a).tolist()


def test_a_call_runs_where_it_is_written(target):
    def kernel(A):
        @hcl.def_()
        def tick():
            with hcl.for_(0, 1):
                A[0] += 1
            return A[0]

        number = tick()
        A[1] = number + number
        A[2] = A[0] * 100 + tick() * 10 + A[0]
        with hcl.while_(tick() < 5):
            A[3] += 1

    assert result(kernel, target, [0] * 4) == [5, 2, 122, 2]


def test_a_call_with_effects_runs_at_every_step_of_a_reduction(target):
    def kernel(A):
        @hcl.def_()
        def tick():
            A[0] += 1
            return A[0]

        r = hcl.reduce_axis(0, 3)
        A[1] = A[0] * 100 + hcl.sum(tick(), axis=r)

    assert result(kernel, target, [1, 0]) == [4, 109]


def test_a_function_may_return_tensors(target):
    @hcl.def_()
    def scaled(T, factor):
        return hcl.compute(T.shape, lambda x: T[x] * factor, "scaled")

    @hcl.def_()
    def both(T):
        return scaled(T, 2), hcl.update(T, lambda x: T[x] + 1)

    def kernel(A):
        twice, same = both(A)
        assert same is A
        return twice, scaled(twice, A[0])

    values = final_values(kernel, target, [2, 5])
    assert [each.tolist() for each in values] == [[3, 6], [4, 10], [12, 30]]


def test_variadic_default_and_keyword_parameters(target):
    def kernel(A):
        @hcl.def_()
        def total(first, *rest, negate=False):
            return -sum(rest, first) if negate else sum(rest, first)

        @hcl.def_([(), ()])
        def shifted(x, by=2):
            return x << by

        A[0] = total(A[0], A[1], 3, negate=True) + shifted(A[1])

    assert result(kernel, target, [1, 2]) == [2, 2]


def test_a_function_at_top_level(target):
    A = hcl.placeholder((3,))
    square = hcl.def_([()], name="square", arg_names=["side"])(lambda x: x * x)
    B = hcl.compute((3,), lambda x: square(A[x]))
    assert (square.name, square.side.name) == ("square", "side")
    assert checked_run(hcl.create_schedule([A, B]), target, [1, 2, 3])[1].tolist() == [1, 4, 9]


def test_a_primitive_reaches_every_call(target):
    def kernel(A, B):
        @hcl.def_()
        def bump(T):
            hcl.update(T, lambda x: T[x] + x, "U")

        bump(A)
        bump(B)

    schedule = trace(kernel, 4, 4)
    schedule[kernel.bump.U].split(kernel.bump.U.axis[0], factor=2)
    assert [len(scope.loops) for scope in schedule.module.scopes] == [2, 0]
    values = checked_run(schedule, target, [0] * 4, [1] * 4)
    assert [each.tolist() for each in values] == [[0, 1, 2, 3], [1, 2, 3, 4]]


def test_wrong_calls_are_refused():
    A = hcl.placeholder((3,))
    first = hcl.def_([(2,)])(lambda T: T[0])
    with raises_here(hcl.APIError, r"has shape \(2,\), and was given shape \(3,\)"):
        first(A)  # here
    with raises_here(hcl.APIError, "given a single value"):
        first(A[0])  # here
    with raises_here(hcl.APIError, "cannot call"):
        first(A, A)  # here


def test_wrong_definitions_are_refused():
    with raises_here(hcl.APIError, "1 parameters, and shapes lists 2"):
        hcl.def_([(), ()])(lambda x: x)  # here
    with raises_here(hcl.APIError, "list of shapes"):
        hcl.def_((10,))  # here
    with raises_here(hcl.APIError, "takes arguments"):
        hcl.def_(lambda x: x)  # here

    @hcl.def_()
    def forever(x):
        return forever(x)  # here

    with raises_here(hcl.APIError, "calls itself"):
        forever(1)


def test_the_returns_of_a_function_must_agree():
    A, B = hcl.placeholder((2,)), hcl.placeholder((2, 2))

    @hcl.def_()
    def either(first, second):
        with hcl.if_(A[0]):
            hcl.return_(first)
        return second

    with raises_here(hcl.APIError, "the same tensors"):
        either(A, B)  # here
    with raises_here(hcl.APIError, "a value in one place"):
        either(A, 1)  # here
    with raises_here(hcl.APIError, "one value or whole tensors"):
        hcl.def_()(lambda T: T[0])(B)  # here
