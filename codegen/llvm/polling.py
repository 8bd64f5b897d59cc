"""Emits the polls that `passes.analysis.polls` plans.

A poll reads one word, `Slot.POLL_REQUEST`, which `signals` sets a few times a second.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass

from hcl.codegen.llvm.abi import EXIT, INTERRUPTED, Program, Slot
from hcl.codegen.llvm.builder import Builder, Val, constant
from hcl.ir.types import BOOL, INDEX
from hcl.passes.analysis.polls import Polls

# The word names the thread on which Python handles signals. Returns whether the run must stop.
HANDLE_POLL = f"""
declare i64 @pthread_self()

define internal i1 @hcl_handle_poll(ptr %state) cold noinline nounwind willreturn
    memory(argmem: readwrite, inaccessiblemem: readwrite) {{
entry:
  %request = getelementptr i64, ptr %state, i64 {Slot.POLL_REQUEST}
  %fault = getelementptr i64, ptr %state, i64 {Slot.FAULT_SITE}
  %wanted = load volatile i64, ptr %request
  %site = load atomic i64, ptr %fault monotonic, align 8
  %self = call i64 @pthread_self()
  %is_wanted = icmp eq i64 %wanted, %self
  %no_fault = icmp eq i64 %site, 0
  %asks = and i1 %is_wanted, %no_fault
  br i1 %asks, label %ask, label %done
ask:
  store volatile i64 0, ptr %request
  %field = getelementptr i64, ptr %state, i64 {Slot.OUTPUT}
  %output = load ptr, ptr %field
  %answer = call i32 %output(ptr null)
  %has_raised = icmp ne i32 %answer, 0
  br i1 %has_raised, label %stop, label %done
stop:
  store atomic i64 {INTERRUPTED}, ptr %fault monotonic, align 8
  store volatile i64 %wanted, ptr %request
  ret i1 1
done:
  %stops = xor i1 %no_fault, 1
  ret i1 %stops
}}
"""


@dataclass(frozen=True)
class Polling:
    """Loops are given by their ids."""

    b: Builder
    program: Program
    plan: Polls

    def poll(self) -> None:
        b = self.b
        self.program.polls += 1
        b.declarations.add(HANDLE_POLL)
        wanted = b.value(f"load volatile i64, ptr {b.word('%state', Slot.POLL_REQUEST)}", INDEX)
        with b.when(b.compare("ne", wanted, 0)):
            with b.when(b.value("call i1 @hcl_handle_poll(ptr %state)", BOOL)):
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
        b.line(f"store {start}, ptr {(reached := b.stack(8))}")
        with b.when(b.compare("lt", start, stop)):
            b.fall_into(head := b.fresh("b"))
            first = b.value(f"load i64, ptr {reached}", INDEX)
            length = b.intrinsic("umin", b.op("sub", stop, first), self.plan.strips[loop] * step)
            with b.counting(first, end := b.op("add", first, length), step, metadata) as counter:
                yield counter
            with b.when(b.compare("ne", end, stop)):
                b.line(f"store {end}, ptr {reached}")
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
