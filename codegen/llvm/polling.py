"""Emits the polls that `passes.analysis.polls` plans.

A poll reads one word, `Slot.POLL_REQUEST`, which `signals` sets a few times a second.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import cache

from hcl.codegen.llvm.abi import EXIT, INTERRUPTED, Program, Slot
from hcl.codegen.llvm.builder import Builder, Val, constant
from hcl.codegen.llvm.words import Variable, Word, state
from hcl.ir.types import BOOL, INDEX, INT32
from hcl.passes.analysis.polls import Polls


def handle_poll(b: Builder) -> Val:
    """Emits a call that lets Python handle its signals. Gives whether the run must stop."""
    b.declarations.update(_poll_handler())
    return b.value("call i1 @hcl_handle_poll(ptr %state)", BOOL)


@cache
def _poll_handler() -> list[str]:
    """The request names the thread on which Python handles signals."""
    b = Builder(set())
    request, fault = state(b, Slot.POLL_REQUEST), state(b, Slot.FAULT_SITE)
    wanted = Word(b.assign(f"load volatile i64, {request}"), INDEX, b=b)
    b.return_if(fault.get_atomic("monotonic").differs_from(0), "i1 1")
    b.return_if(wanted.differs_from(Val(b.call_c("i64", "pthread_self"), INDEX)), "i1 0")
    b.line(f"store volatile i64 0, {request}")
    answer = b.value(f"call i32 {state(b, Slot.OUTPUT).target().pointer}(ptr null)", INT32)
    b.return_if(b.compare("eq", answer, 0), "i1 0")
    b.line(f"store atomic i64 {INTERRUPTED}, {fault} monotonic, align 8")
    b.line(f"store volatile {wanted}, {request}")
    heading = "internal i1 @hcl_handle_poll(ptr %state) cold noinline nounwind willreturn"
    effects = "memory(argmem: readwrite, inaccessiblemem: readwrite)"
    return [*b.declarations, b.define(f"{heading} {effects}", "ret i1 1")]


@dataclass(frozen=True)
class Polling:
    """Loops are given by their ids."""

    b: Builder
    program: Program
    plan: Polls

    def poll(self) -> None:
        b = self.b
        self.program.polls += 1
        wanted = b.value(f"load volatile i64, {state(b, Slot.POLL_REQUEST)}", INDEX)
        with b.when(b.compare("ne", wanted, 0)), b.when(handle_poll(b)):
            b.jump(EXIT)

    def after(self, loop: int) -> None:
        if loop in self.plan.after:
            self.poll()

    def end_iteration(self, loop: int) -> None:
        if loop in self.plan.each_iteration:
            self.poll()

    @contextmanager
    def counting(
        self, loop: int, start: Val, stop: Val, step: int = 1, metadata: str = ""
    ) -> Iterator[Val]:
        """`Builder.counting`, with the polls that are planned for `loop`."""
        b = self.b
        if loop not in self.plan.strips:
            with b.counting(start, stop, step, metadata) as counter:
                yield counter
                self.end_iteration(loop)
            return
        reached = Variable.local(b, start)
        with b.when(b.compare("lt", start, stop)):
            b.fall_into(head := b.fresh("b"))
            first = reached.get()
            length = b.intrinsic("umin", b.op("sub", stop, first), self.plan.strips[loop] * step)
            with b.counting(first, end := first + length, step, metadata) as counter:
                yield counter
            with b.when(end.differs_from(stop)):
                reached.set(end)
                self.poll()
                b.jump(head)

    @contextmanager
    def forever(self, loop: int) -> Iterator[None]:
        """Repeats what is emitted inside, until that jumps out."""
        b, strip = self.b, self.plan.strips.get(loop)
        b.fall_into(head := b.fresh("b"))
        # LLVM can unroll or vectorize a counted strip, but not a loop with a poll in it.
        with b.counting(constant(0, INDEX), constant(strip, INDEX)) if strip else nullcontext():
            yield
        if strip or loop in self.plan.each_iteration:
            self.poll()
        b.jump(head)
