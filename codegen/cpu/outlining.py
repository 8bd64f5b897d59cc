"""The parts that move a loop into a function: to run it on threads, or to keep functions short."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from hcl.codegen.cpu.lanes import Lanes
from hcl.codegen.llvm.abi import Region, Slot
from hcl.codegen.llvm.builder import Builder, Val
from hcl.codegen.llvm.emitter import Emitter
from hcl.codegen.llvm.entry import pointer_attributes
from hcl.codegen.llvm.parts import Part
from hcl.ir.stmt import Block, For, Stmt
from hcl.ir.types import INDEX
from hcl.ir.walk import buffers_used, free_variables
from hcl.passes.cpu.code_plan import CodePlan


@dataclass
class OutlinedNests(Part):
    """Nests that come out as the same text share one function."""

    caller: Emitter
    plan: CodePlan
    new_function: Callable[[], Emitter]

    def statement(self, stmt: Stmt) -> bool:
        if not isinstance(stmt, For) or stmt.id not in self.plan.outlined_nests:
            return False
        caller, callee = self.caller, self.new_function()
        exits, regions = caller.program.exits, len(caller.program.regions)
        given = _captured(caller, callee, (stmt,), stmt.id)
        callee.statement(stmt)
        callee.finish()
        given += _scratch_since(caller, regions)
        parameters = ", ".join(each.parameter for each in given)
        text = callee.b.define(f"internal void @nest({parameters}) noinline #0")
        arguments = ", ".join(f"{each.kind} {each.value}" for each in given)
        with caller.break_target(stmt):
            caller.b.line(f"call void {caller.unit.define_once(text, '@nest')}({arguments})")
            if caller.program.exits > exits:
                caller.return_on_fault()
        return True


@dataclass
class Threads(Part):
    """A parallel loop becomes a function of a range of iterations, which `llvm.threads` calls."""

    caller: Emitter
    plan: CodePlan
    lanes: Lanes
    new_worker: Callable[[], Emitter]

    def loop(self, loop: For, start: Val, stop: Val) -> bool:
        if self.lanes.count or not self.plan.uses_threads(loop):
            return False
        caller, worker, definitions = self.caller, self.new_worker(), self.caller.unit.definitions
        caller.program.uses_threads, regions = True, len(caller.program.regions)
        given = _captured(caller, worker, loop.body, loop.id)
        worker.loop(loop, Val("%from", INDEX), Val("%to", INDEX))
        worker.finish()
        given += _scratch_since(caller, regions)
        definitions += _fork(caller.b, worker.b, len(definitions), given, start, stop)
        caller.return_on_fault()
        return True


@dataclass(frozen=True)
class _Argument:
    """It has a name in the callee, an LLVM type, and a value in the caller."""

    name: str
    kind: str
    value: str
    attributes: str = ""
    # For scratch memory, the bytes that each thread has.
    size: int | None = None

    @property
    def parameter(self) -> str:
        return " ".join(filter(None, (self.kind, self.attributes, self.name)))


def _captured(caller: Emitter, callee: Emitter, block: Block, loop: int) -> list[_Argument]:
    """Passes the callee what `block` uses. The names hold no ids, so equal nests get equal text."""
    given = [_Argument("%state", "ptr", "%state")]
    for buffer in sorted(buffers_used(block) & caller.pointers.keys()):
        name = callee.pointers[buffer] = f"%given{len(given)}"
        attributes = pointer_attributes(Region(caller.module.buffers[buffer]))
        given.append(_Argument(name, "ptr", caller.pointers[buffer], attributes))
    for var in sorted(free_variables(block).keys() - {loop}):
        value = callee.values[var] = replace(caller.values[var], ref=f"%given{len(given)}")
        given.append(_Argument(value.ref, value.type, caller.values[var].ref))
    return given


def _scratch_since(caller: Emitter, first: int) -> list[_Argument]:
    return [
        _Argument(f"%r{at}", "ptr", f"%r{at}", "noalias", region.size)
        for at, region in enumerate(caller.program.regions[first:], first)
    ]


def _fork(
    caller: Builder, worker: Builder, number: int, given: Sequence[_Argument], start: Val, stop: Val
) -> list[str]:
    """Makes `caller` run `worker` on threads. Returns the definitions of the new functions."""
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
    run_in_parallel = caller.assign(f"load ptr, ptr {caller.word('%state', Slot.PARALLEL)}")
    job = f"ptr @task{number}, ptr {environment}, {start}, {stop}"
    caller.line(f"call void {run_in_parallel}({job}, ptr %state)")
    return [
        worker.define(f"internal void @range{number}({parameters}, {span}) noinline #0"),
        task.define(f"internal void @task{number}(ptr %environment, {span}, i64 %worker)"),
    ]
