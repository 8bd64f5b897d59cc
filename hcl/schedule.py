"""Schedules. Each primitive resolves its handles to ids and hands them to a pass."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import Any

from hcl.functions import Function
from hcl.graph import DataflowGraph
from hcl.ir import module as ir
from hcl.ir.errors import (
    APIError,
    ArgumentError,
    ArgumentTypeError,
    HCLNotImplementedError,
    ScheduleError,
    UnknownHandleError,
)
from hcl.ir.module import Module
from hcl.ir.source import user_location
from hcl.ir.stmt import Hint
from hcl.ir.walk import path_to
from hcl.passes.pipeline import HARDWARE, run_passes
from hcl.passes.schedule import directives
from hcl.passes.schedule.hints import add_hint
from hcl.passes.schedule.loops import find_loop
from hcl.passes.schedule.split import split
from hcl.platforms import Device
from hcl.program import Program, trace_program
from hcl.reductions import ReduceAxis
from hcl.trace.handles import Axis, BufferHandle, StageHandle
from hcl.trace.keys import Key, unique_key
from hcl.trace.state import checked_name
from hcl.trace.tensors import Tensor

AxisLike = Axis | ReduceAxis | int


class Partition(IntEnum):
    Complete = 0
    Block = 1
    Cyclic = 2


def create_schedule(
    inputs: object, func: Callable[..., object] | None = None, name: str = ""
) -> Schedule:
    """Trace `func(*inputs)`, or take the statements recorded at top level."""
    return Schedule(trace_program(inputs, func, checked_name(name)))


customize = create_schedule


def _whole_number(value: object, role: str, least: int) -> int:
    if not isinstance(value, numbers.Integral) or not least <= int(value) < 1 << 40:
        raise ArgumentError(f"{role} must be an integer from {least} up, not {value!r}")
    return int(value)


class Schedule:
    """A program and the primitives applied to it. A primitive that raises leaves it as it was."""

    def __init__(self, program: Program) -> None:
        self.unscheduled = program.module
        self.module = program.module
        self._symbols = dict(program.symbols)
        self._hcl_stages = program.stages

    @property
    def name(self) -> str:
        return self.module.name

    @property
    def ast(self) -> Module:
        return self.module

    @property
    def device_module(self) -> Module:
        return run_passes(self.module, HARDWARE)

    @property
    def DataflowGraph(self) -> DataflowGraph:
        return DataflowGraph(self._hcl_stages)

    def __getitem__(self, stage: object) -> StageSchedule:
        return StageSchedule(self, self._stage(stage))

    def _stage(self, handle: object) -> StageHandle:
        if isinstance(handle, Tensor) and handle.storage.is_placeholder:
            writers = (
                stage
                for stage in reversed(self._hcl_stages)
                if any(
                    wrote and used.key == handle.storage.key
                    for used, wrote in stage.tensors_used.items()
                )
            )
            handle = next(writers, handle)
        elif isinstance(handle, BufferHandle) and handle.as_of is not None:
            handle = handle.as_of
        stage = handle.stage if isinstance(handle, (Tensor, Function, StageSchedule)) else handle
        if (
            not isinstance(stage, StageHandle)
            or not set(self._symbols.get(stage.key, ())) & self.module.stages.keys()
        ):
            raise APIError(f"{handle!r} is not a stage of this schedule")
        return stage

    def _ids(self, key: Key, handle: object) -> tuple[int, ...]:
        if key not in self._symbols:
            raise UnknownHandleError(f"{handle!r} is not part of this schedule's program")
        return self._symbols[key]

    def _buffers(self, target: object) -> tuple[int, ...]:
        if not isinstance(target, (Tensor, BufferHandle)):
            raise ArgumentTypeError(f"expected a tensor or a buffer, not {target!r}")
        return self._ids(target.storage.key if isinstance(target, Tensor) else target.key, target)

    def _commit(self, module: Module, *created: Sequence[int]) -> list[Key]:
        """Take a new module, and give keys to the loops or buffers that came with it."""
        keys = [unique_key() for _ in created]
        self.module = module
        self._symbols |= {key: tuple(ids) for key, ids in zip(keys, created, strict=True)}
        return keys

    def reuse_at(
        self, target: object, parent: object, axis: AxisLike, name: str | None = None
    ) -> BufferHandle:
        """Keep a sliding window of `target` along `axis`, so a sweep fetches each element once.

        Reuse on rows gives a line buffer, and reusing that on columns gives a window.
        """
        sources, loops = self._buffers(target), self[parent].loops(axis)
        label = checked_name(name or f"{getattr(target, 'name', '')}.reuse")
        module, created = self.module, []
        for source, loop in _instances(sources, loops):
            module, buffer = directives.reuse_at(module, source, loop, label, user_location())
            created.append(buffer)
        return BufferHandle(self._commit(module, created)[0], label)

    def partition(
        self,
        target: object,
        partition_type: int = Partition.Complete,
        dim: int = 0,
        factor: int = 0,
    ) -> None:
        """Spread dimension `dim` (from 1; 0 is all) over `factor` banks (0 is one an index)."""
        if not isinstance(partition_type, numbers.Integral) or partition_type not in list(
            Partition
        ):
            raise ArgumentError(
                "the partition type is hcl.Partition.Complete, Block or Cyclic, not "
                f"{partition_type!r}"
            )
        kind = Partition(partition_type).name.lower()
        dim, factor = _whole_number(dim, "dim", 0), _whole_number(factor, "factor", 0)
        factor = 0 if kind == "complete" else factor
        module = self.module
        for buffer in self._buffers(target):
            module = directives.partition(
                module, ir.Partition(buffer, kind, dim, factor, loc=user_location())
            )
        self.module = module

    def to(
        self,
        tensor: object,
        dst: object = None,
        src: object = None,
        axis: int = 0,
        mode: int = 0,
        fifo_depth: int = -1,
        burst_len: int = -1,
    ) -> Schedule:
        """Send tensors to a platform's `xcel`, where their consumers then run, or to its `host`."""
        if not isinstance(dst, Device) or (axis, mode) != (0, IO.DMA):
            raise HCLNotImplementedError(
                "to() moves whole tensors to a platform's host or xcel; streams, memories and "
                "offloaded loops are not supported"
            )
        module = self.module
        for each in tensor if isinstance(tensor, (list, tuple)) else [tensor]:
            version = each.as_of if isinstance(each, BufferHandle) else None
            stages = (None,) if version is None else self._ids(version.key, version)
            for buffer, stage in _instances(self._buffers(each), stages):
                module = directives.move(
                    module, ir.Move(buffer, dst.place, stage, loc=user_location())
                )
        self.module = module
        return self


class IO(IntEnum):
    DMA = 0
    Stream = 1


def _instances(*id_lists: Sequence[Any]) -> list[tuple[Any, ...]]:
    """Pairs up the ids that handles have in each call of a `def_`; a single id goes with all."""
    count = max(map(len, id_lists), default=0)
    if any(len(ids) not in (1, count) for ids in id_lists):
        raise ScheduleError("these handles stand for different numbers of loops or tensors")
    return [tuple(ids[at % len(ids)] for ids in id_lists) for at in range(count)]


class StageSchedule:
    """`s[stage]`: the primitives that act on one stage's loops."""

    def __init__(self, schedule: Schedule, stage: StageHandle) -> None:
        self._schedule, self.stage = schedule, stage

    @property
    def op(self) -> StageHandle:
        return self.stage

    @property
    def axis(self) -> list[Axis]:
        return self.stage.axis

    @property
    def name(self) -> str:
        return self.stage.name

    def __repr__(self) -> str:
        return f"<schedule of stage {self.name}>"

    def loops(self, axis: AxisLike) -> list[int]:
        """The ids of the loops of this stage that an axis stands for."""
        schedule, module = self._schedule, self._schedule.module
        if isinstance(axis, numbers.Integral):
            if not -len(self.axis) <= int(axis) < len(self.axis):
                raise ArgumentError(
                    f"the stage {self.name} has {len(self.axis)} axes, and no axis {axis}"
                )
            axis = self.axis[int(axis)]
        if not isinstance(axis, (Axis, ReduceAxis)):
            raise ArgumentTypeError(f"expected an axis, such as {self.name}.axis[0], not {axis!r}")
        stages = set(schedule._ids(self.stage.key, self.stage))
        candidates = schedule._ids(axis.key, Axis(axis.key, axis.name))
        own = [
            loop
            for loop in candidates
            if any(getattr(stmt, "id", None) in stages for stmt in path_to(module.body, loop))
        ]
        if not own:
            for loop in candidates:
                find_loop(module, loop)
            raise ScheduleError(f"the axis {axis.name} is not a loop of the stage {self.name}")
        return own

    def split(
        self,
        parent: AxisLike,
        factor: int | None = None,
        nparts: int | None = None,
        mode: str = "transform",
    ) -> tuple[Axis, Axis] | None:
        """Returns (outer, inner). `factor` is the inner extent and `nparts` the outer."""
        if (factor is None) == (nparts is None):
            raise ArgumentError("split takes either factor or nparts")
        if mode not in ("transform", "annotate"):
            raise ArgumentError(f'mode is "transform" or "annotate", not {mode!r}')
        size = (
            _whole_number(factor, "factor", 1)
            if nparts is None
            else _whole_number(nparts, "nparts", 1)
        )
        loops = self.loops(parent)
        if mode == "annotate":
            return None
        module, parts = self._schedule.module, []
        for loop in loops:
            module, *pair = split(
                module, loop, size, outer_size=nparts is not None, loc=user_location()
            )
            parts.append(pair)
        outer, inner = self._new_axes(module, parts)
        return outer, inner

    def _new_axes(self, module: Module, instances: Sequence[Sequence[int]]) -> list[Axis]:
        keys = self._schedule._commit(module, *zip(*instances, strict=True))
        return [
            Axis(key, module.loops[loop].name) for key, loop in zip(keys, instances[0], strict=True)
        ]

    def tile(
        self, x_parent: AxisLike, y_parent: AxisLike, x_factor: int, y_factor: int
    ) -> tuple[Axis, ...]:
        """Makes the nest xo, yo, xi, yi, and returns (xo, xi, yo, yi)."""
        from hcl.passes.schedule.reorder import reorder

        sizes = [_whole_number(size, "a tile size", 1) for size in (x_factor, y_factor)]
        module, parts = self._schedule.module, []
        for x, y in _instances(self.loops(x_parent), self.loops(y_parent)):
            module, xo, xi = split(module, x, sizes[0], loc=user_location())
            module, yo, yi = split(module, y, sizes[1], loc=user_location())
            module = reorder(module, [xo, yo, xi, yi])
            parts.append((xo, xi, yo, yi))
        return tuple(self._new_axes(module, parts))

    def reorder(self, *axes: AxisLike) -> None:
        """The listed loops take, in this order, the positions that they held."""
        from hcl.passes.schedule.reorder import reorder

        module = self._schedule.module
        for loops in _instances(*map(self.loops, axes)):
            module = reorder(module, loops)
        self._schedule.module = module

    def _hint(self, axis: AxisLike, kind: str, amount: int = 0) -> None:
        module = self._schedule.module
        for loop in self.loops(axis):
            module = add_hint(module, loop, Hint(kind, amount, loc=user_location()))
        self._schedule.module = module

    def unroll(self, var: AxisLike, factor: int = 0) -> None:
        """Copy the body `factor` times, or for 0 once for each iteration."""
        self._hint(var, "unroll", _whole_number(factor, "factor", 0))

    def pipeline(self, var: AxisLike, initiation_interval: int = 1) -> None:
        """Start an iteration every `initiation_interval` cycles; loops inside are unrolled."""
        self._hint(
            var, "pipeline", _whole_number(initiation_interval, "the initiation interval", 1)
        )

    def parallel(self, var: AxisLike) -> None:
        """Run the iterations on threads. None may touch an element that another writes."""
        self._hint(var, "parallel")

    def vectorize(self, var: AxisLike) -> None:
        """Run the iterations in the lanes of vector instructions."""
        self._hint(var, "vectorize")
