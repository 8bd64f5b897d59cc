"""The registry of passes, and lowering as one list for each kind of target."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import TypeAlias

from hcl.ir import directives as d
from hcl.ir.module import Module
from hcl.passes.lower.banks import assign_banks
from hcl.passes.lower.bounds import check_bounds
from hcl.passes.lower.layout import apply_layouts
from hcl.passes.lower.placement import place
from hcl.passes.npu.pipeline import NPU_PASSES
from hcl.passes.opt.dead_code import remove_dead_code
from hcl.passes.opt.dead_stores import remove_dead_stores
from hcl.passes.opt.fuse_padding import fuse_padding
from hcl.passes.opt.in_place import update_in_place
from hcl.passes.opt.narrow import narrow_widths
from hcl.passes.opt.plan_memory import plan_memory
from hcl.passes.opt.simplify import simplify
from hcl.passes.opt.split_borders import split_borders
from hcl.passes.schedule.hints import check_hints

Pass: TypeAlias = Callable[[Module], Module]


def _when(is_needed: Callable[[Module], bool], path: str, **options: bool) -> Pass:
    """A pass of `passes.lower` that loads isl, so is imported only by a module that needs it."""

    def run(module: Module) -> Module:
        if not is_needed(module):
            return module
        file, _, function = path.rpartition(".")
        result: Module = getattr(import_module(f"hcl.passes.lower.{file}"), function)(
            module, **options
        )
        return result

    return run


def _has(*kinds: type[d.Directive]) -> Callable[[Module], bool]:
    return lambda module: any(isinstance(each, kinds) for each in module.directives)


def _has_streamed_copy(module: Module) -> bool:
    return any(buffer.space == "dram" and buffer.depth for buffer in module.buffers.values())


def _one_memory(module: Module) -> Module:
    """A CPU has one memory, so it only checks what concerns placement, streams and banks."""
    if _has(d.Move, d.Offload, d.Stream)(module):
        run_passes(module, _MEMORY_SYSTEM)
    return module.without(d.Move, d.Offload, d.Stream, d.Partition, d.Memory)


PASSES: dict[str, Pass] = {}
SUMMARIES: dict[str, str] = {}


def register(name: str, summary: str, run: Pass) -> None:
    PASSES[name], SUMMARIES[name] = run, summary


_reuse = partial(_when, _has(d.Reuse), "reuse.insert.insert_reuse_buffers")
register("simplify", "fold constants, normalise indices, drop decided guards", simplify)
register("dead-code", "remove what reaches no parameter, print or assertion", remove_dead_code)
register("bounds", "prove, refute or check each index", check_bounds)
register("inline", "carry out compute_inline", _when(_has(d.Inline), "inline.inline_stages"))
register("fuse-padding", "read through unscheduled padding, with no copy", fuse_padding)
register(
    "attach",
    "carry out compute_at and store_at",
    _when(_has(d.ComputeAt, d.StoreAt), "attach.move.attach_stages"),
)
register("placement", "assign host and device memory, and insert transfers", place)
register("one-memory", "check placement, FIFOs and banks, then drop them", _one_memory)
register("reuse", "carry out reuse_at with line buffers and windows", _reuse())
register("reuse-rings", "carry out reuse_at with a ring of rows", _reuse(for_cpu=True))
register(
    "localize",
    "carry out buffer_at and cache_read",
    _when(_has(d.BufferAt, d.CacheRead), "localize.localize"),
)
register("fifos", "connect stages by FIFOs", _when(_has(d.Stream), "fifos.insert_fifos"))
register("layout", "carry out reshape and reform", apply_layouts)
register(
    "check-streamed",
    "prove that streamed arguments are touched once, in order",
    _when(_has_streamed_copy, "streamed.check_streamed"),
)
register("dead-stores", "remove stores that no read can see, to a fixed point", remove_dead_stores)
register("in-place", "update a value where it lies if it is dead afterwards", update_in_place)
register("banks", "carry out partition, and choose each kind of memory", assign_banks)
register("check-hints", "prove parallel and vectorize", check_hints)
register("plan-memory", "share memory among intermediates with disjoint lifetimes", plan_memory)
register("split-borders", "split loops into an unguarded interior and borders", split_borders)
register("narrow", "compute in the narrowest width that gives the same result", narrow_widths)
for _npu_pass in NPU_PASSES:
    register(*_npu_pass)

BEFORE_ATTACHING = ("simplify", "dead-code", "bounds", "inline", "fuse-padding")
LOOP_NESTS = (*BEFORE_ATTACHING, "attach", "simplify")
_MEMORY_SYSTEM = ("placement", "reuse", "localize", "fifos", "layout", "simplify", "check-streamed")
BUFFERS = ("dead-stores", "in-place")
HARDWARE = (*LOOP_NESTS, *_MEMORY_SYSTEM, *BUFFERS, "banks")
CPU = (
    *LOOP_NESTS,
    "one-memory",
    "reuse-rings",
    "localize",
    "simplify",
    "check-hints",
    "layout",
    *BUFFERS,
    "plan-memory",
    "simplify",
    "split-borders",
    "simplify",
    "narrow",
)


def run_passes(module: Module, names: tuple[str, ...]) -> Module:
    simple = None
    for name in names:
        # Most passes find nothing to do, and then there is nothing new to simplify.
        if name != "simplify" or module.body is not simple:
            module = PASSES[name](module)
        if name in ("simplify", "dead-code"):
            simple = module.body
    return module
