"""Native speed, simulator speed and build times of this checkout, beside another commit.

    python -m benchmarks.revision COMMIT

Needs `pip install -e ".[bench]"`. Each side runs its own copy of the programs in a process of its
own. The two take turns, on one thread and with no cache, and the shortest time counts. That is
wall time, since LLVM compiles long code in a child process.
"""

import io
import json
import os
import subprocess
import sys
import tarfile
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np

ROOT = Path(__file__).parent.parent
TURNS, CALLS = 7, 5


def seconds(action):
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def native(name):
    import hcl
    from benchmarks.speed import halide_peer, kernels

    case = halide_peer.KERNELS[name]()
    arrays, start = (*case.inputs, case.output), time.perf_counter()
    call = partial(hcl.build(kernels.scheduled(name, *arrays)), *arrays)
    times = time.perf_counter() - start, min(seconds(call) for _ in range(4 * CALLS))
    case.check()
    return times


def simulated(target, make):
    import hcl
    from benchmarks.simulator import arguments_for

    hcl.init()
    start = time.perf_counter()
    built = hcl.build(make(), target)
    building = time.perf_counter() - start
    call = partial(built, *arguments_for(built))
    return building, min(seconds(call) for _ in range(CALLS))


def product():
    import hcl

    A, B = (hcl.placeholder((256, 256), name, "float32") for name in "AB")
    return hcl.create_schedule([A, B], lambda A, B: hcl.ops.matmul(A, B))


def serve():
    """Lists the cases, and then times each one that is named on stdin."""
    from benchmarks.simulator import DESIGNS
    from benchmarks.speed.kernels import SCHEDULES

    cases = {f"cpu: {name}": partial(native, name) for name in SCHEDULES}
    cases |= {f"fpga-sim: {name}": partial(simulated, "fpga-sim", f) for name, f in DESIGNS.items()}
    cases["npu-sim: matrix product"] = partial(simulated, "npu-sim", product)
    print(json.dumps(list(cases)), flush=True)
    for line in sys.stdin:
        print(json.dumps(cases[line.strip()]()), flush=True)


def start_side(tree):
    settings = {"PYTHONPATH": str(tree), "HCL_NUM_THREADS": "1", "HCL_CACHE_DIR": ""}
    return subprocess.Popen(
        [sys.executable, "-P", __file__, "--serve"],
        env=os.environ | settings,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )


def measure(side, name):
    print(name, file=side.stdin, flush=True)
    return json.loads(side.stdout.readline())


def compare(commit):
    archive = subprocess.check_output(["git", "archive", commit], cwd=ROOT)
    with tempfile.TemporaryDirectory() as folder:
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(folder, filter="data")
        with start_side(ROOT) as ours, start_side(folder) as theirs:
            names, known = (json.loads(side.stdout.readline()) for side in (ours, theirs))
            print(f"| Time over that of {commit} | Build | Run |\n|---|---|---|")
            ratios = []
            for name in (name for name in names if name in known):
                turns = [[measure(side, name) for side in (ours, theirs)] for _ in range(TURNS)]
                ratios.append(np.divide(*np.min(turns, axis=0)))
                print("| {} | {:.2f} | {:.2f} |".format(name, *ratios[-1]), flush=True)
    print("| Geometric mean | {:.2f} | {:.2f} |".format(*np.exp(np.log(ratios).mean(axis=0))))


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    serve() if sys.argv[1] == "--serve" else compare(sys.argv[1])
