"""A simulated FPGA at one clock: how to lower a module for it, and how to run the result."""

from __future__ import annotations

import math
import numbers
from contextlib import suppress
from typing import TYPE_CHECKING

from hcl.devices.fpga import DEFAULT_FPGA, load_fpga
from hcl.ir.directives import Memory, Stream
from hcl.ir.module import Module
from hcl.passes.fpga.timing.costs import Costs
from hcl.passes.pipeline import HARDWARE, run_passes
from hcl.support.errors import ArgumentError, ScheduleError

if TYPE_CHECKING:
    from hcl.codegen.fpga_sim.depths import Smallest
    from hcl.runtime.fpga_simulator import FpgaSimulator

DEFAULT_CLOCK_NS = 10.0
_SHORTEST_CLOCK_NS = 0.1


class FpgaTarget:
    def __init__(self, device: str | None, clock_ns: float | None) -> None:
        clock = DEFAULT_CLOCK_NS if clock_ns is None else clock_ns
        is_number = isinstance(clock, numbers.Real) and not isinstance(clock, bool)
        if not is_number or not _SHORTEST_CLOCK_NS <= clock < math.inf:
            raise ArgumentError(
                f"clock_ns (--clock-ns) is a period in nanoseconds, from {_SHORTEST_CLOCK_NS} up, "
                f"not {clock!r}"
            )
        self.device = load_fpga(DEFAULT_FPGA if device is None else device)
        self.clock_ns = float(clock)
        self._costs = Costs(self.device, self.clock_ns)
        # What `lower` last made, from what, and the smallest FIFO depths if it found them.
        self._lowered: tuple[Module, Module, Smallest | None] | None = None

    def lower(self, module: Module) -> Module:
        """The hardware passes, and then a depth for each FIFO that was given none."""
        lowered, smallest = run_passes(module, HARDWARE), None
        if unsized := _unsized_fifos(module, lowered):
            from hcl.codegen.fpga_sim.depths import size_fifos
            from hcl.passes.fpga.timing.control import analyse_timing

            placed = [each.buffer for each in module.directives_of(Memory)]
            # A design too large to time keeps room for everything, and can still be emitted.
            with suppress(ScheduleError):
                design = analyse_timing(lowered, self._costs)
                lowered, smallest = size_fifos(lowered, design, unsized, placed)
        self._lowered = lowered, module, smallest
        return lowered

    def simulator(self, lowered: Module) -> FpgaSimulator:
        from hcl.runtime.fpga_simulator import FpgaSimulator

        if self._lowered is not None and self._lowered[0].body is lowered.body:
            return FpgaSimulator(lowered, self._costs, *self._lowered[1:])
        return FpgaSimulator(lowered, self._costs, lowered)


def _unsized_fifos(source: Module, lowered: Module) -> set[int]:
    """The passes give each of these room for its whole tensor."""
    asked = {(stream.buffer, stream.depth) for stream in source.directives_of(Stream)}
    return {
        fifo.id
        for fifo in (lowered.buffers.values() if asked else ())
        if fifo.kind == "fifo" and fifo.depth == fifo.size
        if (fifo.root, 0) in asked and (fifo.root, fifo.depth) not in asked
    }
