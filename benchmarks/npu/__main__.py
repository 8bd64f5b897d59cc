"""Prints the tables of docs/npu.md, and exits with 1 if one misses its target."""

import argparse
import statistics
import sys
import tempfile
import time

import numpy as np

import hcl
from benchmarks.npu import kernels

MOST_MEAN_ERROR, MOST_ARRAY_ERROR, MOST_TRAFFIC = 0.115, 0.01, 1.5


def show(*cells):
    print("|", " | ".join(f"{c:,}" if isinstance(c, int) else c for c in cells), "|", flush=True)


def sized(kind, size):
    return f"{kind} {'x'.join(map(str, size))}"


def tpuv3(_):
    show("Kernel", "TPUv3", "npu-sim", "Error")
    errors = []
    for run in kernels.measured("tpuv3"):
        cycles = kernels.simulate(kernels.KERNELS[run["kind"]](*run["size"]), "tpuv3")["cycles"]
        errors.append(cycles / run["cycles"] - 1)
        show(sized(run["kind"], run["size"]), run["cycles"], cycles, f"{errors[-1]:+.1%}")
    mean = statistics.mean(map(abs, errors))
    print(f"mean error {mean:.1%}, against a target of {MOST_MEAN_ERROR:.1%}")
    return mean < MOST_MEAN_ERROR


def array(folder):
    show("Kernel", "Array", "Scratchpad", "SCALE-Sim", "npu-sim", "Error")
    worst = 0
    for run in kernels.measured("scale_sim"):
        kind, cycles = "gemm" if "gemm" in run else "conv", kernels.beside_scale_sim(run, folder)
        error, size = cycles / run["cycles"] - 1, run["scratchpad_bytes"]
        shape = sized(run["dataflow"], run["array"])
        show(sized(kind, run[kind]), shape, size, run["cycles"], cycles, f"{error:+.1%}")
        worst = max(worst, abs(error) * kernels.operands_fit(run))
    print(f"worst error where the operands fit {worst:.1%}")
    return worst <= MOST_ARRAY_ERROR


def traffic(_):
    show("Result", "DRAM bytes", "Best tiling", "Ratio", "Build, s", "Run, s", "Run / cpu target")
    ratios = []
    for result in ("int32", "int8"):
        schedule = kernels.gemm(512, 512, 512, "int8", result)
        a, b = np.random.default_rng(0).integers(-128, 128, (2, 512, 512), np.int8)
        want, seconds = (a.astype(float) @ b).astype(np.int32).astype(result), []
        for target, options in (("cpu", {}), ("npu-sim", {"device": "gemmini"})):
            got, start = np.zeros_like(want), time.process_time()
            built, ready = hcl.build(schedule, target, **options), time.process_time()
            built(a, b, got)
            seconds.append(time.process_time() - ready)
            np.testing.assert_array_equal(got, want)
        report = built.report().to_dict()
        moved = report["dram"]["read_bytes"] + report["dram"]["write_bytes"]
        best = kernels.least_traffic(512, report["scratchpad"]["capacity_bytes"], want.itemsize)
        ratios.append(moved / best)
        figures = ratios[-1], ready - start, seconds[1], seconds[1] / seconds[0]
        show(result, moved, best, *(f"{each:.2f}" for each in figures))
    return max(ratios) <= MOST_TRAFFIC


def overlap(folder):
    show("Double buffering", "Cycles", "DRAM busy", "Bound by")
    cycles = []
    for setting in ("false", "true"):
        device = kernels.write_device(folder, f"[scratchpad]\ndouble_buffer = {setting}\n")
        (stage,) = kernels.simulate(kernels.scaled_sum(1024, 1024), device)["stages"]
        cycles.append(stage["cycles"])
        show(setting, stage["cycles"], stage["dram_cycles"], stage["bound"])
    return cycles[1] < cycles[0]


TABLES = {each.__name__: each for each in (tpuv3, array, traffic, overlap)}


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.npu", description=__doc__)
    parser.add_argument("tables", nargs="*", metavar="TABLE", help=", ".join(TABLES))
    names = parser.parse_args().tables or TABLES
    if unknown := set(names) - TABLES.keys():
        parser.error(f"there is no table {unknown.pop()}")
    with tempfile.TemporaryDirectory() as folder:
        met = [print(f"\n{name}") or TABLES[name](folder) for name in names]
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
