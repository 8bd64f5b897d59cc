"""Branches, loops, `break_` and `Stage`."""

import itertools
import warnings

import pytest

import hcl
from tests.lang.kernels import raises_here, result, stage, trace


def visited(loop, target, *scalars):
    """The values that the variable of `loop(*scalars)` takes, in order."""

    def kernel(*inputs):
        seen = hcl.compute((16,), lambda x: 0)
        with loop(*inputs) as i:
            seen[0] += 1
            seen[seen[0]] = i
        return seen

    count, *values = result(kernel, target, *scalars)
    return values[:count]


def test_branches_nest_and_may_be_empty(target):
    def kernel(A):
        with hcl.for_(0, 6) as i:
            with hcl.if_(A[i] > 10):
                with hcl.if_(A[i] > 20):
                    pass
                with hcl.else_():
                    A[i] = 1
            with hcl.elif_(A[i] > 5):
                pass
            with hcl.elif_(A[i] & 2):
                A[i] = 0
            with hcl.else_():
                with hcl.if_(A[i]):
                    A[i] = -1

    assert result(kernel, target, [30, 15, 7, 2, 4, 0]) == [30, 1, 7, 0, -1, 0]


def test_a_condition_may_be_a_python_value(target):
    def kernel(A):
        with hcl.if_(False):
            A[0] = 1
        with hcl.elif_(2):
            A[0] = 2
        with hcl.while_(0):
            A[0] = 3

    assert result(kernel, target, [0]) == [2]


@pytest.mark.parametrize("stray", [lambda: hcl.elif_(True), hcl.else_])
@pytest.mark.parametrize("before", ["nothing", "a statement", "an else_", "an open if_"])
def test_a_stray_branch_is_both_kinds_of_error(stray, before):
    def enter():
        with raises_here(hcl.APIError, "straight after") as caught:
            with stray():  # here
                pass
        assert isinstance(caught.value, hcl.DSLError)

    A = hcl.placeholder((1,))
    if before != "nothing":
        with hcl.if_(A[0]):
            if before == "an open if_":
                enter()
        if before == "an open if_":
            return
    if before == "a statement":
        A[0] = 1
    if before == "an else_":
        with hcl.else_():
            pass
    enter()


@pytest.mark.parametrize(
    "bounds", [(2, 5), (5, 2), (-3, 2), (0, 7, 3), (0, 6, 3), (9, -1, -4), (3, -3, -1), (0, 4, -1)]
)
def test_for_follows_range(target, bounds):
    step = bounds[2:]
    assert visited(lambda: hcl.for_(*bounds), target) == list(range(*bounds))
    traced = visited(lambda begin, end: hcl.for_(begin, end, *step), target, *bounds[:2])
    assert traced == list(range(*bounds))


def test_a_traced_step_counts_as_range_does(target):
    assert visited(lambda step: hcl.for_(1, 9, step), target, 3) == [1, 4, 7]
    assert visited(lambda step: hcl.for_(9, 0, step), target, -3) == [9, 6, 3]


def test_bounds_and_step_are_read_once(target):
    def kernel(A):
        with hcl.for_(A[0], A[1], A[2]) as i:
            A[0], A[1], A[2] = 50, 0, 9
            A[3] = A[3] * 10 + i

    assert result(kernel, target, [1, 7, 2, 0])[3] == 135


def test_inner_bounds_may_use_outer_variables(target):
    def kernel(A):
        with hcl.for_(0, 4) as i, hcl.for_(i - 1, -1, -1) as j:
            A[i] = A[i] * 10 + j + 1

    assert result(kernel, target, [0] * 4) == [0, 1, 21, 321]


def test_a_positional_name_is_both_tag_and_name():
    def kernel(A):
        with hcl.for_(0, 2, 1, "first") as i:
            A[i] = 0
        with hcl.for_(0, 2, 1, "second", "int32", "unroll") as i:
            A[i] = 0
        with hcl.for_(0, 2, 1, "third", "row") as i:
            A[i] = 0
        with hcl.for_(0, 2, name="untagged") as i:
            A[i] = 0

    loops = trace(kernel, 2).module.loops.values()
    assert [loop.name for loop in loops] == ["first", "second", "row", "untagged"]
    assert [bool(loop.hints) for loop in loops] == [False, True, False, False]
    assert [each.name for each in hcl.match(kernel, "")] == ["first", "second", "third"]


@pytest.mark.parametrize("for_type", ["parallel", "unroll", "vectorize"])
def test_for_type_never_changes_results(target, for_type):
    def kernel(A):
        with hcl.for_(0, 5, for_type=for_type) as i:
            A[i] += 1
        with hcl.for_(1, 5, for_type=for_type) as i:
            A[i] += A[i - 1]

    assert result(kernel, target, [0, 1, 2, 3, 4]) == list(itertools.accumulate(range(1, 6)))


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"step": 0}, hcl.APIError),
        ({"for_type": "fast"}, hcl.APIError),
        ({"step": 0.5}, hcl.DTypeError),
        ({"name": 3}, hcl.APIError),
    ],
)
def test_a_malformed_loop_is_refused(options, error):
    with raises_here(error):
        with hcl.for_(0, 4, **options):  # here
            pass


def test_while_tests_its_condition_each_turn(target):
    def kernel(A):
        with hcl.for_(1, 6) as i:
            key, j = hcl.scalar(A[i]), hcl.scalar(i - 1)
            with hcl.while_(hcl.and_(j >= 0, key < A[j])):
                A[j + 1] = A[j]
                j.v -= 1
            A[j + 1] = key

    assert result(kernel, target, [5, 2, 9, -1, 2, 0]) == [-1, 0, 2, 2, 5, 9]


def test_break_leaves_the_innermost_loop(target):
    def kernel(A):
        with hcl.for_(0, 9) as i:
            with hcl.while_(True):
                A[i] += 1
                with stage(), hcl.if_(A[i] > i):
                    hcl.break_()
            with hcl.if_(i == 2):
                hcl.break_()
                A[0] = 99

    assert result(kernel, target, [0] * 4) == [1, 2, 3, 0]


def test_break_leaves_the_last_loop_of_a_mutate(target):
    def kernel(A):
        def body(y, x):
            with hcl.if_(x > y):
                hcl.break_()
            A[y] += 1

        hcl.mutate((3, 3), body)

    assert result(kernel, target, [0] * 3) == [1, 2, 3]


def test_break_and_return_need_something_to_leave():
    with hcl.if_(True), raises_here(hcl.DSLError, "inside a loop"):
        hcl.break_()  # here
    with hcl.for_(0, 2), raises_here(hcl.DSLError, "inside a def_"):
        hcl.return_(1)  # here

    @hcl.def_()
    def leave():
        hcl.break_()  # here

    with hcl.for_(0, 2), raises_here(hcl.DSLError, "same function"):
        leave()


def test_entering_a_stage_warns_once_at_the_users_line():
    with warnings.catch_warnings(record=True, action="always") as caught:
        with hcl.Stage("S") as S:
            hcl.scalar(0)
    (warning,) = caught
    assert warning.category is DeprecationWarning and "deprecated" in str(warning.message)
    assert (warning.filename, S.name) == (__file__, "S")
