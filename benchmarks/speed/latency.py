"""From program to callable, with and without the cache; importing hcl; and the cost of a call."""

import os
import subprocess
import sys
import tempfile
import timeit
from functools import partial

import numpy as np

import hcl
from benchmarks.speed import halide_peer, kernels
from benchmarks.speed.timing import seconds, shortest

IMPORT = "import numpy, time; t = time.perf_counter(); {}; took = time.perf_counter() - t; "
IMPORTS = ("import hcl", "from hcl import *")


def build_times(name, folder):
    """Halide's pipeline is defined outside the timed part; ours is traced and scheduled inside."""
    case = halide_peer.KERNELS[name]()
    schedule = partial(kernels.scheduled, name, *case.inputs, case.output)
    ready, times = schedule(), []
    for _ in range(5):
        os.environ["HCL_CACHE_DIR"] = ""
        turn = [
            seconds(lambda: hcl.build(schedule())),
            seconds(halide_peer.KERNELS[name]().compile),
        ]
        os.environ["HCL_CACHE_DIR"] = folder
        hcl.build(ready)
        times.append(
            [*turn, seconds(lambda: hcl.build(schedule())), seconds(lambda: hcl.build(ready))]
        )
    hcl.build(schedule())(*case.inputs, case.output)
    case.check()
    return np.min(times, axis=0) * 1e3


def report():
    print("From program to callable beside Halide's JIT; then from the cache, and its build alone")
    with tempfile.TemporaryDirectory() as folder:
        for name in kernels.SCHEDULES:
            ours, theirs, cached, alone = build_times(name, folder)
            print(
                f"  {name:28} {ours:7.0f} ms {theirs:7.0f} ms {ours / theirs:5.2f} "
                f"{cached:7.1f} ms {alone:5.1f} ms"
            )
        # As after a pip install, the source is compiled already.
        settings = {"PYTHONPYCACHEPREFIX": folder, "PYTHONDONTWRITEBYTECODE": ""}
        for statement in IMPORTS:
            command = [sys.executable, "-c", IMPORT.format(statement) + "__builtins__.print(took)"]
            runs = (subprocess.check_output(command, env=os.environ | settings) for _ in range(7))
            print(f"{statement}: {min(map(float, runs)) * 1e3:.0f} ms beyond NumPy")

    hcl.init()
    A, B = hcl.placeholder((8,)), hcl.placeholder((8,))
    add = hcl.build(hcl.create_schedule([A, B, hcl.compute((8,), lambda i: A[i] + B[i])]))
    arrays = [np.arange(8, dtype=np.int32) for _ in range(3)]
    add(*arrays)
    np.testing.assert_array_equal(arrays[2], 2 * arrays[0])
    thousands = [partial(timeit.timeit, partial(f, *arrays), number=1000) for f in (add, np.add)]
    ours, theirs = shortest(thousands)
    print(f"A call with three arrays: {ours:.1f} us, and np.add {theirs:.1f} us; the target is 10")
