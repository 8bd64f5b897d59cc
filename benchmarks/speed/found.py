"""Schedules that hcl finds for the seven programs, beside Halide's hand-written ones."""

import os
from functools import partial

import hcl
from benchmarks.speed import halide_peer
from benchmarks.speed.programs import PROGRAMS
from benchmarks.speed.scheduled import checked
from benchmarks.speed.timing import geometric_mean, seconds, shortest

SEARCH_SECONDS = 60


def compare(name):
    case = halide_peer.KERNELS[name]()
    arrays, found = [*case.inputs, case.output], []
    plain = PROGRAMS[name](*arrays)
    planning = seconds(lambda: found.append(hcl.autoschedule(plain, "cpu")))
    search = partial(hcl.tune, plain, "cpu", seconds=SEARCH_SECONDS, progress=False)
    searching = seconds(lambda: found.append(search().best))
    calls = [case.compile()]
    for schedule in (plain, *found):
        hcl.verify(schedule, "cpu")
        calls.append(partial(hcl.build(schedule), *arrays))
    theirs, *ours = shortest([checked(case, call) for call in calls])
    ratios = [each / theirs for each in ours]
    print(
        f"  {name:28} {ratios[0]:5.2f} {ratios[1]:5.2f} in {planning:4.2f} s "
        f"{ratios[2]:5.2f} in {searching:2.0f} s"
    )
    return ratios


def report():
    print(
        f"Over Halide on {os.environ['HCL_NUM_THREADS']} thread(s): unscheduled, from autoschedule "
        "(the target is 1.5 in the mean), and from a minute of tune (1.1)"
    )
    means = map(geometric_mean, zip(*map(compare, PROGRAMS), strict=True))
    print("  geometric mean", *(f"{mean:5.2f}" for mean in means))
