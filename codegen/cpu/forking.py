"""How a kernel hands a parallel loop over to the run-time support in `threads`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from hcl.codegen.llvm.abi import Slot
from hcl.codegen.llvm.builder import Builder, Val


@dataclass(frozen=True)
class Given:
    """An argument of a function made from a loop: its name inside, its type and its value."""

    name: str
    kind: str
    value: str
    promises: str = ""
    # For scratch memory, the bytes that each thread has.
    size: int | None = None

    @property
    def parameter(self) -> str:
        return " ".join(filter(None, (self.kind, self.promises, self.name)))


def fork(
    caller: Builder, worker: Builder, number: int, given: Sequence[Given], start: Val, stop: Val
) -> list[str]:
    """Has `caller` run `worker`, a function of `%from` and `%to`, on threads. Gives definitions."""
    layout = f"{{ {', '.join(each.kind for each in given)} }}"
    environment, task = caller.stack_for(layout), Builder(caller.declarations)
    arguments = []
    for at, each in enumerate(given):
        caller.line(f"store {each.kind} {each.value}, ptr {caller.member(layout, environment, at)}")
        loaded = task.assign(f"load {each.kind}, ptr {task.member(layout, '%environment', at)}")
        if each.size is not None:
            loaded = task.assign(f"getelementptr [{each.size} x i8], ptr {loaded}, i64 %worker")
        arguments.append(f"{each.kind} {loaded}")
    span, parameters = "i64 %from, i64 %to", ", ".join(each.parameter for each in given)
    task.line(f"call void @range{number}({', '.join(arguments)}, {span})")
    share_out = caller.assign(f"load ptr, ptr {caller.word('%state', Slot.PARALLEL)}")
    job = f"ptr @task{number}, ptr {environment}, {start}, {stop}"
    caller.line(f"call void {share_out}({job}, ptr %state)")
    return [
        worker.define(f"internal void @range{number}({parameters}, {span}) noinline #0"),
        task.define(f"internal void @task{number}(ptr %environment, {span}, i64 %worker)"),
    ]
