"""Turns LLVM IR into a function that this process can call, or into an object file."""

from __future__ import annotations

import ctypes
import itertools
import threading
from dataclasses import dataclass
from functools import cache
from typing import Any

import llvmlite.binding as llvm

from hcl.codegen.cpu.abi import ENTRY

_LOCK = threading.Lock()
_LIBRARY_NUMBERS = itertools.count()
# A call through this type releases the GIL.
_SIGNATURE = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


@dataclass(frozen=True)
class NativeFunction:
    call: Any
    # The code is unloaded when this goes.
    library: Any


@cache
def _engine() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    # Past 64 bits LLVM would call a compiler's run-time library, which Python may not have.
    llvm.set_option("", "-expand-div-rem-bits=64")
    llvm.set_option("", "-expand-fp-convert-bits=64")
    # ORC raises on a missing symbol, where MCJIT would crash.
    return llvm.create_lljit_compiler()


@cache
def _machine(optimize: bool, in_process: bool = True) -> Any:
    _engine()
    return llvm.Target.from_default_triple().create_target_machine(
        cpu=llvm.get_host_cpu_name(),
        features=llvm.get_host_cpu_features().flatten(),
        opt=2 if optimize else 0,
        jit=in_process,
        **({} if in_process else {"reloc": "pic", "codemodel": "small"}),
    )


def _prepared(text: str, optimize: bool) -> Any:
    machine = _machine(optimize)
    # A context of its own takes its types and constants with it when it goes.
    module = llvm.parse_assembly(text, llvm.create_context())
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    if optimize:
        options = llvm.create_pipeline_tuning_options(speed_level=2)
        options.loop_vectorization = options.slp_vectorization = True
        builder = llvm.create_pass_builder(machine, options)
        builder.getModulePassManager().run(module, builder)
    return module


def assembly(text: str) -> str:
    """The machine code of a module, as text."""
    with _LOCK:
        return str(_machine(True).emit_assembly(_prepared(text, optimize=True)))


def compile_native(text: str, *, optimize: bool) -> NativeFunction:
    with _LOCK:
        code = _machine(optimize).emit_object(_prepared(text, optimize))
        loader = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
        library = loader.export_symbol(ENTRY).link(_engine(), f"hcl{next(_LIBRARY_NUMBERS)}")
        return NativeFunction(_SIGNATURE(library[ENTRY]), library)


def host_cpu() -> str:
    return str(llvm.get_host_cpu_name())


def compile_object(text: str, public: str, name: str) -> bytes:
    """An object file that exports only the function `public`, and calls it `name`."""
    with _LOCK:
        module = _prepared(text, optimize=True)
        for function in module.functions:
            if not function.is_declaration and function.name != public:
                function.linkage, function.name = "internal", f"{name}.{function.name}"
        module.get_function(public).name = name
        return bytes(_machine(True, in_process=False).emit_object(module))
