import os

import pytest

import hcl
from hcl.ir.verifier import verify_module
from hcl.passes import pipeline

# Tests change what the compiler does, which the cache's key cannot see.
os.environ["HCL_CACHE_DIR"] = ""


@pytest.fixture(autouse=True)
def fresh_program():
    hcl.init()


@pytest.fixture(autouse=True)
def verify_after_every_pass(monkeypatch):
    def verified(run):
        def checked(module):
            module = run(module)
            verify_module(module)
            return module

        return checked

    for name, run in pipeline.PASSES.items():
        monkeypatch.setitem(pipeline.PASSES, name, verified(run))


@pytest.fixture(params=["interpreter", "cpu", "cpu-optimized", "fpga-sim"])
def target(request, monkeypatch):
    """Each way to run a program. Small ones skip LLVM's optimiser unless it is forced."""
    if request.param == "cpu-optimized":
        monkeypatch.setattr("hcl.passes.analysis.work._LEAST_HOT_REPETITIONS", 0)
        monkeypatch.setattr("hcl.passes.cpu.code_plan.LEAST_PARALLEL_WORK", 0)
    return request.param.removesuffix("-optimized")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """CI installs every outside tool, so there a skip is a failure."""
    report = yield
    if report.skipped and os.environ.get("HCL_NO_SKIPS"):
        report.outcome = "failed"
    return report
