"""The seven scheduled kernels beside Halide's, and the matrix product beside NumPy's BLAS."""

import os
from functools import partial

import numpy as np

import hcl
from benchmarks.speed import halide_peer, kernels
from benchmarks.speed.timing import geometric_mean, shortest


def checked(case, call):
    case.output.fill(0)
    call()
    case.check()
    return call


def built(name, case):
    arrays = [*case.inputs, case.output]
    return checked(case, partial(hcl.build(kernels.scheduled(name, *arrays)), *arrays))


def report():
    threads, ratios = os.environ["HCL_NUM_THREADS"], []
    print(f"Beside Halide on {threads} thread(s); the targets are 1.1 each and 0.9 in the mean")
    for name, make in halide_peer.KERNELS.items():
        case = make()
        calls = [built(name, case), checked(case, case.compile())]
        if name == "gemm_f32":
            calls.append(checked(case, partial(np.matmul, *case.inputs, out=case.output)))
        ours, theirs, *blas = shortest(calls, turns=25)
        ratios.append(ours / theirs)
        beside = "".join(f"  {each / ours:.0%} of the speed of BLAS" for each in blas)
        print(f"  {name:28} {ours:7.3f} ms {theirs:7.3f} ms {ratios[-1]:5.2f}{beside}")
    print(f"  geometric mean {geometric_mean(ratios):.2f}")
