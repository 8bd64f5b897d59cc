"""A quick sample of `python -m tests.emitted`."""

import itertools
from dataclasses import replace

import pytest

import hcl
from tests.emitted import cases
from tests.emitted.__main__ import problems


@pytest.fixture(scope="module")
def fuzzed():
    return list(itertools.islice(cases.fuzzed(), 24))


@pytest.fixture(scope="module")
def polybench():
    return list(cases.polybench(5, "float32"))[::3]


@pytest.mark.parametrize("target", cases.RUNNERS)
def test_fuzzed_schedules(fuzzed, target):
    assert list(problems(fuzzed, target)) == []


@pytest.mark.parametrize("target", ["mlir", "cpu"])
def test_polybench(polybench, target):
    """All of it runs as C++ in test_hls_schedules.py."""
    assert list(problems(polybench, target)) == []


@pytest.mark.parametrize("target", cases.RUNNERS)
def test_an_npus_commands_are_emitted_as_loops(polybench, target):
    lowered = hcl.lower(polybench[0].schedule, "npu-sim", device="gemmini")
    assert any(stage.hint("dma") for stage in lowered.stages.values())
    polybench[0].check(cases.RUNNERS[target]([lowered]), 0)


def test_a_wrong_program_is_noticed(polybench):
    case = polybench[0]
    wrong = replace(case, inputs=[2 * each for each in case.inputs])
    wrong.expected = case.expected
    ((failed, error),) = problems([wrong], "mlir")
    assert failed is wrong and "Not equal to tolerance" in str(error)
