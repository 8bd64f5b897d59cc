"""Emits the LLVM IR of a lowered module: its entry point, and the loops that get functions."""

from __future__ import annotations

from dataclasses import replace

from hcl.codegen.cpu import forking
from hcl.codegen.cpu.streaming import streamed_stores
from hcl.codegen.cpu.vectors import VectorEmitter
from hcl.codegen.llvm.abi import ENTRY, Program, Region, Slot
from hcl.codegen.llvm.builder import Builder, Val
from hcl.codegen.llvm.expressions import EXIT
from hcl.codegen.llvm.unit import Unit
from hcl.ir import stmt as s
from hcl.ir.module import Module
from hcl.ir.storage import cell_bytes
from hcl.ir.types import INDEX
from hcl.ir.walk import buffers_used, escaping_breaks, free_variables, walk
from hcl.passes.analysis.lifetimes import steps
from hcl.passes.analysis.ranges import Ranges
from hcl.passes.analysis.work import LEAST_PARALLEL_WORK, estimate_work

_WIDEST_VECTOR = 512
# LLVM's time grows faster than a function does, so past this many each nest gets its own.
_MOST_NESTS_IN_A_FUNCTION = 8


def emit_program(module: Module, *, is_interruptible: bool = True) -> Program:
    nests = [step for step in steps(module.body) if isinstance(step, s.For)]
    apart = nests if len(nests) > _MOST_NESTS_IN_A_FUNCTION else []
    emitter = Emitter(Unit(module, Ranges(module.body), streamed=streamed_stores(module)))
    emitter.unit.is_interruptible = is_interruptible
    emitter.apart = {nest.id for nest in apart if _stands_alone(nest)}
    return emitter.emit_module()


def _stands_alone(loop: s.For) -> bool:
    uses_fifos = any(isinstance(stmt, (s.Push, s.Pop)) for stmt in walk(loop.body))
    return not uses_fifos and not escaping_breaks((loop,))


class Emitter(VectorEmitter):
    def __init__(self, unit: Unit, *, is_worker: bool = False) -> None:
        super().__init__(unit, is_worker=is_worker)
        # The loops that get functions of their own, and the name of each such function's text.
        self.apart: set[int] = set()
        self._functions: dict[str, str] = {}

    def emit_module(self) -> Program:
        constants = (buffer for buffer in self.module.buffers.values() if buffer.data is not None)
        for buffer in (*self.module.params, *constants):
            self.pointers[buffer.id] = self._region(Region(buffer))
        self.emit_body()
        regions = [f"%r{at}" for at in range(len(self.program.regions))]
        unit, entry = self.unit, Builder(self.unit.declarations)
        slots = (entry.word("%state", len(Slot) + at) for at in range(len(regions)))
        loaded = [f"ptr {entry.assign(f'load ptr, ptr {slot}')}" for slot in slots]
        entry.line(f"call void @kernel({', '.join(['ptr %state', *loaded])})")
        sizes = (_size_of(region) for region in self.program.regions)
        pointers = (f"ptr {_promises(size)} {r}" for size, r in zip(sizes, regions, strict=True))
        parameters = ", ".join(["ptr %state", *pointers])
        unit.definitions.append(self.b.define(f"internal void @kernel({parameters}) noinline #0"))
        unit.definitions.append(entry.define(f"void @{ENTRY}(ptr %state)"))
        attributes = f'attributes #0 = {{ nounwind "min-legal-vector-width"="{_WIDEST_VECTOR}" }}'
        parts = [*sorted(unit.declarations), *unit.definitions, attributes]
        self.program.text = "\n".join(parts) + "\n"
        return self.program

    def emit_body(self) -> None:
        self.block(self.module.body)
        self.finish()

    def for_loop(self, loop: s.For) -> None:
        if loop.id in self.apart:
            self._call_apart(loop)
            return
        start, stop = self.emit(loop.start), self.emit(loop.stop)
        may_fork = loop.hint("parallel") and not self._is_worker and not self.lanes
        if may_fork and estimate_work((loop,), self.unit.ranges) >= LEAST_PARALLEL_WORK:
            self._parallel(loop, start, stop)
        else:
            self.iterations(loop, start, stop)

    def _hand_over(self, inner: Emitter, block: s.Block, bound: int) -> list[forking.Given]:
        """What a function for a block needs of this one, under names that hold no id."""
        given = [forking.Given("%state", "ptr", "%state")]
        for buffer in sorted(buffers_used(block) & self.pointers.keys()):
            name = inner.pointers[buffer] = f"%given{len(given)}"
            promises = _promises(_size_of(Region(self.module.buffers[buffer])))
            given.append(forking.Given(name, "ptr", self.pointers[buffer], promises))
        for var in sorted(free_variables(block).keys() - {bound}):
            value = inner.values[var] = replace(self.values[var], ref=f"%given{len(given)}")
            given.append(forking.Given(value.ref, value.type, self.values[var].ref))
        return given

    def _scratch_since(self, first: int) -> list[forking.Given]:
        return [
            forking.Given(f"%r{at}", "ptr", f"%r{at}", "noalias", region.size)
            for at, region in enumerate(self.program.regions[first:], first)
        ]

    def _return_on_fault(self) -> None:
        b = self.b
        site = b.value(f"load i64, ptr {b.word('%state', Slot.FAULT_SITE)}", INDEX)
        with b.when(b.compare("ne", site, 0)):
            b.jump(EXIT)

    def _call_apart(self, loop: s.For) -> None:
        """Nests that come out the same share a function."""
        inner, exits, regions = Emitter(self.unit), self.program.exits, len(self.program.regions)
        given = self._hand_over(inner, (loop,), loop.id)
        inner.statement(loop)
        inner.finish()
        given += self._scratch_since(regions)
        parameters = ", ".join(each.parameter for each in given)
        text = inner.b.define(f"internal void @nest({parameters}) noinline #0")
        if text not in self._functions:
            name = self._functions[text] = f"@nest{len(self._functions)}"
            self.unit.definitions.append(text.replace("@nest", name, 1))
        arguments = ", ".join(f"{each.kind} {each.value}" for each in given)
        self.b.line(f"call void {self._functions[text]}({arguments})")
        if self.program.exits > exits:
            self._return_on_fault()

    def _parallel(self, loop: s.For, start: Val, stop: Val) -> None:
        """Move a loop into a function of a range of its iterations, and call that on threads."""
        unit, regions = self.unit, len(self.program.regions)
        self.program.uses_threads = True
        worker = Emitter(unit, is_worker=True)
        given = self._hand_over(worker, loop.body, loop.id)
        worker.iterations(loop, Val("%from", INDEX), Val("%to", INDEX))
        worker.finish()
        given += self._scratch_since(regions)
        unit.definitions += forking.fork(
            self.b, worker.b, len(unit.definitions), given, start, stop
        )
        self._return_on_fault()


def _size_of(region: Region) -> int:
    return region.size or region.buffer.size * cell_bytes(region.buffer.dtype)


def _promises(size: int) -> str:
    """Knowing that it may read a buffer anywhere, LLVM hoists loads out of branches and loops."""
    return f"noalias dereferenceable({size})" if size else "noalias"
