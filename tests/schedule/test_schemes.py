"""`downsize` and `quantize`."""

import pytest

import hcl
from tests.lang.kernels import checked_run, inputs_like, raises_here


def two_steps(A):
    B = hcl.compute(A.shape, lambda x: A[x] + 1, "B")
    return hcl.compute(A.shape, lambda x: B[x] * 2, "C")


def outcome(scheme, target, *data):
    return checked_run(hcl.create_schedule_from_scheme(scheme), target, *data)[-1].tolist()


def test_downsize_changes_what_depends_on_a_tensor(target):
    scheme = hcl.create_scheme(inputs_like([0, 0]), two_steps)
    scheme.downsize(two_steps.B, hcl.UInt(2))
    assert outcome(scheme, target, [1, 6]) == [4, 6]


def test_a_list_of_targets_changes_parameter_types():
    scheme = hcl.create_scheme(inputs_like([0, 0]), two_steps)
    scheme.quantize([two_steps.A, two_steps.C], "fixed8_2")
    schedule = hcl.create_schedule_from_scheme(scheme, name="small")
    assert [param.dtype for param in schedule.module.params] == [hcl.Fixed(8, 2)] * 2
    assert schedule.name == "small"


def test_quantize_reaches_any_depth(target):
    hcl.init(hcl.Float())

    def kernel(A):
        def body(x):
            return hcl.scalar(A[x], "inner") + hcl.const_tensor([0.9], "bias")

        return hcl.compute(A.shape, body, "B")

    scheme = hcl.create_scheme(inputs_like([0]), kernel)
    scheme.quantize(kernel.B.inner, hcl.Fixed(8, 1))
    scheme.quantize(kernel.B.bias, hcl.UFixed(8, 2))
    assert outcome(scheme, target, [1.9]) == [1.5 + 0.75]


def test_copied_data_goes_straight_to_the_new_type(target):
    def kernel():
        return hcl.copy([0.75, 2.5], "weights")

    scheme = hcl.create_scheme([], kernel)
    scheme.quantize(kernel.weights, hcl.Fixed(8, 2))
    assert outcome(scheme, target) == [0.75, 2.5]


@pytest.mark.parametrize(
    ("handle", "expected"),
    [(lambda add: add, (7 + 6) % 4), (lambda add: add.T, 3 + 6), (lambda add: add.x, 7 + 2)],
)
def test_the_result_and_parameters_of_a_function(target, handle, expected):
    def kernel(A):
        @hcl.def_([A.shape, ()])
        def add(T, x):
            hcl.return_(T[0] + x)

        return hcl.compute((1,), lambda _: add(A, A[1]))

    scheme = hcl.create_scheme(inputs_like([0, 0]), kernel)
    scheme.downsize(handle(kernel.add), hcl.UInt(2))
    assert outcome(scheme, target, [7, 6]) == [expected]


def test_an_input_reached_by_closure_changes_too(target):
    A = hcl.placeholder((1,))
    scheme = hcl.create_scheme(A, lambda _: hcl.compute((1,), lambda x: A[x] * 4))
    scheme.quantize(A, hcl.Fixed(8, 2))
    assert outcome(scheme, target, [1.25]) == [5]
    assert A.dtype == hcl.Int(32)


def test_overrides_stay_in_their_scheme(target):
    inputs = inputs_like([0])
    first, second = (hcl.create_scheme(inputs, two_steps) for _ in range(2))
    first.downsize([two_steps.B, inputs[0]], hcl.UInt(2))
    assert outcome(first, target, [3]) == [0]
    assert outcome(second, target, [9]) == [20]
    assert checked_run(hcl.create_schedule(inputs, two_steps), target, [9])[1].tolist() == [20]


def test_handles_from_the_scheme_work_on_its_schedule(target):
    scheme = hcl.create_scheme(inputs_like([0] * 4), two_steps)
    B = two_steps.B
    scheme.downsize(B, hcl.Int(3))
    schedule = hcl.create_schedule_from_scheme(scheme)
    schedule[B].split(B.axis[0], factor=2)
    assert checked_run(schedule, target, [1, 2, 3, 4])[1].tolist() == [4, 6, -8, -6]


def test_wrong_types_and_targets_are_refused():
    scheme = hcl.create_scheme(inputs_like([0]), two_steps)
    for dtype in (hcl.Fixed(8, 2), hcl.Float()):
        with raises_here(hcl.APIError, "takes Int or UInt"):
            scheme.downsize(two_steps.B, dtype)  # here
    for dtype in (hcl.Int(8), hcl.Float()):
        with raises_here(hcl.APIError, "takes Fixed or UFixed"):
            scheme.quantize(two_steps.B, dtype)  # here
    for unknown in ("B", hcl.placeholder((1,), "B")):
        with raises_here(hcl.APIError, "of this scheme"):
            scheme.downsize([two_steps.C, unknown], "int8")  # here
    assert hcl.create_schedule_from_scheme(scheme).module.params[1].dtype == hcl.Int(32)
    with raises_here(hcl.APIError, "expected a scheme"):
        hcl.create_schedule_from_scheme(two_steps)  # here
