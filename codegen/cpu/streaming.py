"""Stores that bypass the cache, for outputs too large to stay in it.

An ordinary store first reads the line that it overwrites, and pushes the inputs out.
"""

from __future__ import annotations

from hcl.codegen.llvm import memory
from hcl.codegen.llvm.abi import CACHE_LINE
from hcl.codegen.llvm.builder import Builder, Val, constant
from hcl.codegen.llvm.processor import chosen_processor
from hcl.ir import make
from hcl.ir.module import Module
from hcl.ir.stmt import For
from hcl.ir.storage import cell_bytes
from hcl.ir.types import INDEX
from hcl.ir.walk import buffers_read, variables
from hcl.passes.analysis.accesses import Access, collect_accesses
from hcl.passes.analysis.linear import Linear, linearize

_SMALLEST_STREAMED = 4 << 20
# A line that leaves the processor half written costs more than the cache would have.
_SHORTEST_RUN = 512
_MOST_RUNS_AT_ONCE, _MOST_RUNS_OF_WHOLE_LINES = 4, 8
_ALIGNMENT, _PAGE = 16, 4096


def streamed_stores(module: Module) -> set[tuple[int, int]]:
    """Each vector loop and output that it writes row by row."""
    if not chosen_processor().gains_by_streaming:
        return set()
    large = {p.id for p in module.params if p.size * cell_bytes(p.dtype) >= _SMALLEST_STREAMED}
    if not (outputs := large and large - buffers_read(module.body)):
        return set()
    accesses = [access for access in collect_accesses(module.body) if access.indices]
    outputs -= {a.buffer for a in accesses if a.buffer in outputs and _is_ragged(a, module)}
    return {
        (loop.id, access.buffer)
        for access in accesses
        if access.buffer in outputs and _writes_rows(access, module)
        if not any(_trails(other, access, module) for other in accesses if not other.is_write)
        for loop in access.context.loops
        if isinstance(loop, For) and loop.hint("vectorize")
    }


def _is_ragged(write: Access, module: Module) -> bool:
    """Whether some lines would get both kinds of store, which is far slower than either."""
    buffer, guards = module.buffers[write.buffer], (test for test, _ in write.context.guards)
    lanes = {f.id for f in write.context.loops if isinstance(f, For) and f.hint("vectorize")}
    is_aligned = buffer.shape[-1] * cell_bytes(buffer.dtype) % _ALIGNMENT == 0
    return not is_aligned or bool(variables(*guards) & lanes)


def _bytes_in(access: Access, module: Module) -> Linear:
    buffer = module.buffers[access.buffer]
    return linearize(make.row_major(access.indices, buffer.shape)) * cell_bytes(buffer.dtype)


def _trails(read: Access, write: Access, module: Module) -> bool:
    """Whether a read stays just behind a write within their pages, were both arrays placed alike.

    Large ones are. The processor then takes them for one line, and is three times slower.
    """
    if read.loop_ids[:1] != write.loop_ids[:1]:
        return False
    lag = _bytes_in(write, module) - _bytes_in(read, module)
    in_step = all(step % _PAGE == 0 for _, step in lag.terms)
    return in_step and 0 < lag.constant % _PAGE <= _MOST_RUNS_AT_ONCE * CACHE_LINE


def _writes_rows(access: Access, module: Module) -> bool:
    buffer = module.buffers[access.buffer]
    place, run, runs = linearize(make.row_major(access.indices, buffer.shape)), 1, 1
    for loop in reversed(access.context.loops):
        if not isinstance(loop, For) or loop.extent is None:
            return False
        if place.coefficient(loop.var) == run:
            run *= loop.extent
        else:
            runs, fills_lines = runs * loop.extent, run * cell_bytes(buffer.dtype) >= CACHE_LINE
            if runs > (_MOST_RUNS_OF_WHOLE_LINES if fills_lines else _MOST_RUNS_AT_ONCE):
                return False
        if run * cell_bytes(buffer.dtype) >= _SHORTEST_RUN:
            return buffer.dtype.bits in (8, 16, 32, 64)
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

    def bypass() -> None:
        # In pieces of the alignment that is known, which is all that NumPy promises.
        size = _ALIGNMENT // cell_bytes(value.dtype)
        for at in range(0, cells.lanes, size):
            place = memory.address(b, pointer, constant(at, INDEX), value.dtype)
            piece = b.shuffle([cells], range(at, at + size))
            b.line(f"store {piece}, ptr {place}, align {_ALIGNMENT}, !nontemporal !{{i32 1}}")

    b.branch(b.compare("eq", excess, 0), bypass, lambda: memory.store(b, base, offset, cells, None))
