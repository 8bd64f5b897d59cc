"""The memory primitives. Each attaches a directive, so they commute; lowering carries them out.

A call refuses only what no later call could repair.
"""

from __future__ import annotations

from dataclasses import replace

from hcl.ir.buffer import Buffer
from hcl.ir.errors import ArgumentError, ScheduleError
from hcl.ir.module import Directive, Module, Move, Partition, Reuse
from hcl.ir.source import Location, cite
from hcl.ir.stmt import Alloc, For, While
from hcl.ir.walk import walk
from hcl.passes.schedule.loops import find_loop


def _attach(module: Module, directive: Directive) -> Module:
    if directive in module.directives:
        return module
    return replace(module, directives=(*module.directives, directive))


def tensor_behind(module: Module, buffer_id: int) -> Buffer:
    """A buffer, or the tensor that a reserved reuse buffer will hold part of."""
    sources = {reuse.id: reuse.source for reuse in module.directives_of(Reuse)}
    while buffer_id in sources:
        buffer_id = sources[buffer_id]
    return module.buffers[buffer_id]


def reuse_at(
    module: Module, source: int, loop_id: int, name: str, loc: Location | None = None
) -> tuple[Module, int]:
    """Returns the module and the id that the reuse buffer will have."""
    from hcl.passes.lower.reuse.chains import check_request

    find_loop(module, loop_id)
    reuse = Reuse(module.next_id, name, source, loop_id, loc=loc)
    module = replace(_attach(module, reuse), next_id=module.next_id + 1)
    check_request(module, reuse)
    return module, reuse.id


def partition(module: Module, directive: Partition) -> Module:
    buffer = tensor_behind(module, directive.buffer)
    if directive.dim > len(buffer.shape):
        raise ArgumentError(
            f"cannot partition dimension {directive.dim}: {buffer.name} has {len(buffer.shape)} "
            "(dimensions count from 1, and 0 means all)",
            directive.loc,
        )
    for other in module.directives_of(Partition):
        overlaps = 0 in (other.dim, directive.dim) or other.dim == directive.dim
        differs = (other.kind, other.factor) != (directive.kind, directive.factor)
        if other.buffer == directive.buffer and overlaps and differs:
            raise ScheduleError(
                f"this dimension already has a {other.kind} partition{cite(other.loc)}; "
                "partition each dimension once",
                directive.loc,
            )
    return _attach(module, directive)


def move(module: Module, directive: Move) -> Module:
    buffer = tensor_behind(module, directive.buffer)
    loops = (loop for loop in walk(module.body) if isinstance(loop, (For, While)))
    is_local = any(
        isinstance(stmt, Alloc) and stmt.buffer.id == buffer.id
        for loop in loops
        for stmt in walk(loop.body)
    )
    if is_local or buffer.id != directive.buffer:
        raise ScheduleError(
            f"cannot move {buffer.name if is_local else 'a reuse buffer'}: it lives inside a loop, "
            "and goes wherever that loop runs",
            directive.loc,
        )
    return _attach(module, directive)
