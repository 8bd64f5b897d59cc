"""Marks the memories and pipelines that need more than the tools' defaults."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from hcl.codegen.hls.markers import FLUSH, TwoWriters
from hcl.codegen.sharing import Alias
from hcl.ir.module import Module
from hcl.ir.stmt import Alloc, Block, For, If, Pop, Push, Stmt, Store
from hcl.ir.walk import blocks, rewrite, walk
from hcl.passes.analysis.ranges import Ranges


def mark_ports(module: Module) -> Module:
    homes = {stmt.buffer.id: stmt.home for stmt in walk(module.body) if isinstance(stmt, Alias)}
    pipelined = [loop for loop in module.loops.values() if loop.hint("pipeline")]
    ranges = Ranges(module.body)
    busy = {
        homes.get(buffer, buffer)
        for loop in pipelined
        for buffer, count in _writes(loop.body, ranges).items()
        if count * loop.unroll_factor > module.buffers[buffer].banks
    }

    def mark(stmt: Stmt) -> Stmt:
        if isinstance(stmt, Alloc) and stmt.buffer.id in busy:
            return TwoWriters(stmt.buffer)
        if isinstance(stmt, For) and stmt.hint("pipeline"):
            if {Pop, Push} <= set(map(type, walk(stmt.body))):
                return replace(stmt, hints=stmt.hints_with(FLUSH))
        return stmt

    return replace(module, body=rewrite(module.body, mark))


def _writes(body: Block, ranges: Ranges) -> Counter[int]:
    """The elements of each buffer that one iteration of a pipeline writes, at most."""
    total: Counter[int] = Counter()
    for stmt in body:
        if isinstance(stmt, (Store, Pop)):
            total[stmt.buffer] += 1
        elif isinstance(stmt, If):
            total += _writes(stmt.then, ranges) | _writes(stmt.otherwise, ranges)
        else:
            # A pipeline unrolls the loops inside it.
            trips = ranges.max_extent(stmt) if isinstance(stmt, For) else 1
            for inner in blocks(stmt):
                total.update({buffer: n * trips for buffer, n in _writes(inner, ranges).items()})
    return total
