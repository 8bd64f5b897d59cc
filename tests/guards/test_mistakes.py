"""Each slip of a hurried user is refused with what to write instead."""

import contextlib
import copy
import functools
import math
import pickle
from fractions import Fraction

import numpy as np
import pytest

import hcl
from tests.lang.kernels import result, trace

WEIGHTS = np.arange(16).reshape(4, 4)
TABLE = {(0, 1): 2.5}


@pytest.mark.parametrize(
    ("body", "advice"),
    [
        (lambda x: 1 if x else 0, "hcl.select"),
        (lambda x: x > 0 and x < 3, "hcl.and_"),
        (lambda x: min(x, 3), "hcl.minimum"),
        (lambda x: sum(range(x)), "hcl.for_"),
        (lambda x: math.sqrt(x), "hcl.sqrt"),
        (lambda x: [1, 2][x], "hcl.const_tensor"),
        (lambda x: WEIGHTS[x], "hcl.const_tensor"),
        (lambda x: WEIGHTS[1, x], "hcl.const_tensor"),
        (lambda x: {1: 2}.get(x, 0), "hcl.const_tensor"),
        (lambda x: x in {1, 2}, "hcl.or_"),
        (lambda x: TABLE[0, x], "hcl.const_tensor"),
        (lambda x: (x, x) not in TABLE, "hcl.or_"),
        (lambda x: np.clip(x, 0, 1), "hcl.clamp"),
        (round, "hcl.floor"),
        (lambda x: divmod(x, 2), "x % y"),
        (lambda x: pow(x, 2, 5), r"x \*\* y % z"),
        (lambda x: f"{x:d}", "hcl.print"),
        (np.sqrt, "hcl.sqrt"),
        (lambda x: np.where(x, 1, 0), "hcl.select"),
        (np.float32, "hcl.cast"),
        (lambda x: np.array(x, bool), "hcl.cast"),
        (len, "dtype.bits"),
        (lambda x: 1 in x, "not a sequence"),
        (lambda x: x(x + 1), r"x \* y"),
        (lambda x: x.item(), "one int32 number"),
        (lambda x: hcl.select(x == "a", 1, 0), r"ord\(c\)"),
        (lambda x: (x != [1]) & (x > 0), "index each side"),
        (lambda x: x == Fraction(2), "not a Fraction"),
    ],
)
def test_python_cannot_read_a_traced_value(body, advice):
    with pytest.raises(hcl.APIError, match=advice):
        trace(lambda A: hcl.compute((4,), lambda i: body(A[i])), 4)


def test_traced_values_may_still_be_kept_in_an_ndarray():
    def kernel(A):
        first = A[1]
        with pytest.raises(hcl.APIError):
            range(first)
        A[0] = np.array([first, A[2]], object).dot([10, 1])

        A[1] = np.append(np.full(3, A[2], object), A[1]).sum()

    assert result(kernel, "interpreter", [0, 4, 2]) == [42, 10, 2]


def test_traced_values_may_be_the_keys_of_a_memo():
    def kernel(A):
        doubled, memo = functools.cache(lambda i: A[i] * 2), {0: A[0]}
        with hcl.for_(1, 3) as i:
            if i not in memo:
                memo[i] = doubled(i)
            assert memo.get(i) is doubled(i)
            A[i] = memo[i] + memo[0]

    assert result(kernel, "interpreter", [1, 4, 2]) == [1, 9, 5]


def test_a_block_may_be_chosen_before_it_is_entered():
    def kernel(A):
        for k in range(3):
            with (hcl.if_(A[0] == k), hcl.elif_(A[0] == k))[k > 0]:
                A[1] = 7 + k
        guard = hcl.if_(A[0])
        with guard or contextlib.nullcontext():
            A[2] = 5

    assert result(kernel, "interpreter", [1, 0, 0]) == [1, 8, 5]


def test_a_tensor_takes_attributes():
    def kernel(A):
        A.value, A.dtype = np.array([5]), hcl.Int(8)
        A[0] = A[1] // int(A.value[0])

    assert result(kernel, "interpreter", [0, 300]) == [44 // 5, 300]


@pytest.mark.parametrize(
    ("lines", "advice"),
    [
        ("if hcl.if_(A[0] > 0): A[0] = 1", r"with hcl.if_\(...\):"),
        ("hcl.if_(A[0] > 0); A[0] = 1", r"cell:1: .*with hcl.if_\(...\):"),
        ("while hcl.while_(A[0] > 0): pass", r"with hcl.while_\(...\):"),
        ("for i in hcl.for_(0, 4): A[i] = 1", r"with hcl.for_\(...\) as i:"),
        ("with A[0] > 0: A[0] = 1", r"with hcl.if_\(condition\):"),
        ("with hcl.for_(0, 4) as i: pass\nA[i] = 1", "outside its loop.*hcl.scalar"),
        ("with hcl.for_(0, 4) as i: i.v = 1", "hcl.scalar"),
        ("n = hcl.scalar(0)\nwith hcl.for_(0, 4): n += 1\nA[0] = n", r"n.v \+= 1"),
        ("n = hcl.scalar(0)\nwith hcl.if_(A[0]): n *= 2; n -= 1\nA[0] = n.v", r"n.v \+= 1"),
        ("n = hcl.scalar(2)\nwith hcl.while_(A[0]): n **= 2\nA[0] = n", r"n.v \+= 1"),
        ("n = hcl.scalar(0, 'n')\nn.value = 1", "assign to n.v"),
        ("n = hcl.scalar(0, 'n')\nn.asnumpy()", "pass arrays to the built module"),
        ("A(0)", r"A\[i\]"),
        ("del A[0]", "keeps its shape"),
        ("A.shape = (2, 2)", "shape of a tensor is fixed"),
        ("with hcl.if_(A == hcl.copy(A)): A[0] = 1", "not whole tensors"),
        ("M = hcl.placeholder((2, 2))\nA[0] = M[0] != M[1]", "not whole tensors"),
        ("hcl.placeholder((2, 2))[0].sum()", "hcl.sum"),
        ("b = hcl.for_(0, 2)\nwith b: pass\nwith b: pass", "entered once"),
        ("A.sum()", "hcl.sum"),
        ("A @ A", "hcl.ops.matmul"),
        ("B = hcl.copy(A)\nA[B.axis[0]] = 1", "hcl.reduce_axis"),
    ],
)
def test_a_statement_that_would_mean_something_else(lines, advice):
    with pytest.raises(hcl.APIError, match=advice):
        trace(lambda A: exec(compile(lines, "cell", "exec"), {"hcl": hcl, "A": A}), 4)


def test_python_may_still_tell_tensors_apart():
    def kernel(A):
        B = hcl.copy(A)
        A[0] = [B, "auto", A].index(A) + 10 * (A in [B, None]) + (A[1] == np.array(7))
        assert A != B and A == A and A[0] != "auto"

    assert result(kernel, "interpreter", [0, 7]) == [3, 7]


def test_a_helper_may_tell_a_number_from_a_function_or_a_sequence():
    def first(thing):
        thing = thing() if callable(thing) else thing
        return thing[0] if hasattr(thing, "__len__") else thing

    def kernel(A):
        A[0] = first(A[1]) + first(A) + first(lambda: [10])

    assert result(kernel, "interpreter", [3, 6]) == [19, 6]


def test_a_misspelt_field_is_not_taken_for_an_attribute():
    def kernel(A):
        hcl.scalar(0, dtype=hcl.Struct({"real": "int8"})).rael = A[0]

    with pytest.raises(hcl.DTypeError, match="no field 'rael'; this struct has real"):
        trace(kernel, 4)


def returns_from_each_arm(A):
    with hcl.if_(A[0] > 0):
        return 1
    with hcl.else_():
        return 2


def returns_from_a_search(A):
    with hcl.for_(0, 4) as i, hcl.if_(A[i] > 0):
        # The comment and the blank line are part of the block.

        return 1
    return 0


def returns_in_a_python_loop(A):
    for k in range(4):
        with hcl.if_(A[k] > 0):
            return k


def breaks(A):
    for k in range(4):
        with hcl.if_(A[k] > 0):
            A[0] = k
            break
    return 0


def continues(A):
    for k in range(4):
        with hcl.Stage(), hcl.if_(A[k] > 0):
            continue
        A[k] = 1
    return 0


@pytest.mark.filterwarnings("ignore:hcl.Stage is deprecated")
@pytest.mark.parametrize(
    ("body", "advice"),
    [
        (returns_from_each_arm, r"hcl.return_\(value\)\n +return 1"),
        (returns_from_a_search, r"hcl.return_\(value\)\n +return 1"),
        (returns_in_a_python_loop, r"hcl.return_\(value\)\n +return k"),
        (breaks, r"hcl.break_"),
        (continues, r"hcl.else_"),
    ],
)
def test_pythons_own_jump_in_a_branch(body, advice):
    with pytest.raises(hcl.DSLError, match=advice):
        trace(lambda A: hcl.compute((1,), lambda _: body(A)), 4)


def test_a_jump_that_loses_nothing_is_let_be():
    def count(A):
        for k in range(3):
            with hcl.if_(A[k] > 0):
                A[3] += 1
                continue

    def kernel(A):
        count(A)
        with hcl.if_(A[0] > 9):
            A[0] = 9
        with hcl.else_():
            A[1] = 7
            return

    assert result(kernel, "interpreter", [1, 0, 1, 0]) == [1, 7, 1, 2]


def test_renaming_a_scalar_is_fine_where_it_means_what_it_says():
    def kernel(A, B):
        total = hcl.scalar(0)
        for at in range(3):
            with hcl.if_(at < 3):
                total += A[at]
        with hcl.for_(0, 3) as i:
            step = hcl.scalar(i)
            step += 10
            B[i] = total + step

    assert result(kernel, "interpreter", [1, 2, 3], [0, 0, 0]) == [16, 17, 18]


def notebook(*cells):
    names = {"hcl": hcl}
    for cell in cells:
        exec(compile(cell, "cell", "exec"), names)
    return names


INPUT = "A = hcl.placeholder((2,), 'A')"
STAGE = "B = hcl.compute((2,), lambda i: A[i] + 1, 'B')"
UPDATE = "for _ in range(2): hcl.update(B, lambda i: B[i] * 10)"
RESET = "hcl.update(B, lambda i: A[i] + 1)"
SCHEDULE = "s = hcl.create_schedule([A, B])"


@pytest.mark.parametrize(
    "cells",
    [
        (INPUT, STAGE, STAGE, UPDATE, SCHEDULE, SCHEDULE),
        (INPUT, STAGE, UPDATE, STAGE, UPDATE, SCHEDULE),
        (INPUT, STAGE, UPDATE, SCHEDULE) * 2,
        (INPUT, STAGE, RESET, RESET, UPDATE, RESET, UPDATE, SCHEDULE),
        (INPUT, STAGE, *[f"{RESET}\n{UPDATE}"] * 3, SCHEDULE),
        (INPUT, STAGE, "for _ in range(2): exec('B[0] *= 10; B[1] *= 10')", SCHEDULE),
    ],
)
def test_cells_that_can_be_run_again(cells):
    hcl.build(notebook(*cells)["s"])([1, 2], out := np.zeros(2, np.int32))
    assert out.tolist() == [200, 300]


@pytest.mark.parametrize(
    ("cells", "advice"),
    [
        ((INPUT, STAGE, UPDATE, UPDATE), "change B twice; run the cells again from hcl.init"),
        ((INPUT, STAGE, *["t = hcl.scalar(B[0])\nB[0] = t + 1\nB[1] = 0"] * 2), "change B twice"),
        ((INPUT, STAGE, SCHEDULE, UPDATE), "run the cells that compute it again"),
        ((INPUT, STAGE, INPUT, SCHEDULE), "run the code that uses it again"),
        ((INPUT, STAGE, "hcl.init()", SCHEDULE), "run the statements again"),
        ((INPUT, STAGE, SCHEDULE, STAGE, "s[B]"), "call hcl.create_schedule again"),
        ((INPUT, STAGE, SCHEDULE, INPUT, "s.partition(A)"), "call hcl.create_schedule again"),
        ((INPUT, STAGE, SCHEDULE, "C = hcl.copy(A); s[B].unroll(C.axis[0])"), "take it from"),
        ((INPUT, STAGE, SCHEDULE, "s.save(None)"), "the path of a file"),
        ((INPUT, STAGE, SCHEDULE, "hcl.verify(s, 'cpu', inputs=[[1, 2]])"), "arrays by name"),
        ((INPUT, STAGE, SCHEDULE, "s.split(B.axis[0], 2)"), r"write s\[stage\].split"),
    ],
)
def test_cells_that_cannot(cells, advice):
    with pytest.raises(hcl.APIError, match=advice):
        notebook(*cells)


def test_a_cell_that_failed_may_be_run_again():
    names = notebook(INPUT, STAGE)
    cell = compile("with hcl.for_(0, 2) as i:\n B[i] *= 10\n B[i] *= factor", "cell", "exec")
    with pytest.raises(NameError):
        exec(cell, names)
    exec(cell, names | {"factor": 10})
    s = hcl.create_schedule([names["A"], names["B"]])
    hcl.build(s, "interpreter")([1, 2], out := np.zeros(2, np.int32))
    assert out.tolist() == [200, 300]


def test_a_line_may_be_typed_twice_at_a_prompt():
    names = notebook(INPUT, STAGE)
    for line in ("hcl.update(B, lambda i: B[i] * 10)",) * 2 + (SCHEDULE,):
        exec(compile(line, "<stdin>", "exec"), names)
    hcl.build(names["s"], "interpreter")([1, 2], out := np.zeros(2, np.int32))
    assert out.tolist() == [200, 300]


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_a_copy_of_a_schedule_goes_its_own_way(duplicate):
    names = notebook(INPUT, STAGE, SCHEDULE)
    twin = duplicate(s := names["s"])
    twin[names["B"]].split(0, 2)
    assert (len(s.module.loops), len(twin.module.loops)) == (1, 2)
    f = pickle.loads(pickle.dumps(hcl.build(twin, "interpreter")))
    f([1, 2], out := np.zeros(2, np.int32))
    assert out.tolist() == [2, 3]


def test_a_buffer_handle_has_a_shape():
    A = hcl.placeholder((8, 10), "A")
    B = hcl.compute((6, 8), lambda y, x: A[y, x] + A[y + 2, x + 2], "B")
    s = hcl.create_schedule([A, B])
    lines = s.reuse_at(A, s[B], B.axis[0])
    window = s.reuse_at(lines, s[B], B.axis[1])
    assert [each.shape for each in (s.tensor("A"), B.A, lines, window)] == [
        *[(8, 10)] * 2,
        (3, 10),
        (3, 3),
    ]
