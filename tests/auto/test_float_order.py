"""Automatic schedules keep every bit of a `+=` loop, and with `strict_float` of any sum."""

import re
import shutil
import subprocess

import numpy as np
import pytest

import hcl
from hcl.auto import planned
from hcl.auto.draft import first_option
from tests.auto.finding import at_random

N = 40


def total(A, B, out):
    with hcl.for_(0, N, tag="S") as i, hcl.for_(0, N) as j:
        out[0, 0] += A[j, i] * B[j, i]


def product(A, B, out):
    with hcl.for_(0, N, tag="S") as i, hcl.for_(0, N) as j, hcl.for_(0, N) as k:
        out[i, j] += A[i, k] * B[k, j]


def diagonals(A, B, out):
    with hcl.for_(0, N // 2, tag="S") as i, hcl.for_(0, N // 2) as j:
        out[0, i + j] += A[j, i] * B[i, j]


def in_a_scalar(A, B, out):
    def element(i, j):
        total = hcl.scalar(0)
        with hcl.for_(0, N) as k:
            total.v -= A[i, k] * B[j, k]
        return total.v

    hcl.update(out, element, "S")


def reduced_product(A, B, out):
    k = hcl.reduce_axis(0, N)
    hcl.update(out, lambda i, j: hcl.sum(A[i, k] * B[k, j], k), "S")


def reduced_total(A, B, out):
    i, j = hcl.reduce_axis(0, N), hcl.reduce_axis(0, N)
    out[0, 0] = hcl.sum(A[j, i] * B[j, i], [i, j])


def traced(kernel):
    hcl.init("float32")
    return hcl.create_schedule([hcl.placeholder((N, N), name) for name in "ABC"], kernel)


def bits(schedule, target="cpu", **options):
    arrays = list(np.random.default_rng(0).normal(size=(3, N, N)).astype(np.float32))
    hcl.build(schedule, target, **options)(*arrays)
    return arrays[2].tobytes()


@pytest.mark.parametrize("target", ["cpu", "fpga-sim", "npu-sim"])
@pytest.mark.parametrize(
    "kernel", [total, product, diagonals, in_a_scalar, reduced_product, reduced_total]
)
def test_a_planner_keeps_every_bit(kernel, target):
    s, is_strict = traced(kernel), kernel.__name__.startswith("reduced")
    for chooser in (first_option, at_random(1), at_random(2)):
        best = planned(s, target, None, None, chooser, is_strict)
        exec(str(best), {"s": (pasted := s.copy()), "hcl": hcl})
        assert bits(pasted, target) == bits(s), best


@pytest.mark.parametrize("target", ["cpu", "fpga-sim"])
def test_a_reduction_is_reordered_unless_floats_are_strict(target):
    s = traced(reduced_total)
    assert bits(hcl.autoschedule(s, target)) != bits(s)
    assert bits(hcl.autoschedule(s, target, strict_float=True)) == bits(s)


def test_a_strict_build_fuses_nothing_and_leaves_the_schedule_as_it_is():
    best = hcl.autoschedule(s := traced(reduced_product))
    assert "fmuladd" not in hcl.build(best, "llvm-ir", strict_float=True)
    assert "fmuladd" in hcl.build(best, "llvm-ir")
    assert not re.search("fastmath|fma", hcl.build(best, "mlir", strict_float=True))
    assert bits(best, strict_float=True) == bits(s)
    assert bits(hcl.parse(hcl.build(best, "ir", strict_float=True))) == bits(s)
    with pytest.raises(hcl.HCLError, match="strict_float must be True or False"):
        hcl.build(s, strict_float="no")


@pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")
def test_emitted_cpp_is_not_fused_under_the_compilers_defaults():
    source = hcl.build(traced(product), "vhls")
    command = ["g++", "-O2", "-march=native", "-S", "-xc++", "-o-", "-"]
    assert "fmadd" not in subprocess.check_output(command, input=source, text=True)


@pytest.mark.parametrize("kernel", [total, diagonals, in_a_scalar])
def test_a_suggested_cure_keeps_every_bit(kernel):
    s = traced(kernel)
    s.stage("S").pipeline(s.stage("S").axis[-1])
    for loop in hcl.verify(s).report().to_dict()["loops"]:
        if loop["cure"]:
            exec("\n".join(loop["cure"]["calls"]), {"s": (cured := traced(kernel)), "hcl": hcl})
            assert bits(cured) == bits(s)
