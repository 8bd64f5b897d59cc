"""The error classes, and faults that point at the user's line."""

import pickle
import subprocess
import sys

import numpy as np
import pytest

import hcl
from tests.lang.kernels import raises_here, result, trace

ERRORS = """APIError AssertError BoundsError DeviceError DivisionByZeroError DSLError DTypeError
HCLNotImplementedError HCLValueError MLIRLimitationError ScheduleError TensorError"""


@pytest.mark.parametrize("name", ERRORS.split())
def test_every_error_has_one_base_and_two_names(name):
    error = getattr(hcl, name)
    assert error is getattr(hcl.debug, name) and issubclass(error, hcl.HCLError)
    assert pickle.loads(pickle.dumps(error("why"))).message == "why"


def test_importing_leaves_the_exception_hook_alone():
    script = "import sys, heterocl; print(sys.excepthook is sys.__excepthook__)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "True\n"


def test_a_message_shows_the_file_the_line_and_the_source():
    with pytest.raises(hcl.APIError) as caught:
        hcl.placeholder(3)
    line = caught.tb.tb_lineno
    assert str(caught.value).startswith(f"{__file__}:{line}: ")
    assert str(caught.value).endswith("\n    hcl.placeholder(3)")


def test_misuse_of_a_tensor():
    A = hcl.placeholder((2, 2))
    with raises_here(hcl.TensorError, "needs 2 indices"):
        A[0] = 1  # here
    with raises_here(hcl.TensorError, "too many indices"):
        A[0, 0, 0]  # here
    with raises_here(hcl.TensorError, "too many indices"):
        A[0][0, 0] = 1  # here
    with raises_here(hcl.TensorError, "not slices"):
        A[0:1]  # here
    with raises_here(hcl.APIError, "one element is needed"):
        A[0] + 1  # here
    with raises_here(hcl.APIError, "holds no data"):
        np.asarray(A)  # here
    with raises_here(hcl.APIError, "update takes a tensor"):
        hcl.update(A[0, 0], lambda: 1)  # here
    with raises_here(hcl.APIError, "a domain is a tuple"):
        hcl.mutate(2, lambda x: x)  # here


@pytest.mark.parametrize("offset", [1, -1])
def test_an_index_certainly_out_of_range_is_refused_at_build(target, offset):
    def kernel(A):
        def body(x):
            return A[x + offset]  # here

        return hcl.compute(A.shape, body)

    schedule = trace(kernel, 4)
    with raises_here(hcl.BoundsError, "out of range"):
        hcl.build(schedule, target)


@pytest.mark.parametrize("index", [3, -1, 2**31 - 1])
def test_an_index_from_data_is_checked_when_it_runs(target, index):
    def load(A):
        A[1] = A[A[0]]  # here

    def store(A):
        @hcl.def_()
        def put(at):
            A[at] = 1  # here

        put(A[0])

    for kernel in (load, store):
        with raises_here(hcl.BoundsError, f"index {index} is out of range for A"):
            result(kernel, target, [index, 0, 0])


def test_each_dimension_is_checked(target):
    def kernel(A):
        A[0, 0] = A[0, A[1, 1]]  # here

    with raises_here(IndexError, "dimension 1 of A"):
        result(kernel, target, [[0, 0], [0, 2]])


@pytest.mark.parametrize("dtype", ["int32", "uint100", "fixed16_4"])
@pytest.mark.parametrize("operator", ["__truediv__", "__floordiv__", "__mod__"])
def test_division_by_zero_cites_the_division(target, dtype, operator):
    hcl.init(dtype)

    def kernel(A):
        quotient = getattr(A[0], operator)(A[1])  # here
        A[0] = quotient + 1

    with raises_here(hcl.DivisionByZeroError):
        result(kernel, target, [1, 0])


def test_a_step_that_turns_out_to_be_zero(target):
    def kernel(A):
        with hcl.for_(0, 4, A[0]):  # here
            A[1] += 1

    with raises_here(ZeroDivisionError):
        result(kernel, target, [0, 0])


def test_floats_divide_by_zero_quietly(target):
    hcl.init(hcl.Float())
    assert result(lambda A: hcl.compute((1,), lambda x: -1 / A[x]), target, [0]) == [-np.inf]


def test_statements_nested_too_deeply_are_refused():
    def descend():
        with hcl.for_(0, 2):  # here
            descend()

    with raises_here(hcl.APIError, "nest more than"):
        trace(descend)
