"""Decides which statements become functions, where dataflow applies, and how deep FIFOs are."""

from __future__ import annotations

from dataclasses import dataclass, replace

from hcl.codegen.hls.markers import TASK, Dataflow, Remark
from hcl.ir.buffer import Buffer, Fifo
from hcl.ir.module import Ids, Module
from hcl.ir.stmt import Alloc, Block, For, OnDevice, Pop, Push, Stage, Stmt, Transfer
from hcl.ir.walk import blocks, buffers_used, escaping_breaks, map_blocks, without_allocs
from hcl.passes.analysis.dataflow import Region, declares_fifo, sink_channels

_FOREIGN_HINTS = ("stencil", "systolic")


@dataclass(frozen=True, slots=True)
class _Place:
    stage_name: str = "block"
    on_device: bool = False
    pipelined: bool = False


def plan_tasks(module: Module) -> Block:
    """The module's body, with markers for the printer."""
    # A tensor that only kernels share still has a host buffer, of which compilers would warn.
    unused = module.buffers.keys() - buffers_used(module.body)
    return _Planner(module).block(without_allocs(module.body, unused), _Place())


class _Planner:
    def __init__(self, module: Module) -> None:
        self._buffers, self._ids = module.buffers, Ids(module.next_id)

    def block(self, block: Block, place: _Place, requested: bool = False) -> Block:
        """`requested` says that the schedule asks for dataflow here."""
        block = tuple(new for stmt in sink_channels(block) for new in self._statement(stmt, place))
        if not (place.on_device and (requested or declares_fifo(block))):
            return block
        region = Region(block, self._buffers)
        obstacle = "they are in a pipelined loop" if place.pipelined else region.obstacle()
        if obstacle is None:
            return self._overlapped(region, place)
        why = f"the stages run one after another, since {obstacle}"
        block = tuple(new for stmt in block for new in _deepened(stmt, why))
        warning = Remark(f"Synthesis may refuse to overlap these stages: {obstacle}.")
        return (Dataflow(), warning, *block) if requested else block

    def _statement(self, stmt: Stmt, place: _Place) -> Block:
        match stmt:
            case Stage():
                return (
                    self._stage(stmt, replace(place, stage_name=stmt.name or place.stage_name)),
                )
            case For():
                return (self._loop(stmt, place),)
            case OnDevice(body):
                return (replace(stmt, body=self.block(body, replace(place, on_device=True))),)
        return (map_blocks(stmt, lambda body: self._nested(body, place)),)

    def _stage(self, stage: Stage, place: _Place) -> Stage:
        # A `goto` cannot leave a function.
        can_move = not escaping_breaks((stage,))
        requested = stage.hint("dataflow") is not None
        body = self.block(stage.body, place, requested and can_move)
        is_task = _is_overlapped(body) or (stage.name and _moves_elements(stage.body))
        remarks = [
            f"The {kind} hint has no meaning for Vivado or Vitis HLS."
            for kind in _FOREIGN_HINTS
            if stage.hint(kind)
        ]
        if requested and not can_move:
            remarks.append("No dataflow: a break or return leaves this stage.")
        hints = stage.hints_with(TASK) if is_task else stage.hints
        body = (*map(Remark, remarks), *body)
        return replace(stage, body=body, hints=hints if can_move else ())

    def _loop(self, loop: For, place: _Place) -> Stmt:
        inside = replace(place, pipelined=place.pipelined or loop.hint("pipeline") is not None)
        if loop.hint("dataflow"):
            loop = replace(loop, body=self.block(loop.body, inside, requested=True))
        else:
            loop = replace(loop, body=self._nested(loop.body, inside))
        if (outline := loop.hint("outline")) and not escaping_breaks((loop,)):
            return Stage(self._ids.fresh(), place.stage_name, (loop,), (outline,))
        return loop

    def _nested(self, block: Block, place: _Place) -> Block:
        """Dataflow takes a function of its own, so that no branch or loop header is part of it."""
        block = self.block(block, place)
        return (self._task(block, f"{place.stage_name}.body"),) if _is_overlapped(block) else block

    def _task(self, block: Block, name: str) -> Stage:
        first = block[0]
        if isinstance(first, Stage):
            return replace(first, name=first.name or name, hints=first.hints_with(TASK))
        if isinstance(first, Transfer):
            name = f"copy.{self._buffers[first.target].name}"
        return Stage(self._ids.fresh(), name, block, (TASK,))

    def _overlapped(self, region: Region, place: _Place) -> Block:
        if len(region.tasks) < 2:
            return (Dataflow(), *region.declarations, *(s for task in region.tasks for s in task))
        tasks = [self._task(task, f"{place.stage_name}.part") for task in region.tasks]
        reconverging, shared = region.reconverging(), list[Stmt]()
        for stmt in region.declarations:
            if not isinstance(stmt, Alloc):
                shared.append(stmt)
            elif len(users := region.users.get(stmt.buffer.id, [])) == 1:
                # Whatever the region itself declares, HLS takes for a channel.
                tasks[users[0]] = replace(tasks[users[0]], body=(stmt, *tasks[users[0]].body))
            else:
                shared += _channel(stmt, reconverging)
        return (Dataflow(), *shared, *tasks)


def _is_overlapped(block: Block) -> bool:
    return any(isinstance(stmt, Dataflow) for stmt in block)


def _moves_elements(block: Block) -> bool:
    """Whether a block pushes or pops, the named stages inside it aside."""
    return any(
        isinstance(stmt, (Push, Pop)) or any(map(_moves_elements, blocks(stmt)))
        for stmt in block
        if not (isinstance(stmt, Stage) and stmt.name)
    )


def _is_shallow(buffer: Buffer) -> bool:
    return isinstance(buffer, Fifo) and buffer.depth < buffer.size


def _deepened(stmt: Stmt, why: str) -> Block:
    if not (isinstance(stmt, Alloc) and isinstance(stmt.buffer, Fifo)):
        return (stmt,)
    fifo = replace(stmt.buffer, depth=max(stmt.buffer.depth, stmt.buffer.size))
    return Remark(f"Deep enough for every element: {why}."), replace(stmt, buffer=fifo)


def _channel(alloc: Alloc, reconverging: list[Buffer]) -> Block:
    if alloc.buffer not in reconverging or not _is_shallow(alloc.buffer):
        return (alloc,)
    if array := next((each for each in reconverging if not isinstance(each, Fifo)), None):
        return _deepened(alloc, f"a stage waits until all of {array.name} is written")
    return Remark(
        "Another path joins these stages, so too small a depth can deadlock; fpga-sim checks."
    ), alloc
