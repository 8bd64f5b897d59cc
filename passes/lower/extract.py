"""Extracts one stage as a module of its own."""

from __future__ import annotations

from dataclasses import replace

from hcl.ir import directives as d
from hcl.ir.buffer import Kind
from hcl.ir.module import Module
from hcl.ir.stmt import Alloc
from hcl.ir.walk import buffers_written, escaping_breaks, free_variables
from hcl.passes.analysis.interface import outer_buffers
from hcl.passes.opt.dead_code import surviving_directives
from hcl.support.errors import ScheduleError


def extract_stage(module: Module, stage_id: int) -> Module:
    """Returns a module whose parameters are the stage's inputs and then its outputs.

        param A; param C                      param B; param C
        stage B { B[i] = A[i] }       ->      stage C { C[i] = B[i] }
        stage C { C[i] = B[i] }

    Directives that refer only to the stage are kept. The whole module runs on the accelerator.
    """
    stage = module.stages[stage_id]
    body = (replace(stage, hints=tuple(hint for hint in stage.hints if hint.kind != "outline")),)
    if free_variables(body) or escaping_breaks(body):
        raise ScheduleError(
            f"cannot build {stage.name} alone: it depends on the loops around it", stage.loc
        )
    buffers = outer_buffers(module, body)
    params = tuple(
        replace(buffer, kind=Kind.TENSOR, origin=None, optional=False)
        for buffer in buffers
        if buffer.data is None
    )
    constants = (Alloc(buffer, loc=buffer.loc) for buffer in buffers if buffer.data is not None)
    alone = Module(f"Stage_{stage.name}", params, (*constants, *body), module.next_id)
    shared = {param.id for param in params}

    def stays(directive: d.Directive) -> bool:
        """The caller sees every parameter in full, so none may be inlined or become a FIFO."""
        if isinstance(directive, d.Inline) and directive.stage in alone.stages:
            return shared.isdisjoint(buffers_written((alone.stages[directive.stage],)))
        if isinstance(directive, d.Stream):
            return directive.buffer not in shared
        return not isinstance(directive, (d.Move, d.Offload))

    alone = replace(alone, directives=tuple(filter(stays, module.directives)))
    return replace(alone, directives=surviving_directives(alone))
