from dataclasses import replace

import pytest

from hcl.devices.npu import Scratchpad, load_npu


@pytest.fixture(params=["interpreter", "cpu", "cpu-optimized", "fpga-sim", "npu-sim", "small-npu"])
def target(target, monkeypatch):
    """The usual targets and the NPU, once with a scratchpad that forces many tiles."""
    if target != "small-npu":
        return target
    small = replace(load_npu("gemmini"), scratchpad=Scratchpad(512))
    monkeypatch.setattr("hcl.targets.npu.load_npu", lambda: small)
    return "npu-sim"
