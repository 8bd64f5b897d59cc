"""Chooses vector lengths and unrolling, and finds the patterns that vector units run well."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from hcl.ir import expr as e
from hcl.ir import make
from hcl.ir import stmt as s
from hcl.ir.module import Module
from hcl.ir.storage import cell_bits
from hcl.ir.walk import (
    all_expressions,
    blocks,
    escaping_breaks,
    expressions,
    is_pure,
    subexpressions,
    variables,
    walk,
)
from hcl.passes.analysis.accesses import collect_accesses
from hcl.passes.analysis.accumulation import Accumulation, accumulation
from hcl.passes.analysis.linear import Linear, linearize
from hcl.passes.analysis.products import narrow_factors
from hcl.passes.analysis.ranges import Ranges
from hcl.passes.analysis.work import MOST_LANES

# No vector unit has wider lanes. LLVM is slow to split them up, and gets some of them wrong.
_WIDEST_LANE = 64
_MOST_INTERLEAVED = 8
# LLVM's time grows faster than the code does, so longer loops are unrolled only this far.
_MOST_COPIES, _LARGEST_UNROLLED = 256, 1 << 14
_LARGEST_FULLY_UNROLLED, _MOST_TILE_ROWS = 2500, 16


def lane_count(loop: s.For, vector_bits: int) -> int:
    """A short loop is one vector. A long one fills registers with its narrowest elements."""
    if (hint := loop.hint("vectorize")) is None:
        return 1
    nodes = list(all_expressions(loop.body))
    if any(expr.dtype.bits > _WIDEST_LANE for expr in nodes):
        return 1
    if hint.amount:
        return min(hint.amount, MOST_LANES)
    if loop.extent is not None and loop.extent <= MOST_LANES:
        return next(iter(vector_lengths(loop, loop.extent, vector_bits)), 1)
    stored = (stmt.value for stmt in walk(loop.body) if isinstance(stmt, s.Store))
    loaded = (expr for expr in nodes if isinstance(expr, e.Load))
    narrowest = min((cell_bits(expr.dtype.bits) for expr in (*stored, *loaded)), default=64)
    # Each step of a sum waits for the one before, so more independent sums hide that latency.
    bits = vector_bits * (4 if _sums(loop) else 2)
    return min(max(bits // narrowest, 2), MOST_LANES)


def _sums(loop: s.For) -> list[s.Store]:
    return [stmt for stmt in walk(loop.body) if isinstance(stmt, s.Store) and accumulation(stmt)]


def vector_lengths(loop: s.For, count: int, vector_bits: int) -> list[int]:
    """Between two steps of a sum, LLVM takes a vector of 3, 5 or 7 registers apart into scalars."""
    widest = max((cell_bits(store.value.dtype.bits) for store in _sums(loop)), default=0)
    lengths = []
    while count:
        is_whole = count * widest <= vector_bits
        lengths.append(count if is_whole else 1 << (count.bit_length() - 1))
        count -= lengths[-1]
    return lengths


def with_guard_outside(loop: s.For) -> s.If | None:
    """A split leaves its guard innermost, where it hides the shape of the loop around it."""
    match loop.body:
        case (s.If(condition, then, ()),) if is_pure(condition, loop.start, loop.stop):
            if loop.id not in variables(condition):
                return s.If(condition, (replace(loop, body=then),))
    return None


def is_fully_unrolled(loop: s.For) -> bool:
    """Whether to unroll a loop before LLVM sees it, so that its indices become constants."""
    if not loop.extent:
        return False
    if hint := loop.hint("unroll"):
        is_whole = not 0 < hint.amount < loop.extent
        return is_whole and _unrolled_size((loop,)) <= _LARGEST_FULLY_UNROLLED
    # A tile of sums stays in registers only if the loops that start and end it are unrolled too.
    rows = [stmt for stmt in loop.body if isinstance(stmt, s.For) and stmt.hint("vectorize")]
    if len(loop.body) != 1 or not rows or loop.extent > _MOST_TILE_ROWS:
        return False
    is_tile = rows[0].has_extent(1, MOST_LANES)
    return is_tile and loop.extent * _unrolled_size(loop.body) <= _LARGEST_FULLY_UNROLLED // 4


def steps_a_tile(loop: s.For) -> bool:
    """Whether it is the reduction loop of a register tile.

    Such a loop keeps the vector units busy as it is, and copies of it would spill registers.
    """
    rows = loop.body[0] if len(loop.body) == 1 and loop.reduction and not loop.hints else None
    return isinstance(rows, s.For) and bool(rows.hint("unroll")) and is_fully_unrolled(rows)


def _unrolled_size(block: s.Block) -> int:
    size = 0
    for stmt in block:
        copies = stmt.unroll_factor if isinstance(stmt, s.For) else 1
        own = sum(1 for _ in subexpressions(*expressions(stmt)))
        size += copies * (own + sum(map(_unrolled_size, blocks(stmt))))
    return size


def unroll_count(loop: s.For) -> int:
    """How many copies of its body LLVM is asked to make."""
    return _copies_and_size(loop)[0]


def _copies_and_size(stmt: s.Stmt) -> tuple[int, int]:
    """Inner loops have the first claim on the limit."""
    size = 1 + sum(1 for _ in subexpressions(*expressions(stmt)))
    size += sum(_copies_and_size(inner)[1] for block in blocks(stmt) for inner in block)
    if not isinstance(stmt, s.For):
        return 1, size
    copies = min(stmt.unroll_factor, _MOST_COPIES, _LARGEST_UNROLLED // size or 1)
    return copies, copies * size


@dataclass(frozen=True, slots=True)
class Total:
    buffer: int
    indices: tuple[e.Expr, ...]
    op: str

    @staticmethod
    def of(store: s.Store, update: Accumulation) -> Total:
        return Total(store.buffer, store.indices, update.op)


def totals(loop: s.For) -> Iterator[tuple[Total, s.Store, s.For]]:
    """The elements that a nest only accumulates into, each with a vector loop that does so."""
    inside = list(walk([loop]))
    vector_loops = [f for f in inside if isinstance(f, s.For) and f.hint("vectorize")]
    if not vector_loops:
        return
    has_threads = any(isinstance(f, s.For) and f.hint("parallel") for f in inside)
    may_leave = any(isinstance(stmt, s.Assert) for stmt in inside) or escaping_breaks((loop,))
    if has_threads or may_leave:
        return
    varying = {stmt.id for stmt in inside if isinstance(stmt, (s.For, s.Let))}
    declared = {stmt.buffer.id for stmt in inside if isinstance(stmt, s.Alloc)}
    for inner in vector_loops:
        for store in (stmt for stmt in walk(inner.body) if isinstance(stmt, s.Store)):
            if store.buffer in declared or variables(*store.indices) & varying:
                continue
            if (update := accumulation(store)) and all(
                (access.accumulates, access.indices) == (update.op, store.indices)
                for access in collect_accesses((loop,))
                if access.buffer == store.buffer
            ):
                yield Total.of(store, update), store, inner


def _place(access: e.Load | s.Store, module: Module) -> Linear:
    return linearize(make.row_major(access.indices, module.buffers[access.buffer].shape))


def moves_by_one(access: e.Load | s.Store, loop: s.For, module: Module) -> bool:
    if not is_pure(*access.indices):
        return False
    place = _place(access, module)
    others = (atom for atom, _ in place.terms if atom != loop.var)
    return place.coefficient(loop.var) == 1 and loop.id not in variables(*others)


def _is_plain(stmt: s.Stmt) -> bool:
    """Whether it is a store that may be delayed past other stores to its buffer."""
    if not isinstance(stmt, s.Store) or not is_pure(*stmt.indices):
        return False
    loads = (expr for expr in subexpressions(stmt.value) if isinstance(expr, e.Load))
    return all(load.buffer != stmt.buffer for load in loads)


def adjacent_stores(block: s.Block, module: Module) -> list[s.Store]:
    """The stores at the start of a block that go to one element after another."""
    run: list[s.Store] = []
    for stmt in block[:_MOST_INTERLEAVED]:
        if not isinstance(stmt, s.Store) or (run and stmt.buffer != run[0].buffer):
            break
        if len(block) < 2 or not _is_plain(stmt):
            break
        if run and _place(stmt, module) - _place(run[0], module) != Linear((), len(run)):
            break
        run.append(stmt)
    return run


def adjacent_iterations(loop: s.For, module: Module) -> list[tuple[int, s.Store]]:
    """The iterations of a short loop, if they store to one element after another."""
    match loop.start, loop.body:
        case e.Const(int(start)), (s.Store() as store,) if loop.has_extent(1, _MOST_INTERLEAVED):
            if _is_plain(store) and moves_by_one(store, loop, module):
                return [(start + step, store) for step in range(loop.static_extent)]
    return []


def narrow_product(loop: s.For, ranges: Ranges) -> tuple[s.Store, list[e.Expr]] | None:
    """The store and factors of a loop that adds an even number of 16-bit products to a word."""
    store = loop.body[0] if len(loop.body) == 1 else None
    if not isinstance(store, s.Store) or not loop.has_extent() or loop.static_extent % 2:
        return None
    factors = None if loop.id in variables(*store.indices) else narrow_factors(store, ranges)
    return None if factors is None else (store, factors)
