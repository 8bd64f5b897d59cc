"""split, tile, fuse, reorder, skew, rfactor and the hints."""

import itertools

import numpy as np
import pytest

import hcl
from tests.support import draw, run


def matmul(dtype="int32"):
    A, B = hcl.placeholder((5, 7), "A", dtype), hcl.placeholder((7, 6), "B", dtype)
    k = hcl.reduce_axis(0, 7, "k")
    C = hcl.compute((5, 6), lambda i, j: hcl.sum(A[i, k] * B[k, j], axis=k), "C", dtype)
    return hcl.create_schedule([A, B, C]), C


def check_matmul(s, target):
    a, b = draw(5, 7), draw(7, 6, seed=1)
    np.testing.assert_array_equal(run(s, target, a, b)[2], a @ b)


def loop_names(s):
    return [loop.name for loop in s.module.loops.values()]


def wavefront():
    A = hcl.placeholder((6, 6), "A")
    with hcl.for_(1, 6, tag="sweep", name="i") as i, hcl.for_(1, 5, name="j") as j:
        A[i, j] = A[i - 1, j + 1] + 2 * A[i, j - 1]
    s = hcl.create_schedule([A])
    a = draw(6, 6)
    want = a.astype(np.int64)
    for i, j in itertools.product(range(1, 6), range(1, 5)):
        want[i, j] = want[i - 1, j + 1] + 2 * want[i, j - 1]
    return s, s.stage("sweep"), a, want


@pytest.mark.parametrize("axis", range(3))
@pytest.mark.parametrize("how", [{"factor": 2}, {"factor": 50}, {"nparts": 4}], ids=str)
def test_split(axis, how, target):
    s, C = matmul()
    outer, inner = s[C].split(C.axis[axis], **how)
    assert (outer.name, inner.name) == (f"{'ijk'[axis]}.outer", f"{'ijk'[axis]}.inner")
    check_matmul(s, target)


def test_split_of_a_loop_with_bounds_from_data_and_a_break(target):
    N, A = hcl.placeholder((), "N"), hcl.placeholder((10,), "A")
    with hcl.for_(1, N, tag="sweep") as i:
        N.v = 0
        with hcl.if_(i == 7):
            hcl.break_()
        A[i] = i
    s = hcl.create_schedule([N, A])
    s.stage("sweep").split(0, 4)
    assert run(s, target, [6])[1].tolist() == [0, 1, 2, 3, 4, 5, 0, 0, 0, 0]
    assert run(s, target, [10])[1].tolist() == [0, 1, 2, 3, 4, 5, 6, 0, 0, 0]


@pytest.mark.parametrize("how", [{}, {"factor": 2, "nparts": 2}, {"factor": 0}, {"factor": 1.5}])
def test_split_needs_one_positive_size(how):
    s, C = matmul()
    with pytest.raises(ValueError, match="factor"):
        s[C].split(C.axis[0], **how)


def test_a_stale_axis_says_what_became_of_it():
    s, C = matmul()
    s[C].split(C.axis[0], 2)
    with pytest.raises(
        hcl.ScheduleError, match=r"split \(line \d+\) replaced it; use i.outer or i.inner"
    ):
        s[C].unroll(C.axis[0])


def test_tile(target):
    s, C = matmul()
    axes = s[C].tile(C.axis[0], C.axis[1], 2, 4)
    assert [axis.name for axis in axes] == ["i.outer", "i.inner", "j.outer", "j.inner"]
    assert loop_names(s) == ["i.outer", "j.outer", "i.inner", "j.inner", "k"]
    check_matmul(s, target)


@pytest.mark.parametrize("axes", [(0, 1), (1, 2), (0, 1, 2)], ids=str)
def test_fuse(axes, target):
    s, C = matmul()
    assert s[C].fuse(*axes).name == "_".join(["ijk"[axis] for axis in axes] + ["fused"])
    check_matmul(s, target)


def test_fuse_takes_any_lower_bounds_and_only_adjacent_loops(target):
    s, sweep, a, want = wavefront()
    with pytest.raises(hcl.ScheduleError, match="outermost first"):
        sweep.fuse(1, 0)
    sweep.fuse(0, 1)
    np.testing.assert_array_equal(run(s, target, a)[0], want)


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))), ids=str)
def test_reorder_with_a_reduction_axis(order, target):
    s, C = matmul()
    s[C].reorder(*order)
    check_matmul(s, target)


def test_reorder_of_a_triangle(target):
    A = hcl.placeholder((6, 6), "A")
    with hcl.for_(0, 6, tag="sweep") as i, hcl.for_(0, i, name="j") as j:
        A[i, j] += 1
    s = hcl.create_schedule([A])
    s.stage("sweep").reorder(1, 0)
    np.testing.assert_array_equal(run(s, target)[0], np.tri(6, k=-1))


def test_an_illegal_reorder_is_refused_at_its_line_with_two_iterations():
    s, sweep, _, _ = wavefront()
    before = s.module
    with pytest.raises(hcl.ScheduleError) as error:
        sweep.reorder(1, 0)
    assert error.value.loc.file == __file__
    assert error.value.loc.text() == "sweep.reorder(1, 0)"
    assert "iteration (i=1, j=2) writes A[i, j]" in error.value.message
    assert "iteration (i=2, j=1) reads A[i - 1, j + 1]" in error.value.message
    with pytest.raises(hcl.ScheduleError):
        sweep.tile(0, 1, 2, 2)
    assert s.module == before
    assert str(s) == ""


def test_reordering_prints_is_refused():
    hcl.mutate((2, 2), lambda i, j: hcl.print(i + j), "loud")
    with pytest.raises(hcl.ScheduleError, match="prints or asserts"):
        hcl.create_schedule([]).stage("loud").reorder(1, 0)


def test_skew_makes_a_wavefront_parallel(target):
    s, sweep, a, want = wavefront()
    diagonal = sweep.skew(0, 1, 2)
    sweep.reorder(diagonal, 0)
    sweep.parallel(0)
    np.testing.assert_array_equal(run(s, target, a)[0], want)


@pytest.mark.parametrize("hint", ["parallel", "vectorize"])
def test_rfactor_frees_a_reduction_loop(hint, target):
    s, C = matmul()
    _, inner = s[C].split(C.axis[2], 4)
    with pytest.raises(hcl.ScheduleError, match="Use i or j instead"):
        s[C].parallel(inner)
    s[C].rfactor(inner)
    getattr(s[C], hint)(inner)
    check_matmul(s, target)


def test_rfactor_needs_a_reduction():
    s, C = matmul()
    with pytest.raises(hcl.ScheduleError, match="not the loop of a sum"):
        s[C].rfactor(C.axis[0])


@pytest.mark.parametrize("dtype", ["int32", "float32", "int13", "fixed40_4"])
@pytest.mark.parametrize("axis", range(3))
def test_vectorize_any_loop_of_a_reduction(axis, dtype, target):
    s, C = matmul(dtype)
    s[C].vectorize(C.axis[axis])
    a, b = draw(5, 7, low=-9, high=9), draw(7, 6, seed=1, low=-9, high=9)
    np.testing.assert_array_equal(run(s, target, a, b)[2], a @ b)


@pytest.mark.parametrize("hint", ["unroll", "pipeline", "parallel", "dataflow"])
def test_hints_keep_values(hint, target):
    s, C = matmul()
    assert getattr(s[C], hint)(C.axis[1]) is None
    s[C].bind(C.axis[0], hcl.thread_axis("blockIdx.x"))
    s[C].systolic()
    s[C].stencil()
    assert loop_names(s) == ["i", "j", "k"]
    check_matmul(s, target)


@pytest.mark.parametrize("hint", ["parallel", "vectorize"])
def test_a_recurrence_is_not_concurrent(hint):
    _, sweep, _, _ = wavefront()
    with pytest.raises(hcl.ScheduleError, match=r"writes A\[i, j\].*reads A\[i, j - 1\]"):
        getattr(sweep, hint)(1)


def test_a_reorder_that_undoes_a_proof_is_caught_when_built():
    A = hcl.placeholder((6, 6), "A")
    with hcl.for_(1, 6, tag="sweep") as i, hcl.for_(1, 6, name="j") as j:
        A[i, j] = A[i - 1, j - 1]
    s = hcl.create_schedule([A])
    s.stage("sweep").parallel(1)
    s.stage("sweep").reorder(1, 0)
    with pytest.raises(hcl.ScheduleError, match="cannot run j in parallel") as error:
        hcl.build(s)
    assert "parallel(1)" in error.value.loc.text()
