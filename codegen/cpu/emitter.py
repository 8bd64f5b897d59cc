"""Composes the CPU's emitter, and emits the LLVM IR of a lowered module with it."""

from __future__ import annotations

from functools import partial

from hcl.codegen.cpu.lanes import Lanes
from hcl.codegen.cpu.outlining import OutlinedNests, Threads
from hcl.codegen.cpu.vectors import Vectorizer
from hcl.codegen.llvm.abi import Program
from hcl.codegen.llvm.emitter import Emitter
from hcl.codegen.llvm.entry import define_function, whole_program
from hcl.codegen.llvm.parts import Part
from hcl.codegen.llvm.processor import chosen_processor
from hcl.codegen.llvm.unit import Unit
from hcl.ir.module import Module
from hcl.passes.cpu.code_plan import CodePlan


def emit_program(module: Module, *, is_interruptible: bool = True) -> Program:
    unit, processor = Unit(module, is_interruptible=is_interruptible), chosen_processor()
    plan = CodePlan(module, unit.ranges, processor.gains_by_streaming)

    def new_function(
        unit: Unit, plan: CodePlan, *, is_main: bool = False, is_worker: bool = False
    ) -> Emitter:
        emitter, another = Emitter(unit, is_worker=is_worker), partial(new_function, unit, plan)
        lanes = Lanes(emitter, plan, processor)
        parts: list[Part] = [OutlinedNests(emitter, plan, another)] if is_main else []
        if not is_worker:
            parts.append(Threads(emitter, plan, lanes, partial(another, is_worker=True)))
        emitter.compose(*parts, Vectorizer(emitter, plan, lanes, processor), lanes)
        return emitter

    main = new_function(unit, plan, is_main=True)
    with whole_program(main):
        for function in module.functions.values():
            inside = unit.inside(function)
            callee = new_function(inside, plan.inside(function, inside.ranges), is_main=True)
            define_function(callee, function)
        main.block(module.body)
        main.finish()
    return unit.program
