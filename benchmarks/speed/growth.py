"""How build time grows with the number of stages, and run time and memory with the data."""

import tracemalloc
from functools import partial

import numpy as np

import hcl
from benchmarks.speed.timing import seconds, shortest


def chain(stages, size):
    """No two stages are alike, so none shares its code."""

    def kernel(T):
        for step in range(stages):
            T = hcl.compute(T.shape, lambda i: T[i] * 3 + T[size - 1 - i] + step)
        return T

    hcl.init()
    return hcl.build(hcl.create_schedule([hcl.placeholder((size,))], kernel))


def checked_call(built, stages, size):
    """Also gives the most memory that the first call took, its arrays included."""
    tracemalloc.start()
    source, result = np.arange(size, dtype=np.int32), np.empty(size, np.int32)
    built(source, result)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    want = source
    for step in range(stages):
        want = want * 3 + want[::-1] + step
    np.testing.assert_array_equal(result, want)
    return partial(built, source, result), peak


def report():
    print("Build time by stages; the target is close to linear")
    checked_call(chain(10, 4096), 10, 4096)
    for stages in (10, 100, 1000):
        builds = []
        taken = min(seconds(lambda: builds.append(chain(stages, 4096))) for _ in range(2))
        checked_call(builds[0], stages, 4096)
        print(f"  {stages:5,} stages {taken:7.2f} s, {taken / stages * 1e3:.1f} ms each")
    sizes = (8_000_000, 80_000_000)
    (small, low), (large, high) = (checked_call(chain(4, size), 4, size) for size in sizes)
    quick, slow = shortest([small, large], turns=4, burst=2)
    print(
        f"Ten times the data: {slow / quick:.1f} times the time, {high / low:.1f} times the memory"
    )
