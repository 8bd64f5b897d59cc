"""A simulated FPGA at one clock: how to lower a module for it, and how to run the result."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from hcl.ir.device import DEFAULT_FPGA, load_fpga
from hcl.ir.errors import ArgumentError
from hcl.ir.module import Module
from hcl.passes.pipeline import HARDWARE, run_passes

if TYPE_CHECKING:
    from hcl.codegen.sim.fpga import FpgaSimulator

DEFAULT_CLOCK_NS = 10.0
_SHORTEST_CLOCK_NS = 0.1


class FpgaTarget:
    def __init__(self, device: str | None, clock_ns: float | None) -> None:
        clock = DEFAULT_CLOCK_NS if clock_ns is None else clock_ns
        if not isinstance(clock, (int, float)) or not _SHORTEST_CLOCK_NS <= clock < math.inf:
            raise ArgumentError(
                f"clock_ns (--clock-ns) is a period in nanoseconds, from {_SHORTEST_CLOCK_NS} up, "
                f"not {clock!r}"
            )
        self.device = load_fpga(DEFAULT_FPGA if device is None else device)
        self.clock_ns = float(clock)

    def lower(self, module: Module) -> Module:
        return run_passes(module, HARDWARE)

    def simulator(self, lowered: Module) -> FpgaSimulator:
        from hcl.codegen.sim.fpga import FpgaSimulator
        from hcl.passes.analysis.timing.costs import Costs

        return FpgaSimulator(lowered, Costs(self.device, self.clock_ns))
