"""Runs a lowered module on the simulated FPGA."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from hcl.codegen.cpu.kernel import Kernel
from hcl.codegen.fpga_sim import faults
from hcl.codegen.fpga_sim.console import Console
from hcl.codegen.fpga_sim.counters import CounterValues
from hcl.codegen.fpga_sim.depths import Smallest, most_moves, smallest_depths
from hcl.codegen.fpga_sim.emitter import emit_simulation
from hcl.codegen.fpga_sim.fifos import set_up_rings
from hcl.codegen.fpga_sim.timing_only import TimingModel
from hcl.codegen.llvm.span_log import Log
from hcl.ir.module import Module
from hcl.ir.storage import Cells
from hcl.passes.fpga.cures.search import Cure, find_cures
from hcl.passes.fpga.timing.control import analyse_timing
from hcl.passes.fpga.timing.costs import Costs
from hcl.report.fpga_figures import Figures
from hcl.report.fpga_timeline import fpga_timeline
from hcl.report.model import Report
from hcl.report.stage_graph import stage_graph
from hcl.support.errors import HCLError


@dataclass
class _Run:
    counters: CounterValues
    log: Log
    # The arguments as they were given, if the best FIFO depths depend on them.
    arguments: Sequence[Cells] | None
    report: Report | None = None


class FpgaSimulator:
    def __init__(
        self, module: Module, costs: Costs, source: Module, smallest: Smallest | None = None
    ) -> None:
        """`source` is the module before lowering, and `smallest` what sizing its FIFOs found."""
        self._module, self._source, self._costs, self._smallest = module, source, costs, smallest
        self._design = design = analyse_timing(module, costs)
        self._code = emit_simulation(design)
        self._kernel = Kernel(self._code.module, self._code.program)
        self._timing_model = TimingModel(design) if design.channels else None
        self._depths = {fifo: design.module.fifos[fifo].depth for fifo in design.channels}
        self._last: _Run | None = None

    def run(self, arguments: Sequence[Cells]) -> None:
        self._last = None
        needs_data = self._timing_model is not None and not self._timing_model.keeps_time
        kept = [cells.copy() for cells in arguments] if needs_data else None
        run, console = _Run(*self._prepared(self._depths), kept), Console(self._code.print_order)
        try:
            self._kernel.run(arguments, run.counters.cells, console.write)
        finally:
            console.flush()
        if run.counters("unwritten use"):
            raise faults.unwritten(self._design, self._code.places, run.counters)
        if run.counters("deadlock"):
            cure = self._smallest_depths(run)
            raise faults.deadlock(self._design, self._code.waits, run.counters, cure)
        self._last = run

    def report(self) -> Report | None:
        """Of the last run, if that ended without an error."""
        if (run := self._last) is not None and run.report is None:
            figures = Figures(self._design, self._costs, run.counters)
            counted = figures.all(self._smallest_depths(run), self._cures)
            logged = fpga_timeline(self._code.probes, run.log, run.counters)
            run.report = Report({**counted, **logged, "graph": stage_graph(self._module)})
        return None if run is None else run.report

    def _prepared(
        self, depths: Mapping[int, int], endless: Collection[int] = ()
    ) -> tuple[CounterValues, Log]:
        counters, log = CounterValues(self._code.layout), Log(len(self._code.probes.tracks))
        set_up_rings(counters, self._design, depths, endless)
        counters.set("log", 0, log.address)
        return counters, log

    @cached_property
    def _cures(self) -> Mapping[int, Cure]:
        return find_cures(self._source, self._module, self._design, self._costs)

    def _smallest_depths(self, run: _Run) -> Smallest | None:
        design, arguments = self._design, run.arguments
        if self._timing_model is None:
            return None
        if arguments is None:
            self._smallest = self._smallest or smallest_depths(
                design, self._timing_model.run, most_moves(design), {}
            )
            return self._smallest

        def trial(depths: Mapping[int, int], endless: Collection[int]) -> CounterValues:
            counters, _log = self._prepared(depths, endless)
            self._kernel.run([cells.copy() for cells in arguments], counters.cells, lambda *_: None)
            return counters

        try:
            return smallest_depths(design, trial, run.counters.steps(), {})
        except HCLError:  # Past its deadlock, the program has some other fault.
            return None
