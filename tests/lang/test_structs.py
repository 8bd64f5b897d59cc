import copy
import pickle

import numpy as np
import pytest

import hcl
from tests.lang.elementwise import element, evaluate
from tests.support import run

PAIR = hcl.Struct({"x": hcl.UInt(8), "y": "int8"})
MIXED = hcl.Struct({"a": "int5", "b": hcl.Fixed(13, 11), "c": hcl.Float(64), "pair": PAIR})


def test_a_struct_knows_its_fields():
    assert (MIXED.bits, MIXED["a"], MIXED.b, MIXED.pair.y) == (98, "int5", "fixed13_11", "int8")
    assert hcl.dtype_to_str(PAIR) == "uint16"
    assert copy.deepcopy(MIXED) == pickle.loads(pickle.dumps(MIXED)) == MIXED
    assert hcl.Struct({"y": "int8", "x": "uint8"}) != PAIR != hcl.UInt(16)


def test_an_unknown_field_is_a_type_error():
    value = element(PAIR)
    for use in (lambda: PAIR["z"], lambda: PAIR.z, lambda: value.z, lambda: setattr(value, "z", 1)):
        with pytest.raises(hcl.DTypeError, match="no field 'z'; this struct has x, y"):
            use()
    assert not hasattr(PAIR, "z") and not hasattr(value, "z")


@pytest.mark.parametrize(
    "fields", [{}, ["int8"], {"x": 8}, {0: "int8"}, {"x": "int2047", "y": "int1"}]
)
def test_bad_structs_are_refused(fields):
    with pytest.raises(hcl.DTypeError):
        hcl.Struct(fields)


@pytest.mark.parametrize("source", [(1,), (1, 2, 3), 1.5])
def test_bad_struct_values_are_refused(source):
    with pytest.raises(hcl.DTypeError):
        hcl.cast(PAIR, source)


def test_fields_have_their_own_types():
    value = element(MIXED)
    assert [value.__getattr__(name).dtype for name in ("a", "b", "c")] == [
        "int5",
        "fixed13_11",
        "float64",
    ]
    assert (value.pair.dtype, value.pair.y.dtype) == (PAIR, "int8")


def test_a_tuple_is_cast_field_by_field_and_packed_from_bit_zero(target):
    def results(n, real):
        value = hcl.cast(MIXED, (n, real, real, (n, -2)))
        return value, value.a, value.b, value.c, value.pair.x, value.pair.y, value.pair

    got = evaluate(target, results, ("int32", [-15]), ("float32", [-1.5]))
    double = int(np.float64(-1.5).view(np.uint64))
    word = 17 | (2**13 - 3072) << 5 | double << 18 | 0xFEF1 << 82
    assert got == [[word], [-15], [-1.5], [-1.5], [241], [-2], [0xFEF1]]


def test_a_struct_comes_from_a_python_int_or_an_integer_expression(target):
    def kernel(A):
        constant = hcl.scalar(0xFE12, dtype=PAIR).v
        pairs = hcl.compute((2,), lambda i: A[i], dtype=PAIR)
        return hcl.compute((2,), lambda i: pairs[i].y * constant.y + pairs[i].x[4:8] + constant.x)

    schedule = hcl.create_schedule([hcl.placeholder((2,), dtype="int16")], kernel)
    assert run(schedule, target, [0x0530, -1])[1].tolist() == [-10 + 3 + 18, 2 + 15 + 18]


def test_assigning_a_field_leaves_the_others(target):
    def kernel(S):
        S[0].a = -1
        S[0].b = 0.75
        S[1].c = S[0].a
        S[1].pair = (300, -3)
        S[1].pair.y += 1
        S[1].pair.x[7] = 1

    schedule = hcl.create_schedule([hcl.placeholder((2,), dtype=MIXED)], kernel)
    ones, minus_one = 2**98 - 1, int(np.float64(-1).view(np.uint64))
    assert run(schedule, target, [ones, 7])[0].tolist() == [
        ones >> 18 << 18 | 1536 << 5 | 31,
        7 | minus_one << 18 | 0xFEAC << 82,
    ]


def test_fields_may_share_names_with_attributes(target):
    names = ["v", "dtype", "reverse", "bits"]

    def kernel():
        dtype = hcl.Struct(dict.fromkeys(names, "uint4"))
        S = hcl.compute((2,), lambda _: (1, 2, 3, 4), dtype=dtype)
        S[1].dtype = 9
        return tuple(hcl.scalar(S[1].__getattr__(name)) for name in names)

    assert np.ravel(run(hcl.create_schedule([], kernel), target)).tolist() == [1, 9, 3, 4]


def test_select_keeps_a_struct_and_comparison_sees_its_word(target):
    def results(a, b):
        return hcl.select(a.y < b.y, a, b).x, a == b

    columns = (PAIR, [0xFF01, 0x0202, 5]), (PAIR, [0x0103, 0x0104, 5])
    assert evaluate(target, results, *columns) == [[1, 4, 5], [0, 0, 1]]


def test_a_field_may_share_its_name_with_an_attribute_of_tensors(target):
    pair = hcl.scalar((1, 2), dtype=hcl.Struct({"v": "uint4", "stage": "uint4"}))
    out = hcl.compute((2,), lambda i: hcl.select(i == 0, pair.v.v, pair.v.stage))
    assert run(hcl.create_schedule([out]), target)[0].tolist() == [1, 2]
