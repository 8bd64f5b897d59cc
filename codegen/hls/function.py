"""What a C++ function holds and takes."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from hcl.codegen.hls.markers import is_function
from hcl.ir.buffer import Buffer
from hcl.ir.expr import Var
from hcl.ir.module import Module
from hcl.ir.stmt import Block, OnDevice, Stage
from hcl.ir.walk import blocks, free_variables
from hcl.passes.analysis.dataflow import may_return
from hcl.passes.analysis.interface import outer_buffers


@dataclass(frozen=True, slots=True)
class Function:
    name: str
    buffers: tuple[Buffer, ...]
    body: Block
    on_device: bool
    # The caller's variables that it reads.
    variables: tuple[Var, ...] = ()
    # Whether it returns false when a quiet assertion fails, so that its caller stops too.
    returns_status: bool = False
    # A stage's parameters are its caller's buffers, and not ports of the hardware.
    is_stage: bool = False


def kernel_function(module: Module, name: str, body: Block) -> Function:
    """The schedule's parameters come first, in their order."""
    position = {buffer: at for at, buffer in enumerate(module.buffers)}
    buffers = sorted(outer_buffers(module, body), key=lambda b: (position[b.root], position[b.id]))
    variables = tuple(free_variables(body).values())
    return Function(name, tuple(buffers), body, True, variables, may_return(body))


def stage_function(module: Module, stage: Stage, on_device: bool) -> Function:
    body = (replace(stage, name="", hints=()),)
    buffers = outer_buffers(module, body)
    variables = tuple(free_variables(body).values())
    name = f"Stage_{stage.name or 'block'}"
    return Function(name, buffers, body, on_device, variables, may_return(body), is_stage=True)


def calls_in(block: Block, on_device: bool) -> Iterator[Stage | OnDevice]:
    """The statements of a function's body that print as calls."""
    for stmt in block:
        if (isinstance(stmt, Stage) and is_function(stmt)) or (
            isinstance(stmt, OnDevice) and not on_device
        ):
            yield stmt
        else:
            for inner in blocks(stmt):
                yield from calls_in(inner, on_device)
