"""compute_at, store_at and compute_inline: values, storage, and how much is recomputed."""

import numpy as np
import pytest

import hcl
from tests.support import draw, rows, run


def blur(keep_rows=False):
    A = hcl.placeholder((10, 12), "A")
    R = hcl.compute((10, 10), lambda y, x: A[y, x] + A[y, x + 1] + A[y, x + 2], "R")
    B = hcl.compute((8, 10), lambda y, x: R[y, x] + R[y + 1, x] + R[y + 2, x], "B")
    return hcl.create_schedule([A, B, R] if keep_rows else [A, B]), R, B


def check_blur(s):
    """Returns the shape of the intermediate, and how many elements of it were computed."""
    a = draw(10, 12)
    r = a[:, :-2] + a[:, 1:-1] + a[:, 2:]
    for target in ("interpreter", "cpu", "fpga-sim"):
        built = hcl.build(s, target=target)
        outputs = [np.zeros(param.shape, np.int32) for param in built.module.params[1:]]
        built(a, *outputs)
        for got, want in zip(outputs, (r[:-2] + r[1:-1] + r[2:], r), strict=False):
            np.testing.assert_array_equal(got, want)
    return [(row["shape"], row["writes"]) for row in rows(built, "buffers", origin="R")]


@pytest.mark.parametrize("axis, shape", [(0, [3, 10]), (1, [3, 1])])
def test_the_region_has_its_halo(axis, shape):
    s, R, B = blur()
    s[R].compute_at(s[B], B.axis[axis])
    assert check_blur(s) == [(shape, 240)]


def test_tiles_recompute_only_their_halo_and_may_run_in_parallel():
    s, R, B = blur()
    yo, _, xo, xi = s[B].tile(0, 1, 4, 4)
    s[R].compute_at(s[B], xo)
    s[B].parallel(yo)
    s[B].vectorize(xi)
    s[R].vectorize(R.axis[1])
    assert check_blur(s) == [([6, 4], 120)]


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("store_first", [True, False])
def test_store_at_slides_and_folds(axis, store_first):
    s, R, B = blur()
    calls = [lambda: s[R].store_at(), lambda: s[R].compute_at(s[B], B.axis[axis])]
    for call in calls if store_first else calls[::-1]:
        call()
    assert check_blur(s) == [([3, 10], 100)]


def test_store_at_a_strip():
    s, R, B = blur()
    strip, y = s[B].split(0, 4)
    s[R].compute_at(s[B], y)
    s[R].store_at(s[B], strip)
    s[B].parallel(strip)
    assert check_blur(s) == [([3, 10], 120)]
    with pytest.raises(hcl.ScheduleError, match="not around"):
        s[R].store_at(s[B], B.axis[1])


def test_an_output_is_computed_in_full_and_once():
    s, R, B = blur(keep_rows=True)
    s[R].compute_at(s[B], B.axis[1])
    assert check_blur(s) == [([10, 10], 100)]


def test_an_output_under_a_parallel_loop_gets_a_private_copy():
    s, R, B = blur(keep_rows=True)
    s[R].compute_at(s[B], B.axis[0])
    s[B].parallel(B.axis[0])
    assert check_blur(s) == [([10, 10], 100), ([3, 10], 240)]


def test_later_primitives_combine_with_it():
    s, R, B = blur()
    s[R].compute_at(s[B], B.axis[1])
    s[B].reorder(1, 0)
    s[B].split(s[B].fuse(1, 0), 7)
    s[R].split(R.axis[0], 2)
    assert check_blur(s) == [([3, 1], 240)]


def test_an_axis_of_the_moved_stage_means_the_loop_that_drives_it():
    s, R, B = blur()
    s[R].compute_at(s[B], B.axis[1])
    s[R].pipeline(R.axis[1])
    s.reuse_at(s.tensor("A"), s[R], R.axis[1])
    check_blur(s)
    built = hcl.verify(s)
    assert [(row["stage"], row["name"]) for row in rows(built, "loops", pipelined=True)] == [
        ("B", "y_x")
    ]


@pytest.mark.parametrize("producer_first", [True, False])
def test_a_chain_that_resamples(producer_first, target):
    A = hcl.placeholder((12,), "A")
    down = hcl.compute((6,), lambda i: A[2 * i] + A[2 * i + 1], "down")
    up = hcl.compute((12,), lambda i: 3 * down[i // 2] + i, "up")
    out = hcl.compute((11,), lambda i: up[i] - up[i + 1], "out")
    s = hcl.create_schedule([A, out])
    moves = [(down, up), (up, out)]
    for stage, parent in moves if producer_first else moves[::-1]:
        s[stage].compute_at(s[parent], parent.axis[0])
    a = draw(12)
    wide = 3 * np.repeat(a[::2] + a[1::2], 2) + np.arange(12)
    np.testing.assert_array_equal(run(s, target, a)[1], -np.diff(wide))


@pytest.mark.parametrize("also_move_first", [True, False])
def test_two_consumers(also_move_first, target):
    A = hcl.placeholder((9,), "A")
    P = hcl.compute((9,), lambda i: A[i] * A[i], "P")
    Q = hcl.compute((8,), lambda i: P[i + 1] + 1, "Q")
    out = hcl.compute((8,), lambda i: P[i] * Q[i], "out")
    s = hcl.create_schedule([A, out])
    s[P].compute_at(s[out], 0)
    if also_move_first:
        s[Q].compute_at(s[out], 0)
    a = draw(9)
    np.testing.assert_array_equal(run(s, target, a)[1], a[:8] ** 2 * (a[1:] ** 2 + 1))


@pytest.mark.parametrize("size", [3, 5, 8])
@pytest.mark.parametrize("forward", [True, False])
def test_unrelated_stages_of_any_size_in_either_direction(size, forward, target):
    P = hcl.compute((size, size), lambda y, x: 10 * y + x, "P")
    Q = hcl.compute((5, 5), lambda y, x: y - x, "Q")
    s = hcl.create_schedule([P, Q])
    stage, parent = (P, Q) if forward else (Q, P)
    s[stage].compute_at(s[parent], parent.axis[1])
    p, q = run(s, target)
    np.testing.assert_array_equal(p, np.fromfunction(lambda y, x: 10 * y + x, (size, size)))
    np.testing.assert_array_equal(q, np.fromfunction(lambda y, x: y - x, (5, 5)))
    assert any(stmt.name == stage.name for stmt in hcl.lower(s).stages.values())


def test_a_recurrence_in_place_runs_up_to_what_is_needed(target):
    A = hcl.placeholder((9,), "A")
    with hcl.for_(1, 9, tag="scan") as i:
        A[i] += A[i - 1]
    out = hcl.compute((3,), lambda i: A[2 * i + 1], "out")
    s = hcl.create_schedule([A, out])
    s.stage("scan").compute_at(s[out], 0)
    a = draw(9)
    scanned, got = run(s, target, a)
    np.testing.assert_array_equal(scanned, np.cumsum(a))
    np.testing.assert_array_equal(got, np.cumsum(a)[1:6:2])


def test_a_print_between_them_does_not_block_the_move(target, capsys):
    A = hcl.placeholder((3,), "A")
    P = hcl.compute((3,), lambda i: A[i] + 1, "P")
    hcl.print(P)
    out = hcl.compute((3,), lambda i: 2 * P[i], "out")
    s = hcl.create_schedule([A, out])
    s[P].compute_at(s[out], 0)
    assert run(s, target, [1, 2, 3])[1].tolist() == [4, 6, 8]
    assert capsys.readouterr().out == "[2, 3, 4]\n"


def overwritten_input():
    A = hcl.placeholder((4,), "A")
    P = hcl.compute((4,), lambda i: A[i] + 1, "P")
    hcl.update(A, lambda i: 0)
    out = hcl.compute((4,), lambda i: P[i], "out")
    return hcl.create_schedule([A, out]), P, out


def test_a_move_past_a_write_to_its_input_is_refused():
    s, P, out = overwritten_input()
    before = s.module
    with pytest.raises(
        hcl.ScheduleError, match=r"reads A\[i\].*writes A\[i\].*both are A\[0\]"
    ) as e:
        s[P].compute_at(s[out], 0)
    assert e.value.loc.text() == "s[P].compute_at(s[out], 0)"
    with pytest.raises(hcl.ScheduleError, match="cannot inline P"):
        s[P].compute_inline()
    with pytest.raises(hcl.ScheduleError, match="lies inside P"):
        s[P].compute_at(s[P], 0)
    assert s.module == before


def test_inline_keeps_no_buffer():
    s, R, _ = blur()
    s[R].compute_inline()
    assert check_blur(s) == []


def test_an_inlined_reduction_stays_lazy_and_checked(target):
    A, P = hcl.placeholder((4, 3), "A"), hcl.placeholder((3,), "P")
    k = hcl.reduce_axis(0, 3)
    total = hcl.compute((4,), lambda i: hcl.sum(A[i, k], axis=k), "total")
    out = hcl.compute((3,), lambda i: hcl.select(P[i] >= 0, total[P[i]], -1), "out")
    s = hcl.create_schedule([A, P, out])
    s[total].compute_inline()
    a = draw(4, 3)
    assert run(s, target, a, [3, -7, 0])[2].tolist() == [a[3].sum(), -1, a[0].sum()]
    with pytest.raises(hcl.BoundsError, match="index 4 is out of range for total"):
        run(s, target, a, [4, 0, 0])


def test_a_directive_on_an_inlined_stage_is_not_dropped():
    s, R, _ = blur()
    s[R].compute_inline()
    s[R].pipeline(1)
    with pytest.raises(hcl.ScheduleError, match=r"pipeline \(line \d+\) needs its loops"):
        hcl.lower(s)


def test_inlining_would_drop_a_buffer_of_the_stage():
    A, k = hcl.placeholder((4, 3), "A"), hcl.reduce_axis(0, 3)
    total = hcl.compute((4,), lambda i: hcl.sum(A[i, k], axis=k), "total")
    s = hcl.create_schedule([A, hcl.compute((4,), lambda i: total[i])])
    s.partition(s[total].rfactor(k))
    with pytest.raises(hcl.ScheduleError, match=r"partition \(line \d+\) needs"):
        s[total].compute_inline()


def test_reuse_sees_the_reads_that_inlining_brings():
    s, R, B = blur()
    s[R].compute_inline()
    s.reuse_at(s.tensor("A"), s[B], 0)
    check_blur(s)
    assert rows(hcl.verify(s), "buffers", name="A")[0]["reads"] == 120
