"""How fast the simulated FPGA runs, and that its memory does not grow with the cycles.

    python -m benchmarks.simulator

Times are CPU time, the shortest of several calls. The native and simulated convolutions take turns.
Nothing comes from the cache of compiled code.
"""

import os
import resource
import subprocess
import sys
import time
from unittest import mock

import numpy as np

import hcl
from benchmarks.synthesis import kernels
from examples.conv3x3 import HEIGHT, WIDTH, convolution
from hcl.codegen.fpga_sim import probes

BOARD = hcl.Platform.aws_f1
SIZE = 1 << 21


def streamed_chain(size=SIZE, stages=4):
    tensors = [hcl.placeholder((size,), "A")]
    for at in range(stages):
        tensors.append(hcl.compute((size,), lambda i: tensors[-1][i] * 3 + 1, f"S{at}"))
    s = hcl.create_schedule([tensors[0], tensors[-1]])
    for at, tensor in enumerate(tensors[1:], start=1):
        s[tensor].pipeline(0)
        if at < stages:
            s.to(tensor, s[tensors[at + 1]])
    return s


def streamed_sharpen():
    A = hcl.placeholder((HEIGHT, WIDTH), "A", "uint8")
    image = hcl.compute(A.shape, lambda y, x: A[y, x] + 1, "image", "int16")
    shape, taps = (HEIGHT - 2, WIDTH - 2), [(r, c) for r in range(3) for c in range(3)]
    blur = hcl.compute(shape, lambda y, x: sum(image[y + r, x + c] for r, c in taps), "blur")
    out = hcl.compute(shape, lambda y, x: 10 * image[y + 1, x + 1] - blur[y, x], "out")
    s = hcl.create_schedule([A, out])
    kernels.line_buffered(s, image, blur, 0, 1)
    for stage in (image, blur, out):
        s[stage].pipeline(1)
    return s.to(image, [s[blur], s[out]]).to(blur, s[out])


def gather(moved=False):
    table, at = hcl.placeholder((256,), "table"), hcl.placeholder((SIZE,), "at", "uint8")
    out = hcl.compute((SIZE,), lambda i: table[at[i]], "out")
    s = hcl.create_schedule([table, at, out])
    s[out].pipeline(0)
    if moved:
        return s.to([table, at], BOARD.xcel).to(out, BOARD.host)
    s.partition(table, hcl.Partition.Cyclic, factor=7)
    return s


def off_chip_convolution():
    s = convolution()
    return s.to([s.tensor("image"), s.tensor("weights")], BOARD.xcel)


def generated(size):
    """All of its data is made and used up inside, so only its cycles grow with `size`."""
    numbers = hcl.compute((size,), lambda i: i, "numbers")
    squares = hcl.compute((size,), lambda i: numbers[i] * numbers[i], "squares")
    k = hcl.reduce_axis(0, size)
    total = hcl.compute((1,), lambda _: hcl.sum(numbers[k] ^ squares[k], axis=k), "total")
    s = hcl.create_schedule([total])
    return s.to(numbers, [s[squares], s[total]]).to(squares, s[total])


DESIGNS = {
    "line-buffered convolution": convolution,
    "the same from DRAM": off_chip_convolution,
    "Sobel in float32, unpipelined": kernels.sobel,
    "gather from 7 banks": gather,
    "gather from DRAM": lambda: gather(moved=True),
    "4 stages, FIFOs of depth 2": streamed_chain,
    "40 stages, FIFOs of depth 2": lambda: streamed_chain(1 << 16, 40),
    "streamed sharpening, paths rejoin": streamed_sharpen,
}


def arguments_for(built):
    rng = np.random.default_rng(0)
    return [hcl.asarray(rng.integers(0, 100, p.shape), p.dtype) for p in built.module.params]


def seconds(call, *arguments):
    start = time.process_time()
    call(*arguments)
    return time.process_time() - start


def against_native():
    builds = [hcl.build(convolution(), target) for target in ("fpga-sim", "cpu")]
    arrays = [arguments_for(built) for built in builds]
    turns = [[seconds(f, *a) for f, a in zip(builds, arrays, strict=True)] for _ in range(50)]
    np.testing.assert_array_equal(*(each[-1].asnumpy() for each in arrays))
    simulated, native = np.min(turns, axis=0) * 1e3
    print(
        f"{WIDTH}x{HEIGHT} convolution: simulated {simulated:.2f} ms, native {native:.2f} ms, "
        f"ratio {simulated / native:.2f}\n"
    )


def rates():
    print(
        "| Design | Million accesses a second | Seconds to build, run and report |\n|---|---|---|"
    )
    for name, make in DESIGNS.items():
        hcl.init()
        s, start = make(), time.process_time()
        built = hcl.verify(s)
        buffers, whole = built.report().to_dict()["buffers"], time.process_time() - start
        arrays = arguments_for(built)
        shortest = min(seconds(built, *arrays) for _ in range(5))
        accesses = sum(row["reads"] + row["writes"] for row in buffers)
        print(f"| {name} | {accesses / shortest / 1e6:,.0f} | {whole:.1f} |", flush=True)


def cost_of_logging():
    """Each design beside the same one built with no timeline and no count of operations."""

    def nothing(*_):
        return 0

    ratios = []
    for name, make in DESIGNS.items():
        hcl.init()
        builds = [hcl.build(s := make(), target="fpga-sim")]
        with mock.patch.multiple(probes, record=nothing, count_operations=nothing):
            with mock.patch.object(probes.Probes, "sample", nothing):
                builds.append(hcl.build(s, target="fpga-sim"))
        arrays = arguments_for(builds[0])
        logged, plain = np.min([[seconds(f, *arrays) for f in builds] for _ in range(9)], axis=0)
        ratios.append(logged / plain)
        print(f"{name}: {ratios[-1]:.2f} with the log")
    mean = np.exp(np.log(ratios).mean())
    print(f"\nWith the log over without: {mean:.2f} by geometric mean, {max(ratios):.2f} at most")


def memory(size):
    built = hcl.build(generated(size), target="fpga-sim")
    built(np.zeros(1, np.int32))
    cycles = built.report().to_dict()["cycles"]
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"{cycles:,} cycles of three streamed stages: {peak:.0f} MiB at the peak")


if __name__ == "__main__":
    os.environ |= {"HCL_NUM_THREADS": "1", "HCL_CACHE_DIR": ""}
    if sys.argv[1:]:
        memory(int(sys.argv[1]))
    else:
        # A child starts from its parent's peak, so these go before anything large is made.
        for count in (10**5, 10**8):
            subprocess.run([sys.executable, "-m", __spec__.name, str(count)], check=True)
        against_native()
        rates()
        cost_of_logging()
