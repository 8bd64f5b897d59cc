"""Runs a design without its data, to size its FIFOs and to find a deadlock before it is built."""

from __future__ import annotations

from hcl.codegen.fpga_sim import faults
from hcl.codegen.fpga_sim.timing_only import TimingModel
from hcl.passes.fpga.depths import MOST_STEPS, Smallest, most_moves, smallest_depths
from hcl.passes.fpga.timing.design import Design


def search_depths(design: Design) -> tuple[Smallest | None, bool]:
    """Depths for the FIFOs that have none, and whether those are the design's best depths."""
    model, fifos = TimingModel(design), design.module.fifos
    if not model.keeps_moves:
        return None, False
    given = {fifo: fifos[fifo].depth for fifo in design.channels if fifos[fifo].depth}
    found = smallest_depths(design, model.run, most_moves(design), given)
    return found, model.keeps_time and not given


def check_deadlock(design: Design) -> list[str]:
    """Raises DeadlockError if the design must deadlock. Returns a note if that cannot be known."""
    fifos = design.module.fifos
    at_risk = (fifos[n] for region in design.regions.values() for n in sorted(region.reconverging))
    if not (names := [fifo.name for fifo in at_risk if fifo.depth < fifo.size]):
        return []
    model, moves = TimingModel(design), most_moves(design)
    if not model.keeps_moves or moves > MOST_STEPS:
        why = "the run is too long" if model.keeps_moves else "that depends on the data"
        return [f"the depths of {', '.join(names)} are not checked for deadlock, since {why}"]
    counters = model.run({fifo: fifos[fifo].depth for fifo in design.channels}, ())
    if counters("deadlock"):
        cure = smallest_depths(design, model.run, moves, {})
        raise faults.deadlock(design, model.waits, counters, cure)
    return []
