"""The NPU's planner. Lowering searches for tiles anyway; this spells out what it finds as calls.

A stage keeps its calls only if they lower to the very same commands, so they cost no cycle.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from hcl.auto.draft import Draft
from hcl.ir.errors import HCLError
from hcl.ir.expr import Binary, Expr, Load
from hcl.ir.module import Module
from hcl.ir.npu import Npu
from hcl.ir.stmt import Alloc, Block, For, OnDevice, Stage, Store
from hcl.ir.units import has_commands
from hcl.ir.walk import all_expressions, blocks, unnest, walk
from hcl.passes.analysis.linear import linearize
from hcl.passes.analysis.ranges import Ranges
from hcl.passes.npu.context import Tiling
from hcl.passes.npu.pipeline import NPU_FIRST, NPU_LAST
from hcl.passes.npu.tile import tile_and_explain
from hcl.passes.pipeline import LOOP_NESTS, run_passes

_TILING = NPU_LAST.index("npu-tile")
_MOST_CHECKS = 3
# Lowering's scores are estimates, so a merge that changes the commands must promise this much.
_LEAST_GAIN = 0.1
# A search leaves alone a stage that takes less than this share of the time.
_LEAST_SHARE = 0.02


@dataclass(frozen=True)
class _Part:
    """A stage after lowering, with any that were fused into it."""

    name: str
    loops: frozenset[int]
    tilings: Sequence[Tiling]
    score: float
    commands: Hashable


def plan(draft: Draft, npu: Npu) -> None:
    if has_commands(draft.module):
        return
    lower = partial(_parts, npu=npu)
    parts = lower(draft.module)
    parts = _merge(draft, parts, lower)
    total = sum(part.score for part in parts.values())
    for stage, part in parts.items():
        if "+" in part.name and part.name != draft.module.stages[stage].name:
            if draft.has_handle(stage) and not draft.choose(f"fuse {part.name}", [True, False]):
                draft.stage(stage).compute_root()
    tilings = {
        stage: part.tilings[0]
        for stage, part in parts.items()
        if len(part.tilings) == 1 and stage not in draft.scheduled_by_user
        if draft.has_handle(stage) and part.name == draft.module.stages[stage].name
    }
    exact = _exact(draft, tilings, parts, lower)
    for stage, tiling in tilings.items():
        name, is_searched = parts[stage].name, parts[stage].score >= _LEAST_SHARE * total
        if stage in exact or (is_searched and draft.choose(f"tile {name}", [False, True])):
            chosen = _chosen(draft, name, tiling) if is_searched else tiling
            draft.attempt(partial(_spell_out, draft, stage, chosen))


def _parts(module: Module, npu: Npu) -> dict[int, _Part]:
    module = replace(module, npu=npu)
    untiled = run_passes(module, (*NPU_FIRST, *LOOP_NESTS, *NPU_LAST[:_TILING]))
    tiled, tilings = tile_and_explain(untiled)
    lowered = run_passes(tiled, NPU_LAST[_TILING + 1 :])
    ranges, launch = Ranges(lowered.body), npu.control.launch_cycles
    found = {}
    for scope in (stmt for stmt in walk(untiled.body) if isinstance(stmt, OnDevice)):
        for stage in (s for s in scope.body if isinstance(s, Stage) and s.id in lowered.stages):
            loops = frozenset(stmt.id for stmt in walk(stage.body) if isinstance(stmt, For))
            own = [each for each in tilings if not loops.isdisjoint(each.sizes)]
            score = launch + sum(each.score for each in own) if loops else 0
            commands = tuple(_outline(lowered.stages[stage.id].body, ranges))
            found[stage.id] = _Part(stage.name, loops, own, score, commands)
    return found


def _outline(block: Block, ranges: Ranges) -> Iterator[Hashable]:
    """All that the time of lowered statements depends on, apart from their indices."""
    for stmt in block:
        inner = [tuple(_outline(each, ranges)) for each in blocks(stmt)]
        if isinstance(stmt, For):
            trips = _most_trips(stmt.start, stmt.stop, ranges)
            roles = frozenset(hint.kind for hint in stmt.hints) - {"tile", "tiles"}
            is_in_command = not any(isinstance(each, Stage) for each in walk(stmt.body))
            yield from inner[0] if trips == 1 and is_in_command else [(trips, roles, *inner)]
        elif isinstance(stmt, Alloc):
            buffer = stmt.buffer
            yield tuple(n for n in buffer.shape if n > 1), buffer.depth, buffer.address
        elif isinstance(stmt, Stage):
            yield stmt.hints, *inner
        else:
            yield type(stmt), *inner


def _most_trips(start: Expr, stop: Expr, ranges: Ranges) -> int:
    if isinstance(stop, Binary) and stop.op == "min":
        return min(_most_trips(start, each, ranges) for each in stop.operands)
    return ranges.of((linearize(stop) - linearize(start)).expr())[1]


def _merge(
    draft: Draft, apart: dict[int, _Part], lower: Callable[[Module], dict[int, _Part]]
) -> dict[int, _Part]:
    """Joins each element-wise stage to the one that it follows, where that pays."""
    trial = Draft(draft.schedule)
    merges = _followers(trial, draft.scheduled_by_user)
    try:
        together = lower(trial.module) if merges else apart
    except HCLError:
        return apart
    # Lowering fuses stages too, so what is compared are the runs of stages that both keep whole.
    homes = [_homes(draft.module, parts, own) for parts, own in ((apart, {}), (together, merges))]
    groups = {stage: {stage} for stage in draft.module.stages}
    for stage, home in (*homes[0].items(), *homes[1].items()):
        joined = groups[stage] | groups[home]
        groups |= dict.fromkeys(joined, joined)
    kept = {}
    for later, earlier in merges.items():
        before, after = ([x[n] for n in groups[later] if n in x] for x in (apart, together))
        gain = sum(part.score for part in before) * (1 - _LEAST_GAIN) - sum(p.score for p in after)
        is_same = [p.commands for p in before if p.loops] == [p.commands for p in after if p.loops]
        pays = is_same or gain > 0
        if draft.choose(f"merge {draft.module.stages[later].name}", [pays, not pays]):
            if draft.attempt(partial(draft.stage(later).compute_with, draft.stage(earlier))):
                kept[later] = earlier
    return together if kept == merges else lower(draft.module) if kept else apart


def _followers(draft: Draft, taken: set[int]) -> dict[int, int]:
    """Makes each merge that is legal. Returns the stage that each follower has joined."""
    merges: dict[int, int] = {}
    # For each tensor, the stage whose loops now compute it.
    hosts: dict[int, int] = {}
    for stage in [stmt for stmt in draft.module.body if isinstance(stmt, Stage)]:
        loops, body = unnest(stage.body)
        if stage.id in taken or not draft.has_handle(stage.id) or not loops or not body:
            continue
        own = tuple(loop.var for loop in loops)
        if not isinstance(store := body[-1], Store) or store.indices != own:
            continue
        loads = (node for node in all_expressions(body) if isinstance(node, Load))
        sources = [hosts[x.buffer] for x in loads if x.buffer in hosts and x.indices == own]
        hosts[store.buffer] = stage.id
        if sources and not any(isinstance(stmt, For) for stmt in walk(body)):
            host = max(sources, key=list(draft.module.stages).index)
            if draft.attempt(partial(draft.stage(stage.id).compute_with, draft.stage(host))):
                merges[stage.id] = hosts[store.buffer] = host
    return merges


def _homes(module: Module, parts: Mapping[int, _Part], merges: Mapping[int, int]) -> dict[int, int]:
    """For each stage that has gone into another, that one."""
    homes = dict(merges)
    by_name = {stage.name: stage.id for stage in module.stages.values()}
    for stage, part in parts.items():
        homes |= {by_name[name]: stage for name in part.name.split("+")[1:] if name in by_name}
    return homes


def _exact(
    draft: Draft,
    tilings: Mapping[int, Tiling],
    parts: Mapping[int, _Part],
    lower: Callable[[Module], dict[int, _Part]],
) -> set[int]:
    """The stages whose tiles can be spelled out with no change to any command."""
    stages = set(tilings)
    for _ in range(_MOST_CHECKS):
        trial = Draft(draft.schedule)
        stages = {n for n in stages if trial.attempt(partial(_spell_out, trial, n, tilings[n]))}
        if trial.module == draft.module:
            return stages
        try:
            again = lower(trial.module)
        except HCLError:
            break
        changed = {n for n in parts if n not in again or again[n].commands != parts[n].commands}
        if not changed and again.keys() == parts.keys():
            return stages
        if not changed & stages:
            break
        stages -= changed
    return {stage for stage, tiling in tilings.items() if not tiling.order}


def _chosen(draft: Draft, name: str, tiling: Tiling) -> Tiling:
    sizes, loops = dict(tiling.sizes), draft.module.loops
    for loop in (loops[n] for n in tiling.sizes if n in loops):
        if (extent := loop.extent or 0) > 3:
            size = sizes[loop.id]
            options = [min(n, extent) for n in (size, size // 2, 2 * size, size // 4) if n]
            sizes[loop.id] = draft.choose(f"tile of {name}.{loop.name}", options)
    cut = [n for n in (*tiling.order, *sizes) if n in loops and sizes[n] < (loops[n].extent or 0)]
    order = list(dict.fromkeys(cut))
    across = [n for n in order if not loops[n].reduction]
    if len(across) > 1 and draft.choose(f"swap tiles of {name}", [False, True]):
        first, second = map(order.index, across[-2:])
        order[first], order[second] = order[second], order[first]
    return Tiling(sizes, tuple(order), tiling.score)


def _spell_out(draft: Draft, stage: int, tiling: Tiling) -> None:
    band = [loop.id for loop in unnest(draft.module.stages[stage].body)[0]]
    loops = draft.module.loops
    cut = [n for n in tiling.order if n in loops and tiling.sizes[n] < (loops[n].extent or 0)]
    halves = {loop: draft.split(draft.axis(loop), tiling.sizes[loop]) for loop in cut}
    if outer := [halves[loop][0] for loop in cut if loop in band]:
        draft.reorder([*outer, *(halves[n][1] if n in halves else draft.axis(n) for n in band)])
