"""Gives each loop nest a register tile or a vectorized loop, and then a parallel loop."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from hcl.auto.cpu.formulas import Formula
from hcl.auto.cpu.fusion import Strips
from hcl.auto.cpu.machine import Machine
from hcl.auto.cpu.sums import find_sum, tile_sum
from hcl.auto.cpu.threads import parallelize
from hcl.auto.cpu.tiles import Sum, TileModel
from hcl.auto.draft import Draft
from hcl.ir.module import Module
from hcl.ir.stmt import Block, For, Stage
from hcl.ir.walk import blocks, unnest, walk
from hcl.passes.analysis.ranges import Ranges
from hcl.passes.analysis.strides import Strides
from hcl.passes.analysis.work import estimate_work, expected_trips
from hcl.support.options import compiler_options

# A sum this short is unrolled, so that neighbouring elements share its loads.
_LARGEST_WINDOW = 25
_TILES_OFFERED = 12


class NestPlanner:
    """Reads `view`, the program with its inlining done, in which the loops keep their ids."""

    def __init__(
        self, draft: Draft, view: Module, strips: Sequence[Strips], *, shares_users_loops: bool
    ) -> None:
        self._draft, self._view, self._machine = draft, view, Machine.chosen()
        self._ranges, self._strides = Ranges(view.body), Strides(view)
        self._shares_users_loops = shares_users_loops
        # These stages will run inside a consumer's loops, so they are only vectorized.
        self._attached = {stage for group in strips for stage in group.producers}
        self._strip_rows = {group.consumer: group.rows for group in strips}
        # For each stage that others are to run inside, its loop over strips.
        self.sites: dict[int, int] = {}

    def block(
        self,
        block: Block,
        stage: int | None = None,
        repeats: float = 1,
        *,
        in_threads: bool = False,
    ) -> None:
        for stmt in block:
            if isinstance(stmt, For) and stage is not None:
                self._nest(stmt, stage, repeats, in_threads or stage in self._attached)
                continue
            is_named = isinstance(stmt, Stage) and self._draft.has_handle(stmt.id)
            owner = stmt.id if isinstance(stmt, Stage) and is_named else stage
            times = repeats * (expected_trips(self._ranges, stmt) if isinstance(stmt, For) else 1)
            for inner in blocks(stmt):
                self.block(inner, owner, times, in_threads=in_threads)

    def _nest(self, root: For, stage: int, repeats: float, in_threads: bool) -> None:
        work = estimate_work((root,), self._ranges)
        if work * repeats < compiler_options().least_planned_work:
            return
        loops, body = unnest((root,))
        # Inlining made these loops, or they were split with those of another call of their def_.
        if any(loop.id not in self._draft.module.loops for loop in loops):
            return
        is_ours = stage not in self._draft.scheduled_by_user
        found = find_sum(root, self._view, self._strides, self._ranges) if is_ours else None
        holds_nests = found is None and any(isinstance(stmt, For) for stmt in walk(body))
        outer = None
        if found is not None:
            outer = self._sum(found, stage)
        elif is_ours and not holds_nests:
            outer = self._formula(loops, (), stage)
        if not in_threads and (is_ours or self._shares_users_loops):
            outer = [loop.id for loop in loops] if outer is None else outer
            cores = self._machine.cores
            in_threads = parallelize(
                self._draft, outer, work, self._ranges, cores, may_split=is_ours
            )
        if is_ours and holds_nests:
            self.block(
                body, stage, repeats * expected_trips(self._ranges, *loops), in_threads=in_threads
            )

    def _tried(self, calls: Callable[[], list[int]]) -> list[int] | None:
        """Makes the calls. Returns the loops around the vectorized one, or None on a refusal."""
        outer: list[int] = []
        return outer if self._draft.attempt(lambda: outer.extend(calls())) else None

    def _sum(self, found: Sum, stage: int) -> list[int] | None:
        model = TileModel(found, self._view, self._strides, self._machine)
        is_ordered = bool(self._draft.ordered_steps(found.store))
        ranked = [
            tile for tile in model.ranked() if not (is_ordered and tile.across in found.steps)
        ]
        if not ranked:
            return None
        is_window = ranked[0].down is None or ranked[0].down.id in model.panel_loops(ranked[0])
        is_short = found.depth <= _LARGEST_WINDOW and all(f.extent for f in found.steps)
        if stage in self._attached or stage in self._strip_rows or (is_short and is_window):
            if found.spatial and found.store is not found.result:
                return self._formula(found.spatial, found.steps, stage)
        offered = {str(tile): tile for tile in ranked[:_TILES_OFFERED]}
        name = self._draft.choose(f"tile of {self._view.stages[stage].name}", list(offered))
        # Packing alone may be refused, for example if each call of a def_ reads another tensor.
        unpacked = [tile for tile in ranked if offered[name].packed and not tile.packed]
        along = [tile for tile in ranked if tile.across in found.steps]
        for tile in (offered[name], *unpacked[:1], *along[:1]):
            if (
                outer := self._tried(partial(tile_sum, self._draft, found, tile, model))
            ) is not None:
                return outer
        return None

    def _formula(self, loops: Sequence[For], window: Sequence[For], stage: int) -> list[int] | None:
        formula = Formula(self._draft, loops, window, self._strides)
        if (shape := formula.plain()) is None:
            return None

        def calls() -> list[int]:
            tiled = shape if stage in self._attached else formula.tiled(shape, self._machine)
            return formula.apply(tiled, self._strip_rows.get(stage, 0))

        outer = self._tried(calls)
        if outer and stage in self._strip_rows:
            self.sites[stage] = outer[-1]
        return outer
