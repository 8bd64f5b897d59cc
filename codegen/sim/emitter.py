"""Emits a design as native code. Each class that this one extends adds one side of the model."""

from __future__ import annotations

from hcl.codegen.cpu.emitter import Unit
from hcl.codegen.cpu.expressions import EXIT
from hcl.codegen.sim.shadows import ShadowEmitter
from hcl.ir.walk import buffers_written
from hcl.passes.analysis.ranges import Ranges
from hcl.passes.analysis.timing.design import Design
from hcl.passes.opt.narrow import narrow_widths


class DesignEmitter(ShadowEmitter):
    def __init__(self, design: Design) -> None:
        module = narrow_widths(design.module)
        super().__init__(Unit(module, Ranges(module.body)), design)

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
