"""What a block would take as parameters were it a function, and who calls a module."""

from __future__ import annotations

from hcl.ir.buffer import Buffer, Space
from hcl.ir.expr import Load
from hcl.ir.module import Module
from hcl.ir.stmt import Block, Transfer
from hcl.ir.walk import buffers_declared, expressions, subexpressions, targets, walk


def outer_buffers(module: Module, body: Block) -> tuple[Buffer, ...]:
    """Inputs, then outputs, in order of use: blocks of one form then have one signature."""
    used: list[int] = []
    for stmt in walk(body):
        used += [e.buffer for e in subexpressions(*expressions(stmt)) if isinstance(e, Load)]
        used += [stmt.source, stmt.target] if isinstance(stmt, Transfer) else targets(stmt)
    local = buffers_declared(body)
    filled = {targets(stmt)[-1] for stmt in walk(body) if targets(stmt)}
    outer = (buffer for buffer in dict.fromkeys(used) if buffer not in local)
    return tuple(module.buffers[buffer] for buffer in sorted(outer, key=filled.__contains__))


def has_host_part(module: Module) -> bool:
    """Whether a lowered module starts on a host, as opposed to being one kernel."""
    return any(buffer.space in (Space.HOST, Space.DRAM) for buffer in module.buffers.values())
