"""Passing arguments to a built module."""

import numpy as np
import pytest

import hcl
from hcl.runtime.arguments import Signature
from tests.lang.kernels import raises_here, trace
from tests.support import draw


def doubler(target, shape=(4,), dtype="int32", out=None):
    def kernel(A):
        return hcl.compute(A.shape, lambda *at: A[at] * 2, "B", out or dtype)

    return hcl.build(hcl.create_schedule(hcl.placeholder(shape, "A", dtype), kernel), target)


def test_results_are_written_in_place(target):
    built, array, plain = doubler(target), hcl.asarray(np.zeros(4)), np.zeros(4, np.int32)
    assert built(draw(4), array) is None
    built(hcl.asarray(draw(4)), plain)
    assert array.asnumpy().tolist() == plain.tolist() == (draw(4) * 2).tolist()


def test_contiguous_arrays_are_not_copied():
    given, received = [draw(4), hcl.asarray(draw(4))], []
    Signature(doubler("cpu").module).call(received.extend, given)
    assert received[0] is given[0] and received[1] is given[1].cells


@pytest.mark.parametrize(
    "layout",
    [
        np.asfortranarray,
        lambda a: np.repeat(a, 2, 1)[:, ::2],
        lambda a: a[::-1].copy()[::-1],
        lambda a: a.astype(">i4"),
        lambda a: np.frombuffer(bytearray(b"\0" + a.tobytes()), a.dtype, offset=1).reshape(2, 3),
    ],
    ids=["column-major", "strided", "reversed", "big-endian", "unaligned"],
)
def test_any_layout_is_read_and_written(target, layout):
    out = layout(np.zeros((2, 3), np.int32))
    doubler(target, (2, 3))(layout(draw(2, 3)), out)
    np.testing.assert_array_equal(out, draw(2, 3) * 2)


@pytest.mark.parametrize(
    ("dtype", "data"),
    [
        ("fixed8_2", np.array([1.25, -2.5])),
        ("int100", np.array([2**90, -3], object)),
        ("float32", np.array([0.5, -1e30], np.float32)),
        ("int5", np.array([-8, 7], np.int8)),
    ],
)
def test_plain_arrays_of_other_types(target, dtype, data):
    out = np.zeros_like(data)
    doubler(target, (2,), dtype)(data, out)
    assert out.tolist() == (data * 2).tolist()


@pytest.mark.parametrize("bits", [5, 32, 70])
def test_signedness_may_differ_while_the_values_fit(target, bits):
    wide, most = hcl.asarray([0], "int100"), 2 ** (bits - 1) - 1
    built = doubler(target, (1,), f"uint{bits}", "int100")
    built(hcl.asarray([most], f"int{bits}"), wide)
    assert wide.asnumpy()[0] == most * 2
    with pytest.raises(hcl.APIError, match=rf"A\[0\] is -1, which does not fit uint{bits}"):
        built(hcl.asarray([-1], f"int{bits}"), wide)
    built, out = doubler(target, (1,), f"int{bits}"), hcl.asarray([0], f"uint{bits}")
    built([3], out)
    with pytest.raises(hcl.APIError, match=r"the result B\[0\] is -2, which does not fit"):
        built([-1], out)
    assert out.asnumpy()[0] == 6


def test_a_scalar_parameter_takes_any_number(target):
    built, out = doubler(target, (), "fixed8_2", "float64"), np.zeros(1)
    numbers = [
        3,
        1.3,
        True,
        np.int64(-2),
        np.float32(0.75),
        np.array(5),
        hcl.asarray(1, "fixed8_2"),
    ]
    for number, expected in zip(numbers, [6, 2.5, 2, -4, 1.5, 10, 2], strict=True):
        built(number, out)
        assert out[0] == expected


def test_the_copy_of_a_returned_input_is_optional(target):
    def kernel(A, B):
        hcl.update(A, lambda x: A[x] + 1)
        return A, hcl.compute((2,), lambda x: A[x] * 10), B

    built = hcl.build(trace(kernel, 2, 2), target)
    a, b, copy_of_a, tens, copy_of_b = (np.full(2, start, np.int32) for start in (0, 7, 0, 0, 0))
    built(a, b, copy_of_a, tens, copy_of_b)
    assert [each[0] for each in (a, copy_of_a, tens, copy_of_b)] == [1, 1, 10, 7]
    built(a, b, tens)
    assert [each[0] for each in (a, copy_of_a, tens)] == [2, 1, 20]
    built(a, b, copy_of_a, tens)
    assert [each[0] for each in (a, copy_of_a, tens)] == [3, 3, 30]
    array = hcl.asarray(a)
    built(array, b, array, tens, b)
    assert (array.asnumpy()[0], tens[0], b[0]) == (4, 40, 7)


def test_an_input_that_is_also_the_output_is_read_as_it_was(target):
    built = hcl.build(trace(lambda A: hcl.compute((4,), lambda x: A[3 - x]), 4), target)
    data = np.arange(4, dtype=np.int32)
    built(data, data)
    assert data.tolist() == [3, 2, 1, 0]


def test_two_outputs_cannot_share_memory(target):
    def kernel():
        return hcl.compute((2,), lambda x: 1, "B"), hcl.compute((2,), lambda x: 2, "C")

    built, data = hcl.build(trace(kernel), target), np.zeros(4, np.int32)
    with raises_here(hcl.APIError, "B and C are both written"):
        built(data[:2], data[1:3])  # here
    built(data[::2], data[1::2])
    assert data.tolist() == [1, 2, 1, 2]


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ([], r"takes 2 arguments \(A, B\), not 1"),
        ([draw(4), draw(4)], "not 3"),
        ([draw(3)], r"A has shape \(4,\), and was given an array of shape \(3,\)"),
        ([hcl.asarray(draw(2, 2))], r"shape \(2, 2\)"),
        ([np.zeros(4)], "takes an ndarray of int32, not of float64"),
        ([np.zeros(4, np.int64)], "not of int64"),
        ([hcl.asarray(draw(4), "int16")], "given an array of int16"),
        ([hcl.asarray(draw(4), "float32")], "given an array of float32"),
        ([hcl.asarray(draw(4), "fixed32_4")], "given an array of fixed32_4"),
        ([[1, 2, 3]], r"A has shape \(4,\), and was given an array of shape \(3,\)"),
        (["1234"], "not str"),
        ([5], "not int"),
    ],
)
def test_a_wrong_argument_is_named_and_nothing_runs(inputs, message):
    built, out = doubler("cpu"), np.ones(4, np.int32)
    with raises_here(hcl.APIError, message):
        built(*inputs, out)  # here
    assert out.tolist() == [1] * 4


def test_only_inputs_may_be_read_only(target):
    built, frozen, out = doubler(target), draw(4), np.zeros(4, np.int32)
    frozen.flags.writeable = False
    built(frozen, out)
    np.testing.assert_array_equal(out, frozen * 2)
    with raises_here(hcl.APIError, "read-only"):
        built(out, frozen)  # here


@pytest.mark.parametrize("shift", [0, 1, 8])
def test_an_input_that_overlaps_an_output_is_read_as_it_was(shift):
    A = hcl.placeholder((8,), "A")
    built = hcl.build(hcl.create_schedule([A, hcl.compute((8,), lambda i: A[7 - i])]))
    memory = np.arange(8 + shift, dtype=np.int32)
    source, result = (memory[:8], memory[shift:]) if shift else (memory, memory)
    built(source, result)
    assert result.tolist() == [7, 6, 5, 4, 3, 2, 1, 0]
