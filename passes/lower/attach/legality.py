"""Decides whether a stage may be recomputed in the target loop, moved into it, or neither."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from hcl.ir.directives import Layout, Move, StoreAt, Stream
from hcl.ir.stmt import For
from hcl.ir.walk import buffers_read, buffers_written, escaping_breaks
from hcl.passes.analysis import sets
from hcl.passes.analysis.accesses import CONSOLE, Access, Context, collect_accesses
from hcl.passes.analysis.affine import Affine, loop_names
from hcl.passes.analysis.coverage import exposed_reads
from hcl.passes.analysis.dependences import dependence, explain
from hcl.passes.lower.attach.regions import (
    conflicts,
    find_reordered_access,
    first_required,
    required_iterations,
)
from hcl.passes.lower.attach.site import Site
from hcl.support.errors import ReaderInBetweenError, ScheduleError
from hcl.support.source import cite


class Legality:
    def __init__(self, affine: Affine, site: Site) -> None:
        self._affine, self._module, self._site = affine, affine.module, site
        self._crossed = collect_accesses(site.crossed, site.outside)

    def _conflict(self, ours: Sequence[Access], theirs: Sequence[Access]) -> bool:
        depth = self._site.depth
        return not conflicts(self._affine, (ours, depth), (theirs, depth)).is_empty()

    def can_recompute(self) -> bool:
        """Whether running an iteration again inside the loop would give the same values."""
        site, written = self._site, set(self._site.written)
        if (
            not site.is_forward
            or CONSOLE in written
            or written & buffers_written(site.without_stage)
        ):
            return False
        if not any(access.buffer in written for access in site.consumers):
            return False
        if self._conflict(
            [a for a in site.accesses if a.buffer not in written], [*self._crossed, *site.consumers]
        ):
            return False
        # No read may see a value from before the stage, as it can when a parameter is updated.
        accesses = collect_accesses((site.stage, site.target_root), site.outside)
        return all(
            exposed_reads(
                self._affine, [a for a in accesses if a.buffer == param.id], site.depth
            ).is_empty()
            for param in self._module.params
            if param.id in written
        )

    def is_private(self) -> bool:
        """Whether the target loop is the only user of what the stage writes."""
        module, site = self._module, self._site
        others = buffers_read(site.with_loop_body(()))
        others |= {param.id for param in module.params}
        others |= {
            each.buffer for each in module.directives if isinstance(each, (Move, Layout, Stream))
        }
        return others.isdisjoint(site.written)

    def is_concurrent(self) -> bool:
        """Whether parallel or vector iterations would need the same iteration of the stage."""
        loops = self._site.inside.loops[self._site.depth :]
        if not any(
            isinstance(f, For) and (f.hint("parallel") or f.hint("vectorize")) for f in loops
        ):
            return False
        regions = required_iterations(self._affine, self._site, needed_only=True)
        return any(not each.is_subset(sets.first(each, loop_names(loops))) for each in regions)

    def _is_unconditional(self, depth: int) -> bool:
        """Whether the loop's body runs at every iteration of its domain, once `depth` loops do."""
        site = self._site
        loops, guards = site.inside.loops[depth:], site.inside.guards[len(site.outside.guards) :]
        # Tested separately: `crossed` has the loop without its body, and so lacks the body's
        # breaks.
        exits = escaping_breaks(site.crossed) or escaping_breaks(site.loop.body)
        may_stop = site.may_skip_loop or exits
        return not may_stop and self._affine.is_exact(Context(loops, guards))

    def obstacle(self) -> ScheduleError | None:
        """Explains why the stage's iterations cannot each run once in the loop, or gives None."""
        site, affine = self._site, self._affine
        if not self._is_unconditional(site.depth):
            return site.refuse(
                f"its results are needed even where the body of {site.loop.name} is skipped. "
                "Choose a loop whose body always runs"
            )
        if not self._conflict(site.accesses, self._crossed):
            return None
        if (other := find_reordered_access(affine, site, first_required(affine, site))) is None:
            return None
        ours = (
            a for a in site.accesses if a.buffer == other.buffer and (a.is_write or other.is_write)
        )
        pairs = ((a, other) if site.is_forward else (other, a) for a in ours)
        found = next(
            filter(
                None, (dependence(affine, replace(a, order=-1), b, site.depth) for a, b in pairs)
            )
        )
        error = site.refuse(
            f"{explain(affine, found)}, and the move would swap them. "
            "Compute it at the stage in between, or move that stage to this loop too"
        )
        is_reader = site.is_forward and not other.is_write
        return ReaderInBetweenError(error.message, error.loc) if is_reader else error

    def store_depth(self, store: StoreAt | None) -> int:
        """Returns the number of loops that will enclose the stage's buffers."""
        site = self._site
        loop_ids = [loop.id for loop in site.inside.loops]
        if store is None:
            return len(loop_ids)
        if store.loop is not None and store.loop not in loop_ids:
            raise ScheduleError(
                f"cannot store {site.stage.name} at {self._module.loops[store.loop].name}: "
                f"that loop is not around {site.loop.name}, where it is "
                f"computed{cite(site.request.loc)}",
                store.loc,
            )
        depth = max(site.depth, 0 if store.loop is None else loop_ids.index(store.loop) + 1)
        if depth < len(loop_ids) and not self._is_unconditional(depth):
            raise ScheduleError(
                f"cannot keep {site.stage.name} between iterations of {site.loop.name}, "
                "since some may be skipped; remove this store_at",
                store.loc,
            )
        return depth
