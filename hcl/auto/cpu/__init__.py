"""The CPU's planner: first what to fuse, then vectors, tiles and threads for what is left."""

from __future__ import annotations

from functools import partial

from hcl.auto.cpu.fusion import find_strips, inline_formulas, merge_followers
from hcl.auto.cpu.machine import Machine
from hcl.auto.cpu.nests import NestPlanner
from hcl.auto.draft import Draft
from hcl.passes.pipeline import BEFORE_ATTACHING, CPU, run_passes

# No later pass can refuse a schedule.
_CHECKS = CPU[: CPU.index("layout") + 1]


def plan(draft: Draft) -> None:
    """Lowering has the last word on some calls, so a refused plan gives way to a plainer one."""
    if not any(draft.attempt(partial(_plan, draft, fuses=each)) for each in (True, False)):
        run_passes(draft.module, _CHECKS)


def _plan(draft: Draft, *, fuses: bool) -> None:
    if fuses:
        merge_followers(draft)
        inline_formulas(draft)
    view = run_passes(draft.module, BEFORE_ATTACHING)
    planner = NestPlanner(draft, view, Machine.chosen())
    groups = find_strips(draft, view) if fuses else []
    planner.attached = {stage for group in groups for stage in group.producers}
    planner.strips = {group.consumer: group.rows for group in groups}
    planner.block(view.body)
    for group in groups:
        if (site := planner.sites.get(group.consumer)) in draft.module.loops:
            place = draft.stage(group.consumer), draft.axis(site)
            moves = [partial(draft.stage(each).compute_at, *place) for each in group.producers]
            draft.attempt_moves(moves)
    run_passes(draft.module, _CHECKS)
