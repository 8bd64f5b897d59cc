"""Emits a design as native code. Each class that this one extends adds one side of the model."""

from __future__ import annotations

from dataclasses import replace

from hcl.codegen.fpga_sim.probes import ProbeEmitter
from hcl.codegen.fpga_sim.steady_state import Steady, is_long_run, is_worth_unrolling, steady_state
from hcl.codegen.llvm.builder import Val, constant
from hcl.codegen.llvm.expressions import EXIT
from hcl.codegen.llvm.unit import Unit
from hcl.ir.stmt import For
from hcl.ir.types import INDEX
from hcl.ir.walk import buffers_written
from hcl.passes.analysis.ranges import Ranges
from hcl.passes.fpga.timing.design import Design
from hcl.passes.opt.narrow import narrow_widths


class DesignEmitter(ProbeEmitter):
    def __init__(self, design: Design) -> None:
        module = narrow_widths(design.module)
        super().__init__(Unit(module, Ranges(module.body)), design)
        self._is_long = is_long_run(module.body, self.unit.ranges)

    def plain_loop(self, loop: For, start: Val, stop: Val, metadata: str = "") -> None:
        can_copy = self._is_long and not self.is_concurrent(loop.body)
        if can_copy and is_worth_unrolling(loop, self.unit.ranges):
            first = self.unit.ranges.of(loop.var)[0]
            for position in range(first, first + loop.static_extent):
                self.values[loop.id] = constant(position, INDEX)
                self.iteration(loop)
        elif can_copy and (steady := steady_state(loop, self.unit.ranges)):
            self._in_three_parts(loop, steady, start, stop)
        else:
            super().plain_loop(loop, start, stop, metadata)

    def _in_three_parts(self, loop: For, steady: Steady, start: Val, stop: Val) -> None:
        b, is_reached = self.b, self.emit(steady.condition)
        first, end = (constant(at, INDEX) for at in (steady.span.start, steady.span.stop))
        super().plain_loop(loop, start, b.select(is_reached, first, stop))
        with b.when(is_reached):
            super().plain_loop(replace(loop, body=steady.body), first, end)
            if end != stop:
                super().plain_loop(loop, end, stop)

    def emit_body(self) -> None:
        buffers = self.module.buffers
        # Arguments and constants arrive flat.
        flat = {each: pointer for each, pointer in self.pointers.items() if buffers[each].banking}
        for buffer, pointer in flat.items():
            self.declare(buffers[buffer])
            self.move_banks(buffers[buffer], pointer, inward=True)
        for param in self.module.params:
            self.give_shadow(param)
        self.block(self.module.body)
        for param in self.module.params:
            self.check_output(param)
        self.b.fall_into(EXIT)
        for buffer in sorted(flat.keys() & buffers_written(self.module.body)):
            self.move_banks(buffers[buffer], flat[buffer], inward=False)
        self.copy_tallies_out()
