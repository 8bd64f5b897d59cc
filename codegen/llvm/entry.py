"""Wraps an emitter's function in the entry point that `abi` describes."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from hcl.codegen.llvm.abi import ENTRY, Region, Slot
from hcl.codegen.llvm.builder import Builder
from hcl.codegen.llvm.emitter import Emitter
from hcl.ir.storage import cell_bytes

_WIDEST_VECTOR = 512


@contextmanager
def whole_program(emitter: Emitter) -> Iterator[None]:
    """What is emitted inside is the program's main function. Afterwards the program has a text."""
    unit, module, program = emitter.unit, emitter.module, emitter.program
    constants = (buffer for buffer in module.buffers.values() if buffer.data is not None)
    for buffer in (*module.params, *constants):
        emitter.pointers[buffer.id] = emitter.region(Region(buffer))
    yield
    entry = Builder(unit.declarations)
    slots = (entry.word("%state", len(Slot) + at) for at in range(len(program.regions)))
    loaded = [f"ptr {entry.assign(f'load ptr, ptr {slot}')}" for slot in slots]
    entry.line(f"call void @kernel({', '.join(['ptr %state', *loaded])})")
    pointers = (f"ptr {pointer_attributes(r)} %r{at}" for at, r in enumerate(program.regions))
    parameters = ", ".join(["ptr %state", *pointers])
    unit.definitions.append(emitter.b.define(f"internal void @kernel({parameters}) noinline #0"))
    unit.definitions.append(entry.define(f"void @{ENTRY}(ptr %state)"))
    attributes = f'attributes #0 = {{ nounwind "min-legal-vector-width"="{_WIDEST_VECTOR}" }}'
    program.text = "\n".join([*sorted(unit.declarations), *unit.definitions, attributes]) + "\n"


def pointer_attributes(region: Region) -> str:
    """If LLVM knows that all of a buffer is readable, it hoists loads out of branches and loops."""
    size = region.size or region.buffer.size * cell_bytes(region.buffer.dtype)
    return f"noalias dereferenceable({size})" if size else "noalias"
