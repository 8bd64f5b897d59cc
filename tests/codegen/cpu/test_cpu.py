"""Vector code, threads and scratch memory."""

import os
import re
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest

import hcl
from hcl.codegen.cpu.argument_check import argument_check
from hcl.codegen.llvm import jit
from hcl.codegen.llvm.jit import assembly
from tests.support import draw, run

FORMULAS = {
    "contiguous": (lambda A, P, i: A[i] + A[i + 1], lambda a, p, i: a[i] + a[i + 1]),
    "strided": (lambda A, P, i: A[2 * i] - A[299 - i], lambda a, p, i: a[2 * i] - a[299 - i]),
    "halved": (lambda A, P, i: A[i // 2] * i, lambda a, p, i: a[i // 2] * i),
    "gather": (
        lambda A, P, i: hcl.select(P[i] >= 0, A[P[i]], A[0]),
        lambda a, p, i: a[np.maximum(p[i], 0)],
    ),
    "guarded division": (
        lambda A, P, i: hcl.select(P[i] % 3 != 0, A[i] // (P[i] % 3), 5),
        lambda a, p, i: [x // y if y else 5 for x, y in zip(a[i], np.fmod(p[i], 3), strict=True)],
    ),
    "padded": (
        lambda A, P, i: hcl.select(i >= 3, A[i - 3], -1),
        lambda a, p, i: np.where(i >= 3, a[i - 3], -1),
    ),
}


@pytest.mark.parametrize("lanes", [None, 7, 16])
@pytest.mark.parametrize("case", FORMULAS)
def test_vector_loops_with_remainders(case, lanes, target):
    formula, reference = FORMULAS[case]
    A, P = hcl.placeholder((300,), "A"), hcl.placeholder((131,), "P")
    B = hcl.compute((131,), lambda i: formula(A, P, i), "B")
    s = hcl.create_schedule([A, P, B])
    s[B].vectorize(B.axis[0] if lanes is None else s[B].split(0, lanes)[1])
    a, p = draw(300), draw(131, seed=1)
    np.testing.assert_array_equal(run(s, target, a, p)[2], reference(a, p, np.arange(131)))


def test_branches_and_private_tensors_in_a_vector_loop(target):
    A, B = hcl.placeholder((70,), "A"), hcl.placeholder((70,), "B")
    with hcl.for_(0, 70, tag="lanes") as i:
        pair = hcl.compute((2,), lambda k: A[i] + k)
        with hcl.if_(A[i] > 0):
            B[69 - i] = pair[A[i] % 2]
        with hcl.else_():
            B[69 - i] = -1
    s = hcl.create_schedule([A, B])
    s.stage("lanes").vectorize(0)
    a = draw(70)
    np.testing.assert_array_equal(run(s, target, a)[1][::-1], np.where(a > 0, a + a % 2, -1))


def test_vectorize_gives_packed_instructions_and_narrow_arithmetic():
    A = hcl.placeholder((4098,), "A", "uint8")
    B = hcl.compute((4096,), lambda i: (A[i] + A[i + 1] + A[i + 2]) / 3, "B", "uint8")
    s = hcl.create_schedule([A, B])
    s[B].vectorize(0)
    text = hcl.build(s, target="llvm-ir")
    assert re.search(r"udiv <\d+ x i16>", text)
    assert re.search(r"paddw|\.8h", assembly(text))


def rows_with_scratch():
    """Each row has a scratch tensor that is too large for the stack."""
    A = hcl.placeholder((64, 2000), "A")
    T = hcl.compute(A.shape, lambda y, x: A[y, x] * 2, "T")
    B = hcl.compute(A.shape, lambda y, x: T[y, x] - T[y, 1999 - x], "B")
    s = hcl.create_schedule([A, B])
    s[T].compute_at(s[B], 0)
    s[B].parallel(0)
    return hcl.build(s)


def check_rows(built, seed=0):
    a, b = draw(64, 2000, seed=seed), np.zeros((64, 2000), np.int32)
    built(a, b)
    return np.array_equal(b, 2 * (a - a[:, ::-1]))


@pytest.mark.parametrize("threads", ["1", "2", "7", "1000"])
def test_threads_have_their_own_scratch(threads, monkeypatch):
    built = rows_with_scratch()
    assert check_rows(built)
    monkeypatch.setenv("HCL_NUM_THREADS", threads)
    assert check_rows(built)


THREADS_AND_FORK = """
import os, sys, threading
import numpy as np
from tests.codegen.cpu.test_cpu import check_rows, rows_with_scratch

def helpers():
    before = set(os.listdir("/proc/self/task"))
    assert check_rows(built)
    return len(set(os.listdir("/proc/self/task")) - before)

built, counts = rows_with_scratch(), []
# The first calls compile, on threads that soon end.
os.environ["HCL_NUM_THREADS"] = "1"
assert check_rows(built) and check_rows(built)
for threads in "1434":
    os.environ["HCL_NUM_THREADS"] = threads
    counts.append(helpers())
threading.Thread(target=lambda: [check_rows(built) for _ in range(50)], daemon=True).start()
if (child := os.fork()) == 0:
    os._exit(helpers())
print(counts, os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
"""


@pytest.mark.skipif(not os.path.isdir("/proc/self/task"), reason="counts threads through /proc")
def test_the_pool_grows_as_allowed_and_starts_anew_after_a_fork():
    command, root = [sys.executable, "-c", THREADS_AND_FORK], Path(__file__).parents[3]
    assert subprocess.check_output(command, cwd=root, text=True, timeout=120) == "[0, 3, 0, 0] 3\n"


def test_python_runs_on_while_a_kernel_does():
    flag = hcl.placeholder((1,), "flag")
    with hcl.while_(flag[0] < 1 << 24):
        flag[0] += hcl.cast("int32", hcl.sqrt(flag[0] % 2 + 1))
    caller = threading.Thread(target=hcl.build(hcl.create_schedule([flag])), args=[0])
    caller.start()
    turns = 0
    while caller.is_alive():
        turns += 1
        time.sleep(0.001)
    assert turns > 5


def test_a_bad_thread_count_is_an_error(monkeypatch):
    monkeypatch.setenv("HCL_NUM_THREADS", "many")
    with pytest.raises(hcl.APIError, match="HCL_NUM_THREADS"):
        check_rows(rows_with_scratch())


def test_one_module_can_be_called_from_several_threads():
    built, results = rows_with_scratch(), []
    callers = [
        threading.Thread(target=lambda seed=seed: results.append(check_rows(built, seed)))
        for seed in range(6)
    ]
    for caller in callers:
        caller.start()
    for caller in callers:
        caller.join()
    assert results == [True] * 6


def test_memory_that_cannot_be_had_is_an_error():
    huge = hcl.compute((1 << 47,), lambda i: i, "huge", "int64")
    s = hcl.create_schedule([hcl.compute((1,), lambda i: huge[5], "B")])
    with pytest.raises(hcl.HCLError, match=r"cannot allocate .* bytes for huge"):
        run(s, "cpu")


def test_a_short_program_is_optimised_once_it_has_run_enough(monkeypatch, set_options):
    set_options(seconds_before_optimizing=0.0)
    # The argument check is compiled once in a process, which is not to be counted here.
    argument_check((), (), ())
    compiled, levels = jit._compiled, []
    monkeypatch.setattr(jit, "_compiled", lambda *a: levels.append(a[1].optimize) or compiled(*a))
    built = hcl.build(
        hcl.create_schedule([hcl.placeholder((12, 12))], lambda A: hcl.ops.matmul(A, A))
    )
    assert levels == [False]
    for a in (draw(12, 12, seed=seed) for seed in range(3)):
        built(a, got := np.empty_like(a))
        np.testing.assert_array_equal(got, a @ a)
    assert levels == [False, True]
