"""NPU commands: stages whose hint names the unit that runs them. All other code is scalar."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from hcl.ir.buffer import Buffer, Space
from hcl.ir.expr import Load
from hcl.ir.module import Module
from hcl.ir.stmt import (
    UNITS,
    Alloc,
    Block,
    Break,
    For,
    If,
    Let,
    OnDevice,
    Stage,
    Stmt,
    Store,
    Transfer,
)
from hcl.ir.walk import (
    all_expressions,
    blocks,
    escaping_breaks,
    expressions,
    is_pure,
    reads_memory,
    subexpressions,
    targets,
    unnest,
    variables,
    walk,
)
from hcl.support.errors import IRError


def unit_of(stmt: Stmt) -> str | None:
    if isinstance(stmt, Stage):
        return next((hint.kind for hint in stmt.hints if hint.kind in UNITS), None)
    return None


def has_commands(module: Module) -> bool:
    """Whether a module has been tiled for an NPU."""
    return any(map(unit_of, module.stages.values()))


def command_nest(command: Stage) -> tuple[list[For], Block]:
    """A command's perfectly nested loops, and what lies inside them."""
    return unnest(command.body)


def is_straight(block: Block) -> bool:
    """Whether vector lanes can run a block: it has no loops, and prints nothing."""
    allowed = (Store, Let, If, Alloc, Stage, Break)
    return all(isinstance(stmt, allowed) for stmt in walk(block)) and not escaping_breaks(block)


@dataclass(frozen=True, slots=True)
class Copy:
    """What a DMA command does at each point of its loops."""

    store: Store
    load: Load

    @property
    def is_gather(self) -> bool:
        return reads_memory(*self.load.indices)

    @property
    def is_scatter(self) -> bool:
        return reads_memory(*self.store.indices)


def copy_of(command: Stage) -> Copy:
    _, body = command_nest(command)
    while len(body) == 1 and isinstance(body[0], If) and not body[0].otherwise:
        body = body[0].then
    match body:
        case (Store(value=Load() as load) as store,):
            return Copy(store, load)
    raise IRError("a dma stage is a nest of loops around one copy of an element", command.loc)


def check_commands(block: Block, buffers: Mapping[int, Buffer]) -> None:
    """Checks that only DMA accesses DRAM, commands suit their units, and gathers share no tile."""
    gathered: set[int] = set()

    def check(stmts: Block, on_device: bool) -> None:
        for stmt in stmts:
            if isinstance(stmt, Stage) and (unit := unit_of(stmt)):
                if not on_device:
                    raise IRError(f"a {unit} stage belongs in a device scope", stmt.loc)
                _check_form(stmt)
                if unit == "dma":
                    _check_copy(stmt, buffers, gathered)
                    continue
            if on_device:
                _check_on_chip(stmt, buffers)
            for inner in blocks(stmt):
                check(inner, on_device or isinstance(stmt, OnDevice))

    check(block, False)


def _check_on_chip(stmt: Stmt, buffers: Mapping[int, Buffer]) -> None:
    if isinstance(stmt, Transfer):
        raise IRError("on an NPU, a dma stage takes the place of a transfer", stmt.loc)
    loads = (each for each in subexpressions(*expressions(stmt)) if isinstance(each, Load))
    for buffer in (buffers[n] for n in (*targets(stmt), *(load.buffer for load in loads))):
        if buffer.space != Space.SCRATCHPAD:
            raise IRError(f"only a dma stage reaches {buffer.name} in {buffer.space}", stmt.loc)


def _check_form(command: Stage) -> None:
    loops, body = command_nest(command)
    bounds = [bound for loop in loops for bound in (loop.start, loop.stop)]
    if not is_pure(*bounds) or variables(*bounds) & {loop.id for loop in loops}:
        raise IRError("the bounds of a command's loops are known when it starts", command.loc)
    if not is_straight(body) or any(map(unit_of, walk(body))):
        raise IRError("a command is one nest of loops around straight code", command.loc)
    if sum(hint.kind in UNITS for hint in command.hints) > 1:
        raise IRError("a command runs on one unit", command.loc)


def _check_copy(command: Stage, buffers: Mapping[int, Buffer], gathered: set[int]) -> None:
    copy = copy_of(command)
    source, target = buffers[copy.load.buffer], buffers[copy.store.buffer]
    loads = [each for each in all_expressions(command.body) if isinstance(each, Load)]
    loads.remove(copy.load)
    if Space.SCRATCHPAD not in (source.space, target.space):
        raise IRError("one end of a dma stage lies in the scratchpad", command.loc)
    if any(buffers[load.buffer].space != Space.SCRATCHPAD for load in loads):
        raise IRError("an indirect dma stage takes its indices from the scratchpad", command.loc)
    if copy.is_gather:
        if target.id in gathered:
            problem = f"two gathers land in {target.name}; each access needs a tile of its own"
            raise IRError(problem, command.loc)
        gathered.add(target.id)
