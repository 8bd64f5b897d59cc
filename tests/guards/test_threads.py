"""Threads trace, build and call at once, and memory stays level over many builds."""

import gc
import resource
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import hcl
from tests.guards.capped import run_capped
from tests.support import draw, run

TARGETS = ("cpu", "fpga-sim", "npu-sim", "interpreter")


def on_threads(work):
    """`meet` waits for all the others."""
    meet = threading.Barrier(len(TARGETS), timeout=60).wait
    with ThreadPoolExecutor(len(TARGETS)) as pool:
        return list(pool.map(work, range(len(TARGETS)), [meet] * len(TARGETS)))


def test_each_thread_has_its_own_program_and_default_type():
    data = draw(10, low=0)

    def work(number, meet):
        hcl.init(hcl.UInt(4 + number))
        meet()
        A = hcl.placeholder((10,), "A", "int32")
        B = hcl.compute((8,), lambda i: A[i] + A[i + 2])
        meet()
        s = hcl.create_schedule([A, B])
        s.reuse_at(A, s[B], 0)
        return run(s, TARGETS[number], data)[1].tolist()

    assert on_threads(work) == [((data[:8] + data[2:]) % (16 << n)).tolist() for n in range(4)]
    assert hcl.config.init_dtype == "int32"


def test_a_thread_starts_with_the_main_threads_default_type():
    hcl.init("float32")
    assert on_threads(lambda *_: hcl.placeholder((1,)).dtype) == ["float32"] * 4


def test_a_default_type_that_another_thread_set_is_inherited():
    on_threads(lambda *_: hcl.init("float32"))
    assert on_threads(lambda *_: hcl.placeholder((1,)).dtype) == ["float32"] * 4
    assert on_threads(lambda *_: hcl.config.snapshot()["default_type"]) == ["float32"] * 4


def test_threads_may_narrow_one_placeholder_differently():
    A = hcl.placeholder((1,), "A")

    def work(number, meet):
        def kernel(_):
            meet()
            B = hcl.compute((1,), lambda i: A[i])
            meet()
            return B

        scheme = hcl.create_scheme([A], kernel)
        scheme.downsize(A, hcl.UInt(4 + number))
        return run(hcl.create_schedule_from_scheme(scheme), "cpu", [255])[1][0]

    assert on_threads(work) == [15, 31, 63, 127]


def test_threads_may_call_one_module():
    A = hcl.placeholder((5000,), "A")
    B = hcl.compute(A.shape, lambda i: A[i] * 2)
    s = hcl.create_schedule([A, hcl.compute(A.shape, lambda i: B[4999 - i])])
    built = [hcl.build(s, target) for target in TARGETS[:3]]

    def work(number, meet):
        a = draw(5000, seed=number)
        for f in built * 50:
            f(a, out := np.empty_like(a))
            np.testing.assert_array_equal(out, 2 * a[::-1])

    on_threads(work)


def kilobytes_grown(builds):
    def peak_after(numbers):
        for number in numbers:
            size = 8 if number % 8 else 200_000
            A = hcl.placeholder((size,))
            s = hcl.create_schedule([A, hcl.compute(A.shape, lambda i: A[i] + number)])
            assert run(s, "cpu")[1][-1] == number
            gc.collect(1)
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss

    before = peak_after(range(200))
    print(peak_after(range(builds)) - before)


def test_memory_stays_level():
    """An engine that is kept would add 10 KB a build, and a pass manager 80 KB an optimised one."""
    assert int(run_capped(kilobytes_grown, 400)) < 2000
