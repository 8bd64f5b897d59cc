"""Prints one function: its signature, the pragmas for its parameters, and its body."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from hcl.codegen.hls.buffers import interface_pragmas, parameter, partition_pragmas
from hcl.codegen.hls.code import Code
from hcl.codegen.hls.expressions import Expressions
from hcl.codegen.hls.function import Function
from hcl.codegen.hls.statements import Statements, type_name, variable_type
from hcl.codegen.hls.wrapping import COLUMNS, wrapped
from hcl.codegen.names import Names
from hcl.ir.buffer import Space
from hcl.ir.directives import Burst, MemoryChannel
from hcl.ir.expr import Parameter
from hcl.ir.module import Module
from hcl.ir.stmt import Stmt
from hcl.ir.types import is_integer
from hcl.ir.walk import buffers_written


@dataclass(frozen=True, slots=True)
class Definition:
    name: str
    signature: str
    text: str
    # For the linker: each port that the schedule puts on a memory channel, as in `A:HBM[3]`.
    connections: tuple[str, ...]


def definition(
    module: Module,
    function: Function,
    callees: Mapping[Stmt, Function],
    expressions: Expressions,
    linkage: str = "",
) -> Definition:
    taken = (callee.name for callee in callees.values())
    names = Names(taken, expected=(buffer.name for buffer in module.buffers.values()))
    statements = Statements(module, function, callees, names, Names(), expressions)
    parameters = _print_body(module, function, statements, names, expressions)
    opening = f"{linkage}{'bool' if function.returns_status else 'void'} {function.name}("
    signature = f"{opening}{', '.join(parameters)})"
    if len(signature) + 2 > COLUMNS:
        signature = opening + f",\n{' ' * len(opening)}".join(parameters) + ")"
    is_kernel = function.on_device and not function.inlining
    connections = tuple(_connections(module, function, expressions)) if is_kernel else ()
    lines = [
        *(f"// Link with --sp {function.name}_1.{each}" for each in connections),
        f"{signature} {{",
        *map(wrapped, statements.lines),
    ]
    return Definition(function.name, signature, "\n".join([*lines, "}"]), connections)


def _connections(module: Module, kernel: Function, expressions: Expressions) -> Iterator[str]:
    for channel in module.directives_of(MemoryChannel):
        # Xilinx's linker knows DRAM as DDR.
        memory = "DDR" if channel.memory == "dram" else channel.memory.upper()
        for buffer in kernel.buffers:
            if buffer.root == channel.buffer and buffer.space == Space.DRAM:
                yield f"{expressions.buffers[buffer.id]}:{memory}[{channel.number}]"


def _print_body(
    module: Module, function: Function, body: Statements, names: Names, expressions: Expressions
) -> list[str]:
    """Prints the body, and returns the parameters."""
    written = buffers_written(function.body)
    parameters, ports, scalars, partitions = [], {}, [], []
    for buffer in function.buffers:
        shown = module.buffers[buffer.root] if buffer.space == Space.DRAM else buffer
        name = expressions.buffers[buffer.id] = names.declare(shown.name)
        is_scalar = buffer.id in expressions.scalars
        parameters.append(parameter(buffer, name, is_scalar, buffer.id in written))
        partitions += partition_pragmas(buffer, name)
        ports[name] = buffer
    for var in function.variables:
        ctype, loop = variable_type(var, expressions.ranges), module.loops.get(var.id)
        label = var.name if isinstance(var, Parameter) else loop and loop.name
        scalars.append(names.declare(label) if label else names.numbered("t"))
        bounds = expressions.ranges.of(var) if is_integer(var.dtype) else None
        expressions.variables[var.id] = Code(scalars[-1], ctype, bounds)
        parameters.append(f"{type_name(ctype)} {scalars[-1]}")
    bursts = {each.buffer: each.legal_beats for each in module.directives_of(Burst)}
    body.pragmas(
        [function.inlining] if function.inlining else interface_pragmas(ports, scalars, bursts)
    )
    body.pragmas(partitions)
    body.block(function.body)
    if function.returns_status:
        body.line("return true;")
    return parameters
