import itertools
import math
from fractions import Fraction

import numpy as np
import pytest

import hcl
from tests.lang import oracle
from tests.lang.oracle import Format

SOURCES = [
    np.array([0, 1, -1, 100, -100]),
    np.array([2**63 - 1, -(2**63), 2**53 + 1]),
    np.array([2**64 - 1, 2**63 + 5], np.uint64),
    np.array([-128, 127], np.int8),
    np.array([True, False]),
    np.arange(-40, 41) / 32,
    np.array([0.49999999999999994, -0.49999999999999994, 2.0**52 + 1, 1e-300, -1e-300]),
    np.array([0.1, -2.7, 3e10], np.float32),
    np.array([1e300, -(2.0**63), 2.0**64 + 4096, math.inf, -math.inf, math.nan]),
    [2**64 - 1, -1, 0.5],
    [3**200, -(3**200)],
]


@pytest.mark.parametrize("bits", [1, 5, 8, 33, 63, 64, 65, 200])
@pytest.mark.parametrize("signed", [True, False])
def test_conversion_is_exact(bits, signed):
    modes = itertools.product([0, 3, 70], [None, *oracle.ROUNDERS], [False, True])
    for t in [Format("int", bits, signed), *(Format("fixed", bits, signed, *m) for m in modes)]:
        for source in SOURCES:
            numbers = source if isinstance(source, list) else source.tolist()
            want = map(float if t.kind == "fixed" else int, (oracle.convert(x, t) for x in numbers))
            assert hcl.asarray(source, str(t)).asnumpy().tolist() == list(want), (str(t), source)


@pytest.mark.parametrize("t", [oracle.FLOAT32, oracle.FLOAT64], ids=str)
def test_floats_round_to_nearest(t):
    for source in SOURCES:
        numbers = source if isinstance(source, list) else source.tolist()
        want = [oracle.convert(x if isinstance(x, float) else Fraction(x), t) for x in numbers]
        np.testing.assert_array_equal(hcl.asarray(source, str(t)).asnumpy(), want)


def test_the_default_type_is_used_whatever_numpy_says():
    data = np.array([1.75, -1.75])
    assert hcl.asarray(data).dtype == hcl.Int(32)
    assert hcl.asarray(data).asnumpy().tolist() == [1, -1]
    hcl.init("fixed8_1")
    assert hcl.asarray(data).asnumpy().tolist() == [1.5, -1.5]


@pytest.mark.parametrize(
    ("dtype", "numpy_type"),
    [
        ("int3", np.int64),
        ("uint1", np.uint64),
        ("uint64", np.uint64),
        ("fixed8_0", np.float64),
        ("ufixed100_3", np.float64),
        ("float32", np.float64),
        ("int65", object),
        (hcl.Struct({"a": "int4", "b": "float32"}), np.uint64),
    ],
)
@pytest.mark.parametrize("shape", [(), (0,), (2, 3)])
def test_what_asnumpy_gives(dtype, numpy_type, shape):
    array = hcl.asarray(np.ones(shape), dtype)
    result = array.asnumpy()
    assert (array.shape, array.dtype) == (shape, dtype)
    assert (result.shape, result.dtype) == (shape, numpy_type)
    assert (result == 1).all()


@pytest.mark.parametrize("dtype", ["int64", "uint64", "float64"])
def test_data_is_copied_in_and_out(dtype):
    data = np.arange(3, dtype=dtype)
    array = hcl.asarray(data, dtype)
    data[0] = array.asnumpy()[1] = 9
    assert array.asnumpy().tolist() == [0, 1, 2]


def test_any_memory_layout_is_accepted():
    data = np.arange(12).reshape(3, 4)
    for view in (data.T, data[::-1, ::2], data.astype(">i4"), data.tolist(), hcl.asarray(data)):
        np.testing.assert_array_equal(hcl.asarray(view).asnumpy(), view)


def test_arrays_print_like_numpy():
    data = np.array([[1, -2], [30, 4]])
    assert (str(hcl.asarray(data)), repr(hcl.asarray(data))) == (str(data), repr(data))


def test_cast_np_gives_the_stored_values():
    assert hcl.cast_np(np.array([1.3, -1.3, 9.0]), hcl.Fixed(6, 2)).tolist() == [1.25, -1.25, -7]


@pytest.mark.parametrize("data", [["a"], [1j], [[1, 2], [3]], None, [1, None]])
def test_what_is_not_an_array_of_reals_is_refused(data):
    with pytest.raises(hcl.APIError):
        hcl.asarray(data)
