"""Stores that bypass the cache, for outputs too large to stay in it.

An ordinary store first reads the line that it overwrites, and pushes the inputs out.
"""

from __future__ import annotations

from hcl.codegen.cpu import memory
from hcl.codegen.cpu.builder import Builder, Val
from hcl.ir import make
from hcl.ir.module import Module
from hcl.ir.stmt import For
from hcl.ir.storage import cell_bits, cell_bytes
from hcl.ir.types import INDEX
from hcl.ir.walk import buffers_read
from hcl.passes.analysis.accesses import Access, collect_accesses
from hcl.passes.analysis.linear import linearize

_SMALLEST_STREAMED = 8 << 20
# A line that leaves the processor half written costs more than the cache would have.
_SHORTEST_RUN, _MOST_RUNS_AT_ONCE = 512, 4
_ALIGNMENT = 16


def streamed_stores(module: Module) -> set[tuple[int, int]]:
    """Each vector loop and output that it writes row by row."""
    large = {p.id for p in module.params if p.size * cell_bytes(p.dtype) >= _SMALLEST_STREAMED}
    if not (outputs := large and large - buffers_read(module.body)):
        return set()
    return {
        (loop.id, access.buffer)
        for access in collect_accesses(module.body)
        if access.buffer in outputs and access.indices and _writes_rows(access, module)
        for loop in access.context.loops
        if isinstance(loop, For) and loop.hint("vectorize")
    }


def _writes_rows(access: Access, module: Module) -> bool:
    buffer = module.buffers[access.buffer]
    place, run, runs = linearize(make.row_major(access.indices, buffer.shape)), 1, 1
    for loop in reversed(access.context.loops):
        if not isinstance(loop, For) or loop.extent is None:
            return False
        if place.coefficient(loop.var) == run:
            run *= loop.extent
        elif (runs := runs * loop.extent) > _MOST_RUNS_AT_ONCE:
            return False
        if run * cell_bytes(buffer.dtype) >= _SHORTEST_RUN:
            return cell_bits(buffer.dtype.bits) == buffer.dtype.bits
    return False


def store(b: Builder, base: str, offset: Val, value: Val) -> None:
    """Falls back on an ordinary store unless the lanes are adjacent and aligned."""
    start = offset.offsets[0] if offset.offsets else 0
    is_whole = offset.lanes * cell_bytes(value.dtype) % _ALIGNMENT == 0
    if not is_whole or offset.offsets != tuple(range(start, start + offset.lanes)):
        memory.store(b, base, offset, value, None)
        return
    cells = b.spread(value, offset.lanes)
    pointer = memory.address(b, base, b.op("add nsw", Val(offset.ref, INDEX), start), value.dtype)
    excess = b.op("and", b.value(f"ptrtoint ptr {pointer} to i64", INDEX), _ALIGNMENT - 1)
    # It is volatile so that LLVM does not merge the two arms into the ordinary one.
    bypass = f"store volatile {cells}, ptr {pointer}, align {_ALIGNMENT}, !nontemporal !{{i32 1}}"
    b.branch(
        b.compare("eq", excess, 0),
        lambda: b.line(bypass),
        lambda: memory.store(b, base, offset, cells, None),
    )
