"""Vectors, register tiles and threads for each loop nest."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial

from hcl.auto.cpu.machine import Machine
from hcl.auto.cpu.sums import find_sum, tile_sum
from hcl.auto.cpu.tiles import Sum, TileModel, trips
from hcl.auto.draft import Draft
from hcl.ir.expr import Load
from hcl.ir.module import Module
from hcl.ir.stmt import Block, For, Stage, Store
from hcl.ir.types import INDEX
from hcl.ir.walk import all_expressions, blocks, path_to, unnest, walk
from hcl.passes.analysis.ranges import Ranges
from hcl.passes.analysis.strides import Strides
from hcl.passes.analysis.work import estimate_work
from hcl.passes.opt.auto_vectorize import lanes_given_to
from hcl.trace.handles import Axis

# In operations. Less is not worth a line of schedule, or waking a thread.
_LEAST_WORK, _LEAST_PARALLEL_WORK = 2_000, 200_000
# A sum this short is written out, so that neighbouring elements share its loads.
_LARGEST_WINDOW = 25
_FEWEST_LANES, _MOST_LANES = 4, 64
_TRANSPOSED_BLOCK = 16
_OPTIONS = 12


class NestPlanner:
    """Reads `view`, the program with its inlining done, in which the loops keep their ids."""

    def __init__(self, draft: Draft, view: Module, machine: Machine) -> None:
        self._draft, self._view, self._machine = draft, view, machine
        self._ranges, self._strides = Ranges(view.body), Strides(view)
        # The stages that will run inside another's loops, and so get vectors alone.
        self.attached: set[int] = set()
        # For each stage that others are to run inside: how many rows they compute at a time.
        self.strips: dict[int, int] = {}
        # The loop over those strips.
        self.sites: dict[int, int] = {}

    def block(self, block: Block, *, in_threads: bool = False) -> None:
        for stmt in block:
            if isinstance(stmt, For):
                self._nest(stmt, in_threads)
            else:
                is_attached = isinstance(stmt, Stage) and stmt.id in self.attached
                for inner in blocks(stmt):
                    self.block(inner, in_threads=in_threads or is_attached)

    def _work(self, *stmts: For) -> float:
        return estimate_work(stmts, self._ranges)

    def _nest(self, root: For, in_threads: bool) -> None:
        draft, module = self._draft, self._draft.module
        around = path_to(module.body, root.id)
        repeats = trips(*(stmt for stmt in around[:-1] if isinstance(stmt, For)))
        stages = [stmt.id for stmt in around if isinstance(stmt, Stage)]
        if not stages or self._work(root) * repeats < _LEAST_WORK:
            return
        loops, body = unnest((root,))
        outer = [loop.id for loop in loops]
        if stages[-1] not in draft.scheduled_by_user:
            found = find_sum(root, self._view, self._strides, self._ranges)
            is_flat = not any(isinstance(stmt, For) for stmt in walk(body))
            if found is not None and stages[-1] not in self.attached:
                outer = self._sum(found, stages[-1]) or outer
            elif is_flat:
                outer = self._sweep(loops, (), stages[-1]) or outer
            elif stages[-1] not in self.attached:
                in_threads = in_threads or self._share(outer, self._work(root))
                self.block(body, in_threads=in_threads)
                return
        if not in_threads:
            self._share(outer, self._work(root))

    def _share(self, loops: Sequence[int], work: float) -> bool:
        """Gives threads the loop that balances them best, of those that have enough to do."""
        draft, cores = self._draft, self._machine.cores
        nest = path_to(draft.module.body, loops[0])
        if not nest or any(isinstance(f, For) and f.hint("parallel") for f in walk(nest[-1:])):
            return bool(nest)
        speedups: dict[int, float] = {}
        lanes: dict[int, int] = {}
        for loop in (draft.module.loops[n] for n in loops if n in draft.module.loops):
            low, high = self._ranges.of(loop.var) if loop.extent is None else (1, loop.extent)
            count = high - low + 1
            # Threads take whole vectors of a loop that lowering will vectorize.
            lanes[loop.id] = lanes_given_to(loop)
            parts = -(-(loop.extent or 1) // lanes[loop.id]) if lanes[loop.id] else count
            # Vectors finish the same work sooner, and leave less to repay each wake-up.
            least = _LEAST_PARALLEL_WORK * max(lanes[loop.id], 1)
            if parts > 1 and work >= least and not loop.hints:
                forks = least / work / 4
                speedups[loop.id] = round(1 / (math.ceil(parts / cores) / parts + forks) / cores, 1)
            work /= max(count, 1)
        return any(
            draft.attempt(partial(self._parallel, loop, lanes[loop]))
            for loop in sorted(speedups, key=lambda n: -speedups[n])
        )

    def _parallel(self, loop: int, lanes: int) -> None:
        draft = self._draft
        stage, axis = draft.owner(loop), draft.axis(loop)
        stage.parallel(draft.split(axis, lanes)[0] if lanes else axis)

    def _sum(self, found: Sum, stage: int) -> list[int] | None:
        """Returns the loops around the tile, outermost first, if it could be made."""
        draft, name = self._draft, self._view.stages[stage].name
        model = TileModel(found, self._view, self._strides, self._machine)
        tiles = {str(tile): tile for tile in model.ranked()[:_OPTIONS]}
        if not tiles:
            return None
        best = next(iter(tiles.values()))
        is_window = best.down is None or best.down.id in model.panel_loops(best)
        is_short = found.depth <= _LARGEST_WINDOW and all(f.extent for f in found.steps)
        if is_short and is_window and found.spatial and found.store is not found.result:
            return self._sweep(found.spatial, found.steps, stage)
        chosen = tiles[draft.choose(f"tile of {name}", list(tiles))]
        outer: list[int] = []
        along = [tile for tile in model.ranked() if tile.across in found.steps][:1]
        for tile in (chosen, *along):
            if draft.attempt(lambda: outer.extend(tile_sum(draft, found, tile, model))):  # noqa: B023
                return outer
        return None

    def _sweep(self, loops: Sequence[For], window: Sequence[For], stage: int) -> list[int] | None:
        """A nest that computes each element by a formula, or by a short sum."""
        outer: list[int] = []
        loops = [loop for loop in loops if loop.extent != 1]
        is_made = loops and self._draft.attempt(
            lambda: outer.extend(self._vectorize(loops, window, stage))
        )
        return outer if is_made else None

    def _vectorize(self, loops: Sequence[For], window: Sequence[For], stage_id: int) -> list[int]:
        draft, strides, body = self._draft, self._strides, loops[-1].body
        stage, name = draft.owner(loops[-1].id), self._view.stages[stage_id].name
        stores = [s for s in walk(body) if isinstance(s, Store) and strides.loops_in(s.indices)]
        loads = [n for n in all_expressions(body) if isinstance(n, Load)]
        long = [f for f in loops if (f.extent or _FEWEST_LANES) >= _FEWEST_LANES]
        if not stores or not long:
            return [loop.id for loop in loops]
        across = min(reversed(long), key=lambda f: strides.of(stores[-1], f.id) or math.inf)
        # Shorter loops, such as one over colours, stay inside the lanes.
        inside = [f for f in loops[loops.index(across) + 1 :] if f not in long]
        others = [f for f in loops if f is not across and f not in inside]
        if strides.of(stores[-1], across.id) > _FEWEST_LANES:
            return [loop.id for loop in loops]
        if any(loop.extent is None for loop in loops):
            if across is loops[-1]:
                stage.vectorize(draft.axis(across.id))
            return [loop.id for loop in loops[:-1]]
        data = (*(store.value for store in stores), *loads)
        lanes = max(self._machine.lanes(each.dtype) for each in data)
        is_moved = stage_id in self.attached
        down, rows = None, 1
        if others and not is_moved:
            down, rows = others[-1], self._rows(others[-1], across, loads, window, name)
            if turned := self._turned(loads, across, others):
                down, rows = turned, _TRANSPOSED_BLOCK
        phases = 1 if is_moved or inside else self._phases(loads, across)
        widths = [lanes, 2 * lanes] if rows * phases > 1 else [0, 2 * lanes, lanes]
        widths = [min(width, _MOST_LANES) for width in widths if width * phases < trips(across)]
        width = 0 if is_moved else draft.choose(f"lanes of {name}", widths or [0])

        order = [draft.axis(loop.id) for loop in others]
        row: list[Axis] = []
        columns: list[Axis] = []
        lane = draft.axis(across.id)
        if strip := others and self.strips.get(stage_id):
            # A strip holds whole groups of rows.
            strip = -(-strip // rows) * rows
            if 1 < strip < trips(others[-1]):
                order += draft.split(order.pop(), strip)
            self.sites[stage_id] = draft.id_of(order[len(others) - 1])
        if down is not None and rows > 1:
            at = len(order) - 1 if down is others[-1] else others.index(down)
            order[at], *row = draft.split(order[at], rows)
        if phases > 1:
            lane, _ = draft.split(lane, phases)
        if width:
            *columns, lane = draft.split(lane, width)
        draft.reorder([*order, *columns, *row, lane, *(draft.axis(f.id) for f in inside)])
        for axis in (*(row if rows < _TRANSPOSED_BLOCK else ()), *map(draft.axis, _ids(window))):
            stage.unroll(axis)
        stage.vectorize(lane)
        outer = [draft.id_of(axis) for axis in (*order, *columns)]
        return outer[: outer.index(self.sites[stage_id]) + 1] if strip else outer

    def _rows(
        self, down: For, across: For, loads: Sequence[Load], window: Sequence[For], name: str
    ) -> int:
        """Rows that are computed together share the loads that they have in common."""
        strides = self._strides
        moving = [x for x in loads if strides.of(x, down.id) and strides.of(x, across.id)]
        places = {
            (x.buffer, dim, index)
            for x in moving
            for dim, index in enumerate(x.indices)
            if index.dtype == INDEX and down.id in strides.loops_in([index])
        }
        taps = _ids(window)
        overlaps = len(places) > len({place[:2] for place in places}) or any(
            strides.loops_in([index]).intersection(taps) for _, _, index in places
        )
        is_regular = all(strides.of(x, down.id) % 1 == 0 for x in moving)
        size = len(loads) * trips(*window)
        options = [6, 4, 8, 2, 1, 3] if size <= 32 else [2, 1, 4] if size <= 100 else [1, 2]
        options = [rows for rows in options if rows <= trips(down)]
        return self._draft.choose(f"rows of {name}", options if overlaps and is_regular else [1])

    def _phases(self, loads: Sequence[Load], across: For) -> int:
        """Where `x // 2` is read, even and odd elements each get a vector, and are interleaved."""
        steps = {self._strides.of(load, across.id) % 1 for load in loads}
        return next((n for n in (4, 2) if 1 / n in steps and trips(across) % n == 0), 1)

    def _turned(self, loads: Sequence[Load], across: For, others: Sequence[For]) -> For | None:
        """The loop along which a transposed input lies, if that is large enough to need blocks."""
        for load in loads:
            if _TRANSPOSED_BLOCK < self._strides.of(load, across.id) < math.inf:
                for loop in others:
                    is_large = min(trips(loop), trips(across)) > _TRANSPOSED_BLOCK
                    if self._strides.of(load, loop.id) == 1 and is_large:
                        return loop
        return None


def _ids(loops: Sequence[For]) -> list[int]:
    return [loop.id for loop in loops if loop.extent != 1]
