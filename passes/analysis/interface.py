"""Finds the buffers that a block would take as parameters, and whether a module has a host."""

from __future__ import annotations

from hcl.ir import functions
from hcl.ir.buffer import Buffer, Space
from hcl.ir.module import Module
from hcl.ir.stmt import Block


def outer_buffers(module: Module, body: Block) -> tuple[Buffer, ...]:
    return tuple(module.buffers[buffer] for buffer in functions.outer_buffers(body))


def has_host_part(module: Module) -> bool:
    """Whether a lowered module starts on a host, as opposed to being one kernel."""
    return any(buffer.space in (Space.HOST, Space.DRAM) for buffer in module.buffers.values())
