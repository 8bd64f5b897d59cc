"""The registry of passes, and lowering as one list for each kind of target."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

from hcl.ir.module import Module, Move, Partition, Reuse
from hcl.passes.lower.banks import assign_banks
from hcl.passes.lower.bounds import check_bounds
from hcl.passes.lower.placement import place
from hcl.passes.opt.dead_code import remove_dead_code
from hcl.passes.opt.narrow import narrow_widths
from hcl.passes.opt.simplify import simplify
from hcl.passes.schedule.hints import check_hints

Pass: TypeAlias = Callable[[Module], Module]


def _reuse(for_cpu: bool) -> Pass:
    def run(module: Module) -> Module:
        if not module.directives_of(Reuse):
            return module
        # Imported here, since it loads isl.
        from hcl.passes.lower.reuse.insert import insert_reuse_buffers

        return insert_reuse_buffers(module, for_cpu=for_cpu)

    return run


def _one_memory(module: Module) -> Module:
    """A CPU has one memory, so placement and banks mean nothing there."""
    return module.without(Move, Partition)


PASSES: dict[str, Pass] = {
    "dead-code": remove_dead_code,
    "simplify": simplify,
    "bounds": check_bounds,
    "placement": place,
    "one-memory": _one_memory,
    "reuse": _reuse(for_cpu=False),
    "reuse-rings": _reuse(for_cpu=True),
    "banks": assign_banks,
    "check-hints": check_hints,
    "narrow": narrow_widths,
}

_COMMON = ("simplify", "dead-code", "bounds")
HARDWARE = (*_COMMON, "placement", "reuse", "simplify", "banks")
CPU = (*_COMMON, "one-memory", "reuse-rings", "simplify", "check-hints", "narrow")


def run_passes(module: Module, names: tuple[str, ...]) -> Module:
    for name in names:
        module = PASSES[name](module)
    return module
