"""Locates the stage and target loop of a `compute_at`, and the statements between them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from hcl.ir.directives import ComputeAt
from hcl.ir.stmt import Alloc, Assert, Block, For, Let, Stage, Stmt
from hcl.ir.walk import (
    all_expressions,
    blocks,
    buffers_declared,
    escaping_breaks,
    may_fail,
    path_to,
    replace_loop,
    replace_stage,
    unnest,
    walk,
)
from hcl.passes.analysis.accesses import (
    Access,
    Context,
    accesses_in,
    body_context,
    collect_accesses,
    context_of,
)
from hcl.passes.analysis.affine import Affine, loop_names
from hcl.support.errors import ScheduleError
from hcl.support.source import cite


@dataclass(frozen=True, slots=True, eq=False)
class StageNest:
    """One top-level statement of the stage: a perfect nest whose iterations can be separated."""

    loops: tuple[For, ...]
    body: Block
    accesses: Sequence[Access]

    @property
    def names(self) -> list[str]:
        return loop_names(self.loops)


@dataclass(frozen=True, slots=True)
class Site:
    request: ComputeAt
    stage: Stage
    loop: For
    # The context of the block that holds both the stage and the loop, and that of the loop's body.
    outside: Context
    inside: Context
    # The outermost statement in that block that encloses the loop and is not a Stage.
    target_root: Stmt
    # How many levels above the loop `target_root` is, and how many the block's own statement is.
    root_levels: int
    block_levels: int
    # Whether a Break may leave a scope around the loop.
    may_skip_loop: bool
    is_forward: bool
    # The statements that the stage moves across, without the target loop's body.
    crossed: Block
    without_stage: Block
    # The buffers that the stage declares outside its nests.
    allocs: tuple[Alloc, ...]
    nests: tuple[StageNest, ...]
    consumers: Sequence[Access]

    @property
    def depth(self) -> int:
        return len(self.outside.loops)

    @property
    def accesses(self) -> list[Access]:
        return [access for nest in self.nests for access in nest.accesses]

    @property
    def written(self) -> list[int]:
        return sorted({access.buffer for access in self.accesses if access.is_write})

    def with_loop_body(self, body: Block) -> Block:
        """Returns the module's body without the stage, and with `body` in the target loop."""
        return replace_loop(self.without_stage, self.loop.id, (replace(self.loop, body=body),))

    def refuse(self, reason: str) -> ScheduleError:
        return refusal(self.request, self.stage, self.loop, reason)


def refusal(request: ComputeAt, stage: Stage, loop: For, reason: str) -> ScheduleError:
    return ScheduleError(f"cannot compute {stage.name} at {loop.name}: {reason}", request.loc)


def find_site(affine: Affine, request: ComputeAt) -> Site | None:
    """Returns None if the stage is already in that loop's body."""
    module = affine.module
    stage, loop = module.stages[request.stage], module.loops[request.loop]
    here, there = path_to(module.body, stage.id), path_to(module.body, loop.id)
    shared = sum(a is b for a, b in zip(here, there, strict=False))
    if shared == len(here):
        raise refusal(request, stage, loop, f"that loop lies inside {stage.name}")
    if not all(isinstance(stmt, Stage) for stmt in here[shared:]):
        reason = "it lies inside another loop or branch, which it cannot leave. Choose a loop there"
        raise refusal(request, stage, loop, reason)
    if shared == len(there):
        return None
    candidates = blocks(here[shared - 1]) if shared else (module.body,)
    block = next(each for each in candidates if any(stmt is here[shared] for stmt in each))
    if not any(stmt is there[shared] for stmt in block):
        raise refusal(request, stage, loop, "they lie in different branches of an if_")

    level = next(at for at in range(shared, len(there)) if not isinstance(there[at], Stage))
    target_root = there[level]
    sequence = list(_flatten_stages(block, [*here[:-1], *there[:level]]))
    start, end = (next(at for at, s in enumerate(sequence) if s is x) for x in (stage, target_root))
    between = sequence[min(start, end) + 1 : max(start, end)]
    crossed = (*between, *replace_loop((target_root,), loop.id, (replace(loop, body=()),)))
    left = [scope for scope in here[shared:-1] if isinstance(scope, Stage)]
    if exits := [*escaping_breaks((stage,)), *(b for s in left for b in escaping_breaks(s.body))]:
        reason = f"a break_ or return_{cite(exits[0].loc)} decides how much of it runs"
        raise refusal(request, stage, loop, reason)
    guards = [stmt for stmt in walk((*crossed, loop)) if isinstance(stmt, Assert)]
    if end < start and guards and any(map(may_fail, all_expressions((stage,)))):
        reason = f"it may fail, and would run ahead of the assert_{cite(guards[0].loc)}"
        raise refusal(request, stage, loop, reason)
    outside = context_of(here[: shared + 1])
    allocs, nests = _split_into_nests(affine, stage, outside)
    return Site(
        request,
        stage,
        loop,
        outside,
        inside=body_context(module, loop.id),
        target_root=target_root,
        root_levels=len(there) - 1 - level,
        block_levels=len(there) - 1 - shared,
        may_skip_loop=context_of(there[shared:]).may_be_skipped,
        is_forward=start < end,
        crossed=crossed,
        without_stage=replace_stage(module.body, stage.id, ()),
        allocs=allocs,
        nests=nests,
        consumers=accesses_in(module, loop.id),
    )


def _flatten_stages(block: Block, scopes: Sequence[Stmt]) -> Iterator[Stmt]:
    for stmt in block:
        if isinstance(stmt, Stage) and any(stmt is scope for scope in scopes):
            yield from _flatten_stages(stmt.body, scopes)
        else:
            yield stmt


def _split_into_nests(
    affine: Affine, stage: Stage, outside: Context
) -> tuple[tuple[Alloc, ...], tuple[StageNest, ...]]:
    allocs = tuple(stmt for stmt in stage.body if isinstance(stmt, Alloc))
    statements = [stmt for stmt in stage.body if not isinstance(stmt, Alloc)]
    parts: list[Block] = [(stmt,) for stmt in statements]
    if escaping_breaks(stage.body) or any(isinstance(stmt, Let) for stmt in statements):
        parts = [tuple(statements)]

    def is_separable(loop: For) -> bool:
        return not escaping_breaks(loop.body) and affine.is_affine(loop.start, loop.stop)

    nests = []
    for part in parts:
        loops, body = unnest(part, is_separable)
        own = buffers_declared(part)
        shared = [access for access in collect_accesses(part, outside) if access.buffer not in own]
        nests.append(StageNest(tuple(loops), body, shared))
    return allocs, tuple(nests)
