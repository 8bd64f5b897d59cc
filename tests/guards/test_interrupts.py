"""Ctrl-C stops any run, and the module, the thread pool and the process go on working."""

import contextlib
import gc
import io
import os
import signal
import threading

import numpy as np
import pytest

import hcl
from tests.guards.capped import run_capped

FOREVER = 2**62


def mix(total, at):
    total[at] = total[at] * 31 + 7


def mixed(times):
    return (7 * (pow(31, times, 30 << 32) - 1) // 30) % 2**32


def while_loop(n, total):
    done = hcl.scalar(0, dtype=hcl.Int(64))
    with hcl.while_(done.v < n[0]):
        mix(total, 0)
        done.v += 1


def one_loop(n, total):
    with hcl.for_(0, n[0]):
        mix(total, 0)


def nest(n, total):
    with hcl.for_(0, 2**20) as i, hcl.for_(0, 100), hcl.for_(0, 100):
        with hcl.if_(hcl.or_(n[0] == FOREVER, i == 0)):
            mix(total, 1)
        with hcl.if_(n[0] != FOREVER):
            hcl.break_()
    with hcl.for_(0, n[0]):
        mix(total, 0)


def printing(n, total):
    with hcl.for_(0, n[0]) as i:
        hcl.print(i)
        mix(total, 0)


def many_nests(n, total):
    for _ in range(20):
        with hcl.for_(0, 3) as i:
            total[1] += i
    one_loop(n, total)


def threaded(n, total):
    """One iteration is long, whichever thread takes it."""
    with hcl.for_(0, 4, for_type="parallel") as i:
        with hcl.for_(0, hcl.select(i == 0, n[0], hcl.select(n[0] == FOREVER, 9**7, 1))):
            mix(total, 3 - (i + 3) % 4)


def built(program, target):
    hcl.init()
    arguments = hcl.placeholder((1,), "n", hcl.Int(64)), hcl.placeholder((4,), "total", "uint32")
    return hcl.build(hcl.create_schedule(arguments, program), target)


def call(f, times):
    f(times, total := np.zeros(4, np.uint32))
    return total[0]


def interrupt(action, after=0.05):
    # Python drops an exception that strikes within a finalizer.
    gc.disable()
    timer = threading.Timer(after, os.kill, (os.getpid(), signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        action()
    timer.join()


def stop_each(target):
    programs = [while_loop, one_loop, printing, many_nests, threaded]
    for program in programs + [nest] * (target != "interpreter"):
        f = built(program, target)
        with contextlib.redirect_stdout(io.StringIO()):
            for _ in range(20 if program is printing else 2):
                interrupt(lambda: call(f, FOREVER), 0.01)
            assert call(f, 5) == mixed(5), program


@pytest.mark.parametrize("target", ["cpu", "fpga-sim", "npu-sim", "interpreter"])
def test_ctrl_c_stops_an_endless_run(target):
    run_capped(stop_each, target, seconds=20, HCL_NUM_THREADS="3")


def stop_in_odd_places():
    f = built(threaded, "cpu")

    # While another thread has the pool.
    other = threading.Thread(target=call, args=(f, 10**9))
    other.start()
    for _ in range(2):
        interrupt(lambda: call(f, FOREVER))
    other.join()

    # A handler that does not raise is run, may call the module itself, and the run goes on.
    seen = []

    def handler(*_):
        seen.append(call(f, 5))
        signal.setitimer(signal.ITIMER_REAL, 0.01) if len(seen) < 2 else 1 / 0

    signal.signal(signal.SIGALRM, handler)
    signal.setitimer(signal.ITIMER_REAL, 0.01)
    with pytest.raises(ZeroDivisionError):
        call(f, FOREVER)
    assert seen == [mixed(5)] * 2

    if (child := os.fork()) == 0:
        interrupt(lambda: call(f, FOREVER))
        os._exit(int(call(f, 5) != mixed(5)))
    assert os.waitpid(child, 0)[1] == 0

    # Python may end while a daemon thread is in compiled code.
    threading.Thread(target=call, args=(f, FOREVER), daemon=True).start()
    interrupt(lambda: call(f, FOREVER))


def test_signals_beside_threads_handlers_and_fork(tmp_path):
    # The second time, the code comes from the cache.
    for _ in range(2):
        run_capped(
            stop_in_odd_places,
            HCL_NUM_THREADS="2",
            HCL_CACHE_DIR=str(tmp_path),
            PYTHONWARNINGS="ignore::DeprecationWarning",
        )


@pytest.mark.parametrize("target", ["cpu", "fpga-sim", "npu-sim"])
@pytest.mark.parametrize("lanes", [1, 8])
def test_a_loop_in_strips_takes_each_iteration_once(target, lanes):
    ends, total = hcl.placeholder((2,), dtype=hcl.Int(64)), hcl.placeholder((1,), dtype="uint64")

    def add_up(ends, total):
        with hcl.for_(ends[0], ends[1], tag="sum") as i:
            total[0] += hcl.cast(hcl.UInt(64), i)

    s = hcl.create_schedule([ends, total], add_up)
    if lanes > 1:
        s[add_up.sum].vectorize(add_up.sum.axis[0])
    f = hcl.build(s, target)
    for start, stop in [(0, 0), (5, 2), (-3, 2**20), (7, 3_000_001), (2**62 - 9, 2**62)]:
        f(np.array([start, stop]), result := np.zeros(1, np.uint64))
        assert result[0] == max(stop - start, 0) * (start + stop - 1) // 2 % 2**64


@pytest.mark.parametrize("target", ["cpu", "fpga-sim", "npu-sim"])
def test_a_while_in_strips_takes_each_turn_once(target):
    f = built(while_loop, target)
    for times in (0, 1, 2**15, 2**16 + 1, 200_001):
        assert call(f, times) == mixed(times)


def test_only_long_runs_poll():
    def polls(kernel, size):
        s = hcl.create_schedule([hcl.placeholder((size,))], kernel)
        return hcl.build(s, "llvm-ir").count("call i1 @hcl_handle_poll")

    def chain(length):
        return lambda A: [hcl.update(A, lambda i: A[i] * A[0] + 1) for _ in range(length)] and None

    def sparse_row(A):
        with hcl.for_(A[0], A[1]) as i:
            A[2] += A[i]

    assert polls(chain(2), 100_000) == polls(sparse_row, 100_000) == 0
    assert 1 <= polls(chain(40), 100_000) <= 4
    assert polls(sparse_row, 2**30) >= 1
