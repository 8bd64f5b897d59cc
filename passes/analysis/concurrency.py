"""Checks whether the iterations of a loop may run on threads or in vector lanes."""

from __future__ import annotations

from hcl.ir.buffer import Kind
from hcl.ir.expr import Load
from hcl.ir.module import Module
from hcl.ir.stmt import Assert, Break, Call, For, Let, Pop, Print, Push, Transfer, While
from hcl.ir.walk import (
    buffers_declared,
    buffers_written,
    escaping_breaks,
    is_pure,
    path_to,
    subexpressions,
    variables,
    walk,
)
from hcl.passes.analysis import sets
from hcl.passes.analysis.accesses import Access, collect_accesses, context_of
from hcl.passes.analysis.affine import Affine
from hcl.passes.analysis.dependences import dependences, explain, source_first
from hcl.passes.analysis.separation import separated_buffers
from hcl.support.source import cite

_NOT_IN_VECTORS = {
    While: "a while_ loop",
    Break: "a break_ or return_",
    Call: "a call",
    Print: "a print",
    Assert: "an assert_",
    Transfer: "a transfer",
    Push: "a push to a FIFO",
    Pop: "a pop from a FIFO",
}


def obstacle(module: Module, loop_id: int, kind: str) -> str | None:
    """Explains why a loop cannot take the hint "parallel" or "vectorize", or returns None."""
    loop = module.loops[loop_id]
    if leaving := escaping_breaks(loop.body):
        return f"an iteration may end the loop early{cite(leaving[0].loc)}"
    if kind == "vectorize" and (reason := _divergence(loop)):
        return reason
    context = context_of(path_to(module.body, loop_id)).inside(loop)
    depth = len(context.loops) - 1

    shared = [a for a in collect_accesses(loop.body, context) if a.private_depth <= depth]
    written = {access.buffer for access in shared if access.is_write}
    shared = [access for access in shared if access.buffer in written]
    if not (may_conflict := written - separated_buffers(shared, loop_id)):
        return None

    def is_same_in_all_lanes(*accesses: Access) -> bool:
        indices = [index for access in accesses for index in access.indices]
        varying = {loop_id, *(stmt.id for stmt in walk(loop.body) if isinstance(stmt, Let))}
        return is_pure(*indices) and not variables(*indices) & varying

    hint = loop.hint(kind)
    with sets.budget(f"check {kind} on {loop.name}", hint.loc if hint else None):
        affine = Affine(module)
        carried = source_first([loop_id], on_tie=False)
        for found in dependences(affine, [a for a in shared if a.buffer in may_conflict], depth):
            broken = carried
            if kind == "vectorize":
                if found.commutes and is_same_in_all_lanes(found.source, found.sink):
                    continue
                # Lanes run in lockstep, so inner loops and statement order decide what runs first.
                keeps = found.source.order < found.sink.order
                broken = carried.subtract(source_first(found.loops[depth + 1 :], on_tie=keeps))
            if conflict := found.where(broken):
                return explain(affine, conflict) + _reuse_note(module, conflict.source)
    return None


def _reuse_note(module: Module, access: Access) -> str:
    buffer = module.buffers.get(access.buffer)
    if buffer is None or buffer.kind != Kind.REUSE:
        return ""
    return f", a reuse buffer{cite(buffer.loc)} that hands values from one iteration to the next"


def _divergence(loop: For) -> str | None:
    """Describes any control flow that would diverge between vector lanes."""
    varying = {loop.id}
    changing = buffers_written(loop.body) | buffers_declared(loop.body)
    for stmt in walk(loop.body):
        if what := _NOT_IN_VECTORS.get(type(stmt)):
            return f"it holds {what}{cite(stmt.loc)}"
        if isinstance(stmt, (Let, For)):
            used = (stmt.value,) if isinstance(stmt, Let) else (stmt.start, stmt.stop)
            loaded = {expr.buffer for expr in subexpressions(*used) if isinstance(expr, Load)}
            if variables(*used) & varying or loaded & changing:
                if isinstance(stmt, For):
                    return f"the bounds of the loop {stmt.name} inside it differ from lane to lane"
                varying.add(stmt.id)
    return None
