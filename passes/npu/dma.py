"""Strided DMA between a box of a tensor and its tile. What lies outside the tensor is skipped."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from hcl.ir import make
from hcl.ir.buffer import Buffer
from hcl.ir.expr import Const, Expr, Load
from hcl.ir.stmt import Block, For, Store
from hcl.passes.npu.context import Context
from hcl.support.source import Location


@dataclass(frozen=True, slots=True)
class Edge:
    """One dimension of a box: from `low` to `high`, inclusive, in steps of `stride`."""

    low: Expr
    high: Expr
    stride: int = 1

    def slot(self, index: Expr) -> Expr:
        return make.binary("floordiv", make.sub(index, self.low), self.stride)

    def element(self, slot: Expr) -> Expr:
        return make.add(self.low, make.mul(slot, self.stride))

    def slots_within(self, extent: int) -> tuple[Expr, Expr]:
        first = make.binary("max", self.slot(Const(self.stride - 1)), 0)
        return first, make.add(self.slot(make.binary("min", self.high, extent - 1)), 1)


def _loops(context: Context, spans: Sequence[tuple[Expr, Expr]]) -> list[For]:
    return [For(context.ids.fresh(), f"d{dim}", *ends, ()) for dim, ends in enumerate(spans)]


def _box_loops(context: Context, tensor: Buffer, edges: Sequence[Edge]) -> list[For]:
    return _loops(context, list(map(Edge.slots_within, edges, tensor.shape)))


def _move(
    context: Context,
    tensor: Buffer,
    tile: Buffer,
    edges: Sequence[Edge],
    loc: Location | None,
    loops: Sequence[For],
    verb: str,
) -> Block:
    slots: tuple[Expr, ...] = tuple(loop.var for loop in loops)
    ends = [(tile.id, slots), (tensor.id, tuple(map(Edge.element, edges, slots)))]
    target, source = ends if verb == "load" else ends[::-1]
    copy = Store(*target, Load(*source, tile.dtype), loc=loc)
    return context.command("dma", f"{tensor.name}.{verb}", loops, (copy,), loc)


def load_tile(
    context: Context, tensor: Buffer, tile: Buffer, edges: Sequence[Edge], loc: Location | None
) -> Block:
    return _move(context, tensor, tile, edges, loc, _box_loops(context, tensor, edges), "load")


def store_tile(
    context: Context, tensor: Buffer, tile: Buffer, edges: Sequence[Edge], loc: Location | None
) -> Block:
    return _move(context, tensor, tile, edges, loc, _box_loops(context, tensor, edges), "store")


def load_with_halo(
    context: Context,
    tensor: Buffer,
    tile: Buffer,
    edges: Sequence[Edge],
    loc: Location | None,
    halo: Buffer,
    dim: int,
    is_first: Expr,
) -> Block:
    """The slices that a tile shares with the next wait in `halo`, and are not fetched again."""
    kept, width = halo.shape[dim], tile.shape[dim]
    edges = [*edges]
    edges[dim] = replace(edges[dim], high=edges[dim].element(Const(width - 1)))
    loops = _box_loops(context, tensor, edges)
    fresh = make.binary("max", loops[dim].start, make.select(is_first, Const(0), Const(kept)))
    loops[dim] = replace(loops[dim], start=fresh)

    def on_chip(verb: str, shift: int) -> Block:
        box = [Edge(Const(0), Const(extent - 1)) for extent in halo.shape]
        box[dim] = Edge(Const(shift), Const(shift + kept - 1))
        whole = _loops(context, [(Const(0), Const(extent)) for extent in halo.shape])
        return _move(context, tile, halo, box, loc, whole, verb)

    return (
        *make.guarded(make.negate(is_first), on_chip("store", 0)),
        *_move(context, tensor, tile, edges, loc, loops, "load"),
        *on_chip("load", width - kept),
    )
