"""The simulated targets, and the device that `device=` and `clock_ns=` describe for each."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Protocol, TypeAlias

from hcl.devices.platforms import Platform
from hcl.ir.module import Module
from hcl.ir.storage import Cells
from hcl.support.errors import APIError

if TYPE_CHECKING:
    from hcl.report.model import Report

SIMULATED_TARGETS = ("fpga-sim", "npu-sim")
DeviceLike: TypeAlias = str | os.PathLike[str] | Platform


class Simulator(Protocol):
    def run(self, arguments: Sequence[Cells]) -> None: ...

    def report(self) -> Report | None: ...


class SimulatedDevice(Protocol):
    def lower(self, module: Module) -> Module: ...

    def simulator(self, lowered: Module) -> Simulator: ...


def simulated_device(
    target: str, device: DeviceLike | None, clock_ns: float | None
) -> SimulatedDevice | None:
    """None for a target that is not simulated, and so takes neither option."""
    if target not in SIMULATED_TARGETS:
        if device is not None or clock_ns is not None:
            targets = " and ".join(SIMULATED_TARGETS)
            raise APIError(f"a device and a clock are for {targets}, not for {target}")
        return None
    if isinstance(device, Platform):
        device = device.xcel.model
    elif isinstance(device, os.PathLike):
        device = os.fspath(device)
    if target == "npu-sim":
        from hcl.targets.npu_sim import NpuTarget

        return NpuTarget(device, clock_ns)
    from hcl.targets.fpga_sim import FpgaTarget

    return FpgaTarget(device, clock_ns)
