"""Each PolyBench kernel against NumPy."""

import pytest

import hcl
from benchmarks.polybench import KERNELS
from benchmarks.polybench.problem import SMALLEST_SIZE


def build_and_check(problem, target):
    arguments = problem.arguments()
    hcl.build(problem.schedule(), target)(*arguments)
    problem.check(arguments)


def test_the_suite_is_complete():
    assert len(KERNELS) == 30


@pytest.mark.parametrize("name", KERNELS)
def test_matches_numpy(name, target):
    build_and_check(KERNELS[name](9), target)


@pytest.mark.parametrize("name", KERNELS)
def test_stays_accurate_at_a_size_worth_timing(name):
    build_and_check(KERNELS[name](60, real="float32"), "cpu")


@pytest.mark.parametrize("name", KERNELS)
def test_matches_numpy_at_the_smallest_size_in_single_precision(name):
    build_and_check(KERNELS[name](SMALLEST_SIZE, seed=1, real="float32"), "cpu")


@pytest.mark.parametrize("name", KERNELS)
def test_the_check_notices_a_kernel_that_did_not_run(name):
    problem = KERNELS[name](9)
    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        problem.check(problem.arguments())


def test_making_a_schedule_leaves_the_default_type_alone():
    hcl.init(hcl.UInt(5))
    KERNELS["gemm"](4).schedule()
    assert hcl.placeholder((1,)).dtype == hcl.UInt(5)
