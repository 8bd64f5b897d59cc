"""Running a module in the interpreter, lowered as for hardware so that every directive acts."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from hcl.ir.module import Module
from hcl.ir.nesting import check_nesting
from hcl.ir.storage import Cells
from hcl.runtime.executable import Executable
from hcl.targets import fpga


def executable(module: Module, machine: object = None) -> Executable:
    lowered = fpga.plan(module)
    check_nesting(lowered.body)
    return Executable(lowered, "interpreter", partial(_interpret, lowered))


def _interpret(module: Module, cells: Sequence[Cells]) -> None:
    from hcl.ir.interp.interpreter import Interpreter

    Interpreter(module).run(cells)
