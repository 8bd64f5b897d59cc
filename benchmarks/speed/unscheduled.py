"""PolyBench with no schedule, beside the same loops under gcc."""

import math
import tempfile
from pathlib import Path

import hcl
from benchmarks.polybench import KERNELS
from benchmarks.speed import as_c
from benchmarks.speed.timing import geometric_mean, seconds
from hcl.passes.analysis.ranges import Ranges
from hcl.passes.analysis.work import estimate_work

OPERATIONS, TURNS = 60e6, 7


def sized(make):
    """The first size, growing by half, at which a kernel has enough to do."""
    size = 20
    while True:
        body = (problem := make(size)).schedule().module.body
        if estimate_work(body, Ranges(body)) >= OPERATIONS or size > 1000:
            return problem
        size += size // 2


def compare(problem, library):
    schedule, fresh = problem.schedule(), problem.arguments()
    functions = hcl.build(schedule), as_c.compiled(schedule.module, library)
    arrays, times = problem.arguments(), [math.inf, math.inf]
    for turn in range(TURNS):
        for side, function in enumerate(functions):
            for array, values in zip(arrays, fresh, strict=True):
                array[...] = values
            times[side] = min(times[side], seconds(lambda: function(*arrays)) * 1e3)
            if not turn:
                problem.check(arrays)
    return times


def report():
    print(f"PolyBench beside gcc {' '.join(as_c.FLAGS)}; the target is a geometric mean of 1.1")
    ratios = []
    with tempfile.TemporaryDirectory() as folder:
        for name, make in KERNELS.items():
            ours, theirs = compare(sized(make), Path(folder, f"{name}.so"))
            ratios.append(ours / theirs)
            print(f"  {name:28} {ours:7.3f} ms {theirs:7.3f} ms {ratios[-1]:5.2f}")
    print(f"  geometric mean {geometric_mean(ratios):.2f}, worst {max(ratios):.2f}")
