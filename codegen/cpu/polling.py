"""Where long runs look up from their work, so that Ctrl-C can stop them.

A poll reads one word, `Slot.ATTENTION`, which `signals` sets a few times a second. Short loops have
none, and a long loop with a small body runs in strips, so that its body stays as it was.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from hcl.codegen.cpu.abi import INTERRUPTED, Slot
from hcl.ir.stmt import Block, For, Transfer, While
from hcl.ir.walk import blocks, walk
from hcl.passes.analysis.ranges import Ranges
from hcl.passes.analysis.work import estimate_work

# In operations: some milliseconds' worth, and enough to hide the cost of a poll.
_LONG, _WORTH_A_POLL = 1 << 24, 1 << 9
_STRIP = _LONG >> 4

# The word names the thread on which Python handles signals. Returns whether the run must stop.
ATTEND = f"""
declare i64 @pthread_self()

define internal i1 @hcl_attend(ptr %state) cold noinline nounwind willreturn
    memory(argmem: readwrite, inaccessiblemem: readwrite) {{
entry:
  %attention = getelementptr i64, ptr %state, i64 {Slot.ATTENTION}
  %fault = getelementptr i64, ptr %state, i64 {Slot.FAULT_SITE}
  %wanted = load volatile i64, ptr %attention
  %site = load atomic i64, ptr %fault monotonic, align 8
  %self = call i64 @pthread_self()
  %is_wanted = icmp eq i64 %wanted, %self
  %healthy = icmp eq i64 %site, 0
  %asks = and i1 %is_wanted, %healthy
  br i1 %asks, label %ask, label %done
ask:
  store volatile i64 0, ptr %attention
  %field = getelementptr i64, ptr %state, i64 {Slot.OUTPUT}
  %output = load ptr, ptr %field
  %answer = call i32 %output(ptr null)
  %has_raised = icmp ne i32 %answer, 0
  br i1 %has_raised, label %stop, label %done
stop:
  store atomic i64 {INTERRUPTED}, ptr %fault monotonic, align 8
  store volatile i64 %wanted, ptr %attention
  ret i1 1
done:
  %stops = xor i1 %healthy, 1
  ret i1 %stops
}}
"""


@dataclass
class Polls:
    """By the ids of loops."""

    each_iteration: set[int] = field(default_factory=set)
    # The iterations between two polls.
    strips: dict[int, int] = field(default_factory=dict)
    # Short loops, of which a long program may have a great many in a row.
    after: set[int] = field(default_factory=set)


def plan_polls(body: Block, ranges: Ranges) -> Polls:
    polls = Polls()

    def visit(block: Block) -> None:
        for stmt in block:
            if (work := estimate_work((stmt,), ranges)) < _STRIP >> 4:
                continue
            if isinstance(stmt, For) and work < _LONG:
                polls.after.add(stmt.id)
                continue
            if isinstance(stmt, For) and (each := _cost(stmt.body, ranges)) < _WORTH_A_POLL:
                polls.strips[stmt.id] = _STRIP >> int(each).bit_length()
            elif isinstance(stmt, (For, While)):
                polls.each_iteration.add(stmt.id)
            for inner in blocks(stmt):
                visit(inner)

    if estimate_work(body, ranges) >= _LONG:
        visit(body)
    return polls


def _cost(body: Block, ranges: Ranges) -> float:
    """A transfer is one statement, however much it moves."""
    has_transfer = any(isinstance(stmt, Transfer) for stmt in walk(body))
    return _LONG if has_transfer else estimate_work(body, ranges)
