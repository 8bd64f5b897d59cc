"""Dataflow regions: blocks whose stages are tasks, which run at once.

Tasks communicate through the buffers that the region declares, its channels. Each channel is a FIFO
or a double-buffered array, with one writer and one reader.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import TypeAlias

from hcl.ir.buffer import Buffer, Fifo
from hcl.ir.functions import effects_of
from hcl.ir.stmt import Alloc, Block, Let, Stage, Stmt, Transfer
from hcl.ir.walk import (
    buffers_declared,
    buffers_used,
    buffers_written,
    escaping_breaks,
    free_variables,
    is_pure,
    variables,
)

# The positions of the task that writes a buffer and of the one that reads it.
_Ends: TypeAlias = tuple[int, int]


def is_task(stmt: Stmt) -> bool:
    return isinstance(stmt, Stage) and stmt.hint("task") is not None


def has_tasks(block: Block) -> bool:
    return any(map(is_task, block))


def task_name(task: Stage, enclosing: str, buffers: Mapping[int, Buffer]) -> str:
    """An unnamed task is named after the buffer that it copies, or after the enclosing stage."""
    match [stmt for stmt in task.body if not isinstance(stmt, Alloc)]:
        case [Transfer(target=target)]:
            return task.name or f"copy.{buffers[target].name}"
    return task.name or f"{enclosing}.part"


def may_return(block: Block) -> bool:
    return effects_of(block).stops


def _declarations_and_rest(block: Block) -> tuple[Block, Block]:
    """A Let counts as a declaration if it reads no memory, even through another Let."""
    declarations, rest, loaded = [], [], set[int]()
    for stmt in block:
        if isinstance(stmt, Let) and (not is_pure(stmt.value) or variables(stmt.value) & loaded):
            loaded.add(stmt.id)
        elif isinstance(stmt, (Alloc, Let)):
            declarations.append(stmt)
            continue
        rest.append(stmt)
    return tuple(declarations), tuple(rest)


def _tasks(block: Block) -> list[Block]:
    """Makes a task of each stage, each transfer, and each run of other statements."""
    tasks: list[Block] = []
    for stmt in block:
        if tasks and not any(isinstance(each, (Stage, Transfer)) for each in (tasks[-1][0], stmt)):
            tasks[-1] += (stmt,)
        else:
            tasks.append((stmt,))
    return tasks


class Region:
    """A block split into declarations and tasks, whether or not those are marked yet."""

    def __init__(self, block: Block, buffers: Mapping[int, Buffer]) -> None:
        self._block, self._buffers = block, buffers
        self.declarations, rest = _declarations_and_rest(block)
        self.tasks = _tasks(rest)
        self._local = {stmt.buffer.id for stmt in block if isinstance(stmt, Alloc)}
        self._written = [buffers_written(task) for task in self.tasks]
        self.users: dict[int, list[int]] = {}
        for at, task in enumerate(self.tasks):
            for buffer in sorted(buffers_used(task) - buffers_declared(task)):
                self.users.setdefault(buffer, []).append(at)

    def obstacle(self) -> str | None:
        """The rule of dataflow that the block breaks, if any."""
        if escaping_breaks(self._block) or may_return(self._block):
            return "a stage can stop the others early"
        values = {stmt.id for task in self.tasks for stmt in task if isinstance(stmt, Let)}
        if any(values & free_variables(task).keys() for task in self.tasks):
            return "a value is read from memory between the stages"
        return next(filter(None, map(self._misuse, self.users)), None)

    def _misuse(self, buffer_id: int) -> str | None:
        buffer, users = self._buffers[buffer_id], self.users[buffer_id]
        name = self._buffers.get(buffer.root, buffer).name
        is_local = buffer_id in self._local
        if isinstance(buffer, Fifo) and is_local:
            return None if len(users) == 2 else f"{name} does not go from one stage to one other"
        if len(users) == 1 or buffer.data is not None:
            return None
        if not is_local:
            return f"{name} comes from outside, and more than one stage uses it"
        if any(buffer_id in self._written[user] for user in users[1:]):
            return f"more than one stage writes {name}"
        return f"more than one stage reads {name}" if len(users) > 2 else None

    def channels(self) -> dict[int, _Ends]:
        """The buffers that the block declares for one task to write and another to read."""
        return {
            buffer: (users[0], users[1])
            for buffer, users in self.users.items()
            if len(users) == 2 and buffer in self._local and self._buffers[buffer].data is None
        }

    def reconverging(self) -> set[int]:
        """Returns the channels on reconvergent paths. Only these can cause a deadlock."""
        # A spanning forest grows one channel at a time. Each task has its tree, and the channels on
        # the way to that tree's root. A channel within one tree closes a cycle.
        trees = {at: (at, set[int]()) for at in range(len(self.tasks))}
        on_cycles: set[int] = set()
        for buffer, (writer, reader) in self.channels().items():
            (root, up), (other, down) = trees[writer], trees[reader]
            path = up ^ down ^ {buffer}
            if root == other:
                on_cycles |= path
            else:
                trees |= {at: (root, own ^ path) for at, (r, own) in trees.items() if r == other}
        return on_cycles
