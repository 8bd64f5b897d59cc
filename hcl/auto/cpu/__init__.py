"""The CPU planner. It fuses stages first, and then tiles, vectorizes and parallelizes the rest."""

from __future__ import annotations

from functools import partial

from hcl.auto.cpu.fusion import find_strips, inline_formulas, merge_followers
from hcl.auto.cpu.nests import NestPlanner
from hcl.auto.draft import Draft
from hcl.passes.pipeline import BEFORE_ATTACHING, CPU, run_passes

# No later pass can refuse a schedule.
_CHECKS = CPU[: CPU.index("layout") + 1]


def plan(draft: Draft) -> None:
    """Only lowering can check some calls, so a simpler plan is tried if it refuses one."""
    plans = [partial(_plan, draft, fuses=True, shares_users_loops=True)]
    if draft.scheduled_by_user:
        plans.append(partial(_plan, draft, fuses=True, shares_users_loops=False))
    plans.append(partial(_plan, draft, fuses=False, shares_users_loops=False))
    if not any(map(draft.attempt, plans)):
        # If the given schedule is at fault, this raises its own error.
        run_passes(draft.module, _CHECKS)


def _plan(draft: Draft, *, fuses: bool, shares_users_loops: bool) -> None:
    if fuses:
        merge_followers(draft)
        inline_formulas(draft)
    view = run_passes(draft.module, BEFORE_ATTACHING)
    groups = find_strips(draft, view) if fuses else []
    planner = NestPlanner(draft, view, groups, shares_users_loops=shares_users_loops)
    planner.block(view.body)
    moves = [
        partial(draft.stage(producer).compute_at, draft.stage(group.consumer), draft.axis(site))
        for group in groups
        if (site := planner.sites.get(group.consumer)) in draft.module.loops
        for producer in group.producers
    ]
    draft.attempt_moves(moves)
    run_passes(draft.module, _CHECKS)
