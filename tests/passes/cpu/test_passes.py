"""The passes that only make native code faster: what they do, and that values and faults stay."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import hcl
from hcl.ir.stmt import If
from tests.support import draw, run


@pytest.fixture(autouse=True)
def small_programs_count_as_heavy(set_options):
    set_options(smallest_program=0)


@pytest.mark.parametrize("step", [1, -2])
def test_a_hoisted_check_raises_at_the_same_index(step):
    A, N = hcl.placeholder((3000,), "A"), hcl.placeholder((), "N")
    B = hcl.compute((30, 40), lambda y, x: A[N + step * (40 * y + x)], "B")
    built, a = hcl.build(hcl.create_schedule([A, N, B])), draw(3000)
    assert isinstance(built.module.body[0].body[0], If)
    first, last = (0, 1800) if step > 0 else (2398, 2999)
    got = np.empty((30, 40), np.int32)
    for start in (first, last):
        built(a, start, got)
        np.testing.assert_array_equal(got.ravel(), a[start::step][:1200])
    for start, index in ((first - 1, -1), (last + 1, 3000)):
        with pytest.raises(hcl.BoundsError, match=f"index {index} is out"):
            built(a, start, got)


@pytest.mark.parametrize("size, rings", [(3, 0), (7, 1)])
def test_a_ring_is_kept_where_each_fill_serves_many_reads(size, rings):
    A, (r, c) = hcl.placeholder((40, 90), "A"), (hcl.reduce_axis(0, size) for _ in range(2))
    B = hcl.compute((41 - size, 91 - size), lambda y, x: hcl.sum(A[y + r, x + c], [r, c]))
    s, a = hcl.create_schedule([A, B]), draw(40, 90)
    s.reuse_at(s.reuse_at(A, s[B], 0), s[B], 1)
    module = hcl.lower(s, "cpu")
    assert sum(buffer.kind == "reuse" for buffer in module.buffers.values()) == rings
    assert len(module.notes) == 1 - rings
    want = sliding_window_view(a, (size, size)).sum((2, 3))
    np.testing.assert_array_equal(run(s, "cpu", a)[1], want)


@pytest.mark.parametrize("dtype", ["uint8", "int32", "float64"])
@pytest.mark.parametrize("stride, width", [(1, 131), (2, 150)])
def test_padded_convolutions_are_vectorized_with_their_borders(dtype, stride, width):
    X, W = hcl.placeholder((2, 21, width), "X", dtype), hcl.placeholder((2, 1, 3, 5), "W", dtype)
    s = hcl.create_schedule(
        [X, W], lambda X, W: hcl.ops.conv2d(X, W, None, stride, (1, 2), groups=2)
    )
    assert any(loop.hint("vectorize") for loop in hcl.lower(s, "cpu").loops.values())
    x, w = draw(*X.shape, low=0, high=4), draw(*W.shape, low=0, high=4)
    windows = sliding_window_view(np.pad(x, [(0, 0), (1, 1), (2, 2)]), (3, 5), (1, 2))
    want = np.einsum("cyxij,cij->cyx", windows[:, ::stride, ::stride], w[:, 0])
    np.testing.assert_array_equal(run(s, "cpu", x, w)[2], want)


def test_many_stages_get_functions_of_their_own_and_a_fault_stops_them_all():
    def kernel(T, P):
        for _ in range(12):
            T = hcl.compute(T.shape, lambda i: T[999 - i] + 1)
        gathered = hcl.ops.gather(T, 0, P)
        return hcl.compute(T.shape, lambda i: gathered[i] + 1)

    s = hcl.create_schedule([hcl.placeholder((1000,)), hcl.placeholder((1000,))], kernel)
    assert 3 <= hcl.build(s, "llvm-ir").count("define internal void @nest") <= 4
    built, a, p = hcl.build(s), draw(1000), draw(1000, low=0, high=1000)
    built(a, p, got := np.zeros(1000, np.int32))
    np.testing.assert_array_equal(got, a[p] + 13)
    with pytest.raises(hcl.BoundsError):
        built(a, p + 500, got := np.zeros(1000, np.int32))
    assert not got.any()


def test_a_test_is_decided_only_if_that_holds_wherever_it_stands():
    def kernel(A, B, C):
        with hcl.for_(0, 100) as x:
            with hcl.for_(10, x) as k:
                C[x] += hcl.select(x <= 10, 1, A[k])
            hcl.update(B[x], lambda j: A[hcl.minimum(x, 10)])

    s = hcl.create_schedule(
        [hcl.placeholder(shape) for shape in ((100,), (100, 40), (100,))], kernel
    )
    assert run(s, "cpu", np.arange(100))[1][:, 0].tolist() == [min(x, 10) for x in range(100)]


def test_a_sum_that_branches_on_a_border_is_still_cut_in_the_interior():
    A, B = hcl.placeholder((40, 8), "A"), hcl.placeholder((3, 30), "B")
    k, x = hcl.reduce_axis(0, 40), hcl.reduce_axis(0, 8)

    def element(z, y):
        row = hcl.sum(hcl.select(k < 39, hcl.select(x + y >= 1, A[k, x], 1), 2), x)
        return hcl.sum(row, k, where=k < 20 * z) + B[z, hcl.maximum(y - 1, 0)]

    hcl.update(B, element)
    a = draw(40, 8)
    terms = np.where(np.arange(30)[:, None, None] + np.arange(8) >= 1, a, 1)
    terms[:, 39] = 2
    want = [terms[:, : 20 * z].sum((1, 2)).cumsum() for z in range(3)]
    np.testing.assert_array_equal(run(hcl.create_schedule([A, B]), "cpu", a)[1], want)


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_a_packed_factor_may_also_stand_inside_the_other(dtype):
    A, B = hcl.placeholder((4, 6), "A", dtype), hcl.placeholder((6, 8), "B", dtype)
    k = hcl.reduce_axis(0, 6, "k")
    C = hcl.compute((4, 8), lambda i, j: hcl.sum(B[k, j] * (A[i, k] + B[k, j]), k, dtype="int32"))
    s = hcl.create_schedule([A, B, C])
    pairs, side = s[C].split(C.k, 2)
    s[C].reorder(pairs, C.j, side)
    s[C].vectorize(C.j)
    s.cache_read(B, s[C], C.i)
    assert "int16[3, 8, 2]" in str(hcl.lower(s, "cpu"))
    a, b = (draw(*x.shape, seed=n).astype(dtype).astype(int) for n, x in enumerate((A, B)))
    np.testing.assert_array_equal(run(s, "cpu", a, b)[2], a @ b + (b * b).sum(0))
