"""Lowering for an FPGA, and running the result in its simulator."""

from __future__ import annotations

import math
import numbers
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from hcl.devices.fpga import DEFAULT_FPGA, load_fpga
from hcl.ir.buffer import Fifo
from hcl.ir.directives import Memory, Stream
from hcl.ir.module import Module
from hcl.passes.fpga.timing.costs import Costs
from hcl.passes.pipeline import HARDWARE, run_passes
from hcl.runtime.executable import Executable
from hcl.support.errors import ArgumentError, ScheduleError

if TYPE_CHECKING:
    from hcl.codegen.fpga_sim.depths import Smallest

DEFAULT_CLOCK_NS = 10.0
_SHORTEST_CLOCK_NS = 0.1


def load_costs(device: str | None, clock_ns: float | None) -> Costs:
    clock = DEFAULT_CLOCK_NS if clock_ns is None else clock_ns
    is_number = isinstance(clock, numbers.Real) and not isinstance(clock, bool)
    if not is_number or not _SHORTEST_CLOCK_NS <= clock < math.inf:
        raise ArgumentError(
            f"clock_ns (--clock-ns) is a period in nanoseconds, from {_SHORTEST_CLOCK_NS} up, "
            f"not {clock!r}"
        )
    return Costs(load_fpga(DEFAULT_FPGA if device is None else device), float(clock))


def lower(module: Module, costs: Costs | None = None) -> Module:
    """Runs the hardware passes, and then gives a depth to each FIFO that has none."""
    return _lower_and_size(module, costs)[0]


def executable(module: Module, costs: Costs | None = None) -> Executable:
    from hcl.runtime.fpga_simulator import FpgaSimulator

    costs = costs or load_costs(None, None)
    lowered, smallest = _lower_and_size(module, costs)
    simulator = FpgaSimulator(lowered, costs, module, smallest, partial(lower, costs=costs))
    return Executable(lowered, "fpga-sim", simulator.run, simulator.report)


def _lower_and_size(module: Module, costs: Costs | None) -> tuple[Module, Smallest | None]:
    """Also returns the smallest FIFO depths, if sizing found them."""
    lowered = run_passes(module, HARDWARE)
    if unsized := _unsized_fifos(module, lowered):
        from hcl.codegen.fpga_sim.depths import size_fifos
        from hcl.passes.fpga.timing.control import analyse_timing

        placed = [each.buffer for each in module.directives_of(Memory)]
        # A design too large to time keeps room for everything, and can still be emitted.
        with suppress(ScheduleError):
            design = analyse_timing(lowered, costs or load_costs(None, None))
            return size_fifos(lowered, design, unsized, placed)
    return lowered, None


def _unsized_fifos(source: Module, lowered: Module) -> set[int]:
    """The passes give each of these room for its whole tensor."""
    asked = {(stream.buffer, stream.depth) for stream in source.directives_of(Stream)}
    return {
        fifo.id
        for fifo in (lowered.buffers.values() if asked else ())
        if isinstance(fifo, Fifo) and fifo.depth == fifo.size
        if (fifo.root, 0) in asked and (fifo.root, fifo.depth) not in asked
    }
