"""What a schedule knows: its module, the ids behind each handle, and the calls made so far."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from hcl.ir.directives import ComputeAt, Directive, StoreAt
from hcl.ir.errors import APIError, ArgumentTypeError, UnknownHandleError
from hcl.passes.pipeline import LOOP_NESTS, run_passes
from hcl.passes.schedule.directives import add_directive
from hcl.program import Program
from hcl.trace.handles import BufferHandle, StageHandle
from hcl.trace.keys import Key, unique_key
from hcl.trace.tensors import Tensor


class State:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.module = program.module
        self.symbols = dict(program.symbols)
        # In the form in which they are saved.
        self.calls: list[dict[str, Any]] = []
        # The names, in those calls, of the handles that they returned.
        self.results: dict[Key, str] = {}
        # The loops that each axis was last found to mean.
        self.looked_up: dict[Key, list[int]] = {}

    @contextmanager
    def atomically(self) -> Iterator[None]:
        """After an exception, the schedule is as it was."""
        before = self.module, dict(self.symbols), list(self.calls), dict(self.results)
        try:
            yield
        except BaseException:
            self.module, self.symbols, self.calls, self.results = before
            raise

    def ids(self, key: Key, handle: object) -> tuple[int, ...]:
        if key not in self.symbols:
            raise UnknownHandleError(f"{handle!r} is not part of this schedule's program")
        return self.symbols[key]

    def new_key(self, ids: Sequence[int]) -> Key:
        self.symbols[key := unique_key()] = tuple(ids)
        return key

    def alias(self, like: StageHandle, ids: Sequence[int]) -> StageHandle:
        """A handle for stages that a primitive made, with the axes of `like`."""
        handle = StageHandle(self.new_key(ids), f"Stage_{self.module.stages[ids[0]].name}")
        handle.axis = like.axis
        return handle

    def buffers(self, target: object) -> tuple[int, ...]:
        if not isinstance(target, (Tensor, BufferHandle)):
            raise ArgumentTypeError(f"expected a tensor or a buffer, not {target!r}")
        return self.ids(target.storage.key if isinstance(target, Tensor) else target.key, target)

    def stage_ids(self, stage: StageHandle) -> tuple[int, ...]:
        return self.ids(stage.key, stage)

    def stage(self, handle: object) -> StageHandle:
        """The stage that anything which may stand for one stands for."""
        found = handle
        if isinstance(handle, Tensor) and handle.storage.is_placeholder:
            found = self._writer(handle.storage.key)
        elif isinstance(handle, BufferHandle):
            found = handle.as_of or self._writer(handle.key)
        elif not isinstance(handle, StageHandle):
            # A computed tensor, a def_ and an `s[...]` all hold their stage.
            found = getattr(handle, "__dict__", {}).get("stage")
        if not isinstance(found, StageHandle) or self.module.stages.keys().isdisjoint(
            self.symbols.get(found.key, ())
        ):
            raise APIError(f"{handle!r} is not a stage of this schedule")
        return found

    def _writer(self, tensor: Key) -> StageHandle | None:
        """The compute that makes a tensor, or else the last stage to write it."""
        stages = self.program.stages
        computes = (
            s for s in stages if isinstance(s.public, Tensor) and s.public.storage.key == tensor
        )
        writers = (
            stage
            for stage in reversed(stages)
            for used, wrote in stage.tensors_used.items()
            if wrote and used.key == tensor
        )
        return next(computes, None) or next(writers, None)

    def add(self, directive: Directive) -> None:
        self.module = add_directive(self.module, directive)

    def try_moves(self) -> None:
        """Carry out the moves on a copy, so that an illegal one is refused at its own call."""
        attached = {each.stage for each in self.module.directives_of(ComputeAt)}
        kept = tuple(
            each
            for each in self.module.directives
            if not isinstance(each, StoreAt) or each.stage in attached
        )
        run_passes(replace(self.module, directives=kept), LOOP_NESTS)
