import numpy as np
import pytest

import hcl
from tests.support import draw, run


def layer(between=None, follower=lambda S, i, j: hcl.maximum(S[i, j], 0), shape=(5, 6)):
    A, k = hcl.placeholder((5, 6, 4), "A"), hcl.reduce_axis(0, 4, "k")
    S = hcl.compute((5, 6), lambda i, j: hcl.sum(A[i, j, k], k), "S")
    extra = between(A, S) if between else None
    R = hcl.compute(shape, lambda i, j: follower(S, i, j) + (extra[j] if between else 0), "R")
    return hcl.create_schedule([A, R]), S, R


def names(module):
    return {buffer.name for buffer in module.buffers.values()}


def test_an_activation_joins_a_tiled_sum(target):
    s, S, R = layer()
    s[R].compute_with(S)
    io, ii, jo, ji = s[S].tile(S.i, S.j, 2, 4)
    s[S].reorder(io, jo, S.k, ii, ji)
    s[S].vectorize(ji)
    a = draw(5, 6, 4)
    np.testing.assert_array_equal(run(s, target, a)[1], np.maximum(a.sum(2), 0))
    assert "S" not in names(hcl.lower(s)) and "S" in names(hcl.lower(s.unscheduled))


def test_the_pair_moves_down_past_what_the_later_stage_reads(target):
    s, S, R = layer(lambda A, S: hcl.compute((6,), lambda j: 2 * A[0, j, 0], "bias"))
    s[R].compute_with(S)
    a = draw(5, 6, 4)
    want = np.maximum(a.sum(2), 0) + 2 * a[0, :, 0]
    np.testing.assert_array_equal(run(s, target, a)[1], want)


def test_a_tensor_that_others_read_is_still_stored(target):
    A = hcl.placeholder((6,), "A")
    B = hcl.compute((6,), lambda i: A[i] + 1, "B")
    C = hcl.compute((6,), lambda i: B[5 - i], "C")
    D = hcl.compute((6,), lambda i: B[i] * 2, "D")
    s = hcl.create_schedule([A, C, D])
    s[D].compute_with(B)
    a = draw(6)
    np.testing.assert_array_equal(run(s, target, a)[1:], [a[::-1] + 1, 2 * a + 2])


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"follower": lambda S, i, j: S[i, 5 - j]}, "may need another's part of S; use compute_at"),
        ({"shape": (5, 5)}, "same constant bounds"),
        ({"between": lambda A, S: hcl.compute((6,), lambda j: S[4, j])}, "a statement between"),
    ],
)
def test_refusals(options, reason):
    s, S, R = layer(**options)
    with pytest.raises(hcl.ScheduleError, match=f"cannot compute R with S: .*{reason}"):
        s[R].compute_with(S)
    assert s.module == s.unscheduled


def test_it_comes_before_other_calls_and_follows_the_program_order():
    s, S, R = layer()
    with pytest.raises(hcl.ScheduleError, match="must come after R"):
        s[S].compute_with(R)
    s[R].unroll(R.j)
    with pytest.raises(hcl.ScheduleError, match=r"unroll .* needs its loops"):
        s[R].compute_with(S)


def test_a_third_stage_joins_the_one_that_has_the_loops(target):
    A = hcl.placeholder((6,), "A")
    B = hcl.compute((6,), lambda i: A[i] + 1, "B")
    C = hcl.compute((6,), lambda i: B[i] * 2, "C")
    D = hcl.compute((6,), lambda i: C[i] - B[i], "D")
    s, a = hcl.create_schedule([A, D]), draw(6)
    s[C].compute_with(B)
    with pytest.raises(hcl.ScheduleError, match="C is empty; if it is computed with another"):
        s[D].compute_with(C)
    s[D].compute_with(B)
    np.testing.assert_array_equal(run(s, target, a)[1], a + 1)


def test_a_parallel_loop_is_proven_again():
    A, C = hcl.placeholder((6,), "A"), hcl.placeholder((6,), "C")
    B = hcl.compute((6,), lambda i: A[i] + 1, "B")
    running = hcl.update(C, lambda i: C[hcl.maximum(i - 1, 0)] + B[i], "running")
    s = hcl.create_schedule([A, C])
    s[B].parallel(B.i)
    with pytest.raises(hcl.ScheduleError, match="cannot run i in parallel"):
        s[running].compute_with(B)


def test_a_stale_axis_says_what_became_of_it():
    s, S, R = layer()
    s[R].compute_with(S)
    with pytest.raises(hcl.ScheduleError, match=r"compute_with .* replaced it"):
        s[R].unroll(R.j)
