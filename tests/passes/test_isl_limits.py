"""The limits on isl's work, and that long programs stay clear of them."""

import inspect
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import pairwise

import islpy as isl
import numpy as np
import pytest

import hcl
from hcl.ir.stmt import Push
from hcl.ir.walk import walk
from hcl.passes.analysis import isl_limits, sets
from hcl.passes.lower import fifos
from tests.support import draw, run


def windows(count):
    """A chain of stencils with a window each, and the line of the last reuse_at."""
    tensors = [hcl.placeholder((40,), "A")]
    for n in range(count):
        tensors.append(blurred(tensors[-1], f"B{n}"))
    s = hcl.create_schedule([tensors[0], tensors[-1]])
    for source, result in pairwise(tensors):
        s.reuse_at(source, s[result], 0)
    return s, inspect.currentframe().f_lineno - 1


def blurred(A, name):
    return hcl.compute((A.shape[0] - 1,), lambda x: A[x] + A[x + 1], name)


@pytest.fixture
def every_query_is_charged(monkeypatch):
    """So that a small program spends what a large one would."""
    monkeypatch.setattr(isl_limits, "FREE_OPERATIONS", 500)
    monkeypatch.setattr(isl_limits, "MAX_OPERATIONS_FOR_A_STAGE", 0)


@pytest.mark.parametrize("limit", ["MAX_OPERATIONS_FOR_A_QUESTION", "MAX_QUESTIONS_FOR_A_REQUEST"])
def test_a_primitive_past_a_limit_is_refused(monkeypatch, limit):
    B = hcl.placeholder((8, 8))
    hcl.update(B, lambda y, x: B[y // 2, x // 2] + 1)
    s = hcl.create_schedule([B])
    with monkeypatch.context() as lowered:
        lowered.setattr(isl_limits, limit, 2)
        with pytest.raises(
            hcl.ScheduleError,
            match="operation limit was exceeded while trying to check this reorder",
        ):
            s[B].reorder(1, 0)
    s[B].reorder(1, 0)


def test_the_queries_of_a_request_add_up(monkeypatch, every_query_is_charged):
    s, line = windows(1)
    monkeypatch.setattr(isl_limits, "MAX_OPERATIONS_FOR_A_REQUEST", 1000)
    with pytest.raises(hcl.ScheduleError, match="operation limit was exceeded") as refusal:
        hcl.lower(s)
    assert refusal.value.loc.line == line


def test_the_requests_of_a_lowering_add_up_in_each_thread_alone(
    monkeypatch, every_query_is_charged
):
    (short, _), (long, line) = windows(1), windows(16)
    monkeypatch.setattr(isl_limits, "MAX_OPERATIONS_IN_ALL", 10_000)

    def refused_at(s):
        try:
            hcl.lower(s)
        except hcl.ScheduleError as error:
            return error.loc.line

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(refused_at, [short, long, short] * 3)) == [None, line, None] * 3
    monkeypatch.setattr(isl_limits, "MAX_OPERATIONS_FOR_A_STAGE", 50_000)
    assert refused_at(long) is None


def test_a_query_is_answered_or_refused_wherever_its_operations_run_out(monkeypatch):
    points, x = isl.Set("[x, y] -> { : 2 <= x <= y <= 9 }"), sets.unknown("x")
    answers = []
    for limit in range(1, 1000):
        monkeypatch.setattr(isl_limits, "MAX_OPERATIONS_FOR_A_QUESTION", limit)
        with suppress(sets.TooComplexError), sets.budget("answer"):
            answers.append((sets.limits(points, x), sets.spreads(points, ["x"])))
    assert 0 < len(answers) < 999
    assert answers == [((2, 9), [8])] * len(answers)


def test_a_budget_inside_another_leaves_the_limit_on(monkeypatch):
    monkeypatch.setattr(isl_limits, "MAX_OPERATIONS_FOR_A_QUESTION", 50)
    with pytest.raises(sets.TooComplexError, match="outer"), sets.budget("outer"):
        with sets.budget("inner"):
            pass
        isl.Set("{ [x, y] : 0 <= 3x <= y <= 70 }").lexmax()


def test_each_fifo_is_proven_on_its_own_stages_alone(monkeypatch):
    tensors = [hcl.placeholder((6,), "A")]
    for n in range(30):
        tensors.append(hcl.compute((6,), lambda x: tensors[-1][x] + x, f"B{n}"))
    s = hcl.create_schedule([tensors[0], tensors[-1]])
    for source, result in pairwise(tensors[1:]):
        s.to(source, s[result], fifo_depth=2)
    sizes, affine = [], fifos.Affine
    monkeypatch.setattr(fifos, "Affine", lambda m: sizes.append(len(m.loops)) or affine(m))
    lowered = hcl.lower(s)
    assert sizes == [2] * 29 == [2 for stmt in walk(lowered.body) if isinstance(stmt, Push)]
    assert np.array_equal(run(lowered, "interpreter", draw(6))[1], draw(6) + 30 * np.arange(6))
