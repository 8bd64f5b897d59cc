"""What is traced, when, and what the parameters of the result are."""

import functools
import threading
import warnings

import numpy as np
import pytest

import hcl
from tests.lang.kernels import checked_run, final_values, raises_here, result, stage, trace
from tests.support import draw


def add_one(A):
    return hcl.compute(A.shape, lambda x: A[x] + 1, "B")


def parameter_names(schedule):
    return [param.name for param in schedule.module.params]


def test_python_runs_once_however_often_the_module_does(target):
    traces = []

    def kernel(A):
        traces.append(A)
        for step in (1, 2):
            A[0] = A[0] * 10 + step

    built, data = hcl.build(trace(kernel, 1), target), np.zeros(1, np.int32)
    built(data)
    built(data)
    assert (data[0], len(traces)) == (1212, 1)


def test_the_default_type_is_read_at_each_call():
    before = hcl.placeholder((2,))
    hcl.init(hcl.Float())
    assert (before.dtype, hcl.placeholder((2,)).dtype) == (hcl.Int(32), hcl.Float(32))
    hcl.init("uint4")
    schedule = hcl.create_schedule(before, add_one)
    assert [param.dtype for param in schedule.module.params] == [hcl.Int(32), hcl.UInt(4)]
    hcl.init()
    assert hcl.placeholder((2,)).dtype == hcl.Int(32)


def test_init_drops_pending_statements():
    A = hcl.placeholder((2,))
    A[0] = 1
    hcl.init()
    with pytest.raises(hcl.APIError, match="nothing was recorded"):
        hcl.create_schedule([A])


def test_inputs_are_a_list_a_tuple_or_one_tensor():
    A = hcl.placeholder((2,), "A")
    listed = [A]
    for inputs in (listed, (A,), A):
        assert parameter_names(hcl.customize(inputs, add_one)) == ["A", "B"]
    assert len(listed) == 1


def test_a_program_may_have_no_inputs(target):
    assert result(lambda: hcl.compute((3,), lambda x: x * x), target) == [0, 1, 4]


def test_parameters_are_the_inputs_then_the_results(target):
    def kernel(A, B):
        C = hcl.compute(A.shape, lambda x: A[x] + B[x])
        return hcl.compute(A.shape, lambda x: C[x] * 2), C

    a, b = draw(4), draw(4, seed=1)
    np.testing.assert_array_equal(final_values(kernel, target, a, b), [a, b, (a + b) * 2, a + b])


def test_a_result_may_be_a_constant_a_scalar_or_repeated(target):
    def kernel():
        total = hcl.scalar(5)
        return hcl.const_tensor([1, 2]), total, total

    assert [each.tolist() for each in final_values(kernel, target)] == [[1, 2], [5], [5]]


def test_returning_a_mutate_adds_no_parameter():
    def kernel(A):
        return hcl.mutate((2,), lambda x: A.__setitem__(x, 1))

    assert parameter_names(trace(kernel, 2)) == ["A"]


def test_the_schedule_takes_a_name():
    A = hcl.placeholder((2,))
    assert hcl.create_schedule(A, add_one, name="increment").name == "increment"


def test_a_stage_that_feeds_nothing_can_be_scheduled_and_is_reported(target):
    def kernel(A):
        hcl.compute(A.shape, lambda x: A[x + 100] / 0, "unused")
        return add_one(A)

    schedule = trace(kernel, 4)
    schedule[kernel.unused].split(kernel.unused.axis[0], factor=2)
    assert checked_run(schedule, target, [1, 2, 3, 4])[-1].tolist() == [2, 3, 4, 5]
    assert any("unused was dropped" in note for note in hcl.lower(schedule).notes)


def test_top_level_statements_make_a_program(target):
    A = hcl.placeholder((4,))
    B = hcl.compute(A.shape, lambda x: A[x] * 2)
    C = hcl.compute(A.shape, lambda x: B[x] + 1)
    with hcl.if_(A[0] > 0):
        C[0] = -1
    with hcl.else_():
        C[0] = -2
    _, c = checked_run(hcl.create_schedule([A, C]), target, [1, 2, 3, 4])
    assert c.tolist() == [-1, 5, 7, 9]
    _, b, c = checked_run(hcl.create_schedule([A, B, C]), target, [0, 1, 2, 3])
    assert (b.tolist(), c.tolist()) == ([0, 2, 4, 6], [-2, 3, 5, 7])


def test_a_top_level_stage_takes_several_schedules(target):
    A, B = hcl.placeholder((6,)), hcl.placeholder((6,))
    with stage() as S, hcl.for_(0, 6, name="x") as x:
        B[x] = A[x] - x
    first, second = hcl.create_schedule([A, B]), hcl.create_schedule([A, B])
    first[S].split(S.x, factor=4)
    second[S].unroll(S.x)
    assert (len(first.module.loops), len(second.module.loops)) == (2, 1)
    for schedule in (first, second):
        np.testing.assert_array_equal(checked_run(schedule, target, draw(6))[1], draw(6) - range(6))


def test_a_statement_after_a_schedule_begins_a_new_program(target):
    A = hcl.placeholder((2,))
    A[0] = 1
    hcl.create_schedule([A])
    A[1] = 2
    assert checked_run(hcl.create_schedule([A]), target, [0, 0])[0].tolist() == [0, 2]


def test_declaring_inputs_and_axes_begins_no_program():
    A = hcl.placeholder((2,))
    B = add_one(A)
    first = hcl.create_schedule([A, B])
    hcl.placeholder((3,)), hcl.reduce_axis(0, 2), hcl.const_tensor([1])
    assert hcl.create_schedule([A, B]).module == first.module


def test_a_top_level_tensor_may_be_the_input_of_a_function(target):
    A = hcl.compute((2,), lambda x: 100)
    assert checked_run(hcl.create_schedule(A, add_one), target, [1, 2])[1].tolist() == [2, 3]


def test_schedules_of_one_function_are_independent():
    A = hcl.placeholder((8,))
    first, second = hcl.create_schedule(A, add_one), hcl.create_schedule(A, add_one)
    untouched = second.module
    first[add_one.B].split(add_one.B.axis[0], factor=2)
    assert second.module == untouched == hcl.create_schedule(A, add_one).module != first.module


def test_tracing_recovers_from_an_exception(target):
    def broken(A):
        with hcl.for_(0, 2), hcl.if_(A[0]):
            hcl.compute((2,), lambda x: {}["missing"])

    A = hcl.placeholder((2,))
    with pytest.raises(KeyError):
        hcl.create_schedule(A, broken)
    with pytest.raises(KeyError):
        broken(A)
    schedule = hcl.create_schedule([A, add_one(A)])
    assert checked_run(schedule, target, [1, 2])[1].tolist() == [2, 3]


def test_a_function_may_trace_another_program(target):
    def outer(A):
        A[0] = len(trace(add_one, 3).module.params)

    assert result(outer, target, [0]) == [2]


def test_methods_and_partial_functions_are_programs():
    class Layer:
        def forward(self, A):
            return add_one(A)

    for kernel in (Layer().forward, functools.partial(add_one)):
        assert trace(kernel, 2)[kernel.B].name == "B"


def test_threads_trace_apart():
    inside, modules = threading.Barrier(2, timeout=20), {}

    def work(value):
        def kernel(A):
            inside.wait()
            A[0] = value
            inside.wait()

        modules[value] = result(kernel, "interpreter", [0])

    threads = [threading.Thread(target=work, args=(value,)) for value in (1, 2)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert modules == {1: [1], 2: [2]}


def test_ordinary_tracing_gives_no_warning():
    with warnings.catch_warnings(action="error"):
        assert result(add_one, "cpu", [1]) == [2]


def test_a_placeholder_that_is_used_must_be_listed():
    A, B = hcl.placeholder((2,), "A"), hcl.placeholder((2,), "B")
    with raises_here(hcl.APIError, "placeholder B .* not among the inputs"):
        hcl.create_schedule(A, lambda A: add_one(B))  # here


def test_a_tensor_of_another_program_is_refused():
    trace(add_one, 2)
    with raises_here(hcl.APIError, "another program"):
        trace(lambda: hcl.compute((2,), lambda x: add_one.B[x]))  # here


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (lambda A: ([A, A], add_one), "listed twice"),
        (lambda A: ([3], add_one), "whole tensors"),
        (lambda A: ([], add_one), "must take these 0 inputs"),
        (lambda A: ([A], "kernel"), "must be a function"),
        (lambda A: ([A], lambda A: A[0]), "whole tensors"),
        (lambda A: ([A],), "nothing was recorded"),
    ],
)
def test_a_malformed_program_is_refused(arguments, message):
    with raises_here(hcl.APIError, message):
        hcl.create_schedule(*arguments(hcl.placeholder((2,))))  # here
