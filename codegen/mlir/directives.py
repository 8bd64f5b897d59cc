"""The schedule's hints as MLIR attributes. Upstream passes ignore them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from hcl.codegen.mlir.syntax import attribute
from hcl.ir.buffer import Buffer, Fifo, Kind, Space, StreamPort
from hcl.ir.directives import Burst
from hcl.ir.module import Module
from hcl.ir.stmt import For, Hint

_AMOUNTS = {"pipeline": "pipeline_ii", "unroll": "unroll_factor", "stencil": "stencil_factor"}


def attributes(directives: Mapping[str, object]) -> str:
    return attribute({f"hls.{key}": value for key, value in directives.items()})


def of_hints(hints: Iterable[Hint]) -> dict[str, object]:
    return {
        _AMOUNTS.get(hint.kind, hint.kind) if hint.amount else hint.kind: hint.amount or True
        for hint in hints
    }


def of_loop(loop: For) -> dict[str, object]:
    return {"name": loop.name, **of_hints(loop.hints)} | (
        {"reduction": True} if loop.reduction else {}
    )


def of_buffer(module: Module, buffer: Buffer) -> dict[str, object]:
    found: dict[str, object] = {"name": buffer.name, "type": str(buffer.dtype)}
    if buffer.kind != Kind.TENSOR:
        found["kind"] = str(buffer.kind)
    if buffer.space is not None:
        found["space"] = str(buffer.space)
    if buffer.banking:
        found["partition"] = [
            {"kind": banks.kind, "dim": banks.dim + 1, "factor": banks.factor}
            for banks in buffer.banking
        ]
    if isinstance(buffer, (Fifo, StreamPort)):
        found["stream_depth"] = buffer.depth if isinstance(buffer, Fifo) else 1
    if buffer.slots > 1:
        found["slots"] = buffer.slots
    if buffer.write_ports > 1:
        found["write_ports"] = buffer.write_ports
    for burst in module.directives_of(Burst):
        if burst.buffer == buffer.root and buffer.space == Space.DRAM:
            found["burst_length"] = burst.beats
    return found
