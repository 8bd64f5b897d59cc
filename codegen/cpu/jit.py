"""Turns LLVM IR into machine code: loaded into this process, or as an object file."""

from __future__ import annotations

import ctypes
import itertools
import os
import threading
from dataclasses import dataclass
from functools import cache
from typing import Any

import llvmlite.binding as llvm

from hcl.codegen.cpu import cache as disk
from hcl.codegen.cpu import threads
from hcl.codegen.cpu.processor import Processor, chosen_processor, host
from hcl.ir.errors import APIError

_LOCK = threading.RLock()
_LIBRARY_NUMBERS = itertools.count()
# A child must not inherit LLVM halfway through another thread's work.
os.register_at_fork(
    before=_LOCK.acquire, after_in_parent=_LOCK.release, after_in_child=_LOCK.release
)


@dataclass(frozen=True)
class Library:
    addresses: dict[str, int]
    # The code is unloaded when this goes.
    tracker: Any


@cache
def _engine() -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    # Past 64 bits LLVM would call a compiler's run-time library, which Python may not have.
    llvm.set_option("", "-expand-div-rem-bits=64")
    llvm.set_option("", "-expand-fp-convert-bits=64")
    # ORC raises on a missing symbol, where MCJIT would crash.
    return llvm.create_lljit_compiler()


@cache
def _machine(processor: Processor, optimize: bool, in_process: bool = True) -> Any:
    _engine()
    return llvm.Target.from_triple(processor.triple).create_target_machine(
        cpu=processor.name,
        features=",".join(processor.features),
        opt=2 if optimize else 0,
        jit=in_process,
        **({} if in_process else {"reloc": "pic", "codemodel": "small"}),
    )


def _prepared(text: str, machine: Any, optimize: bool) -> Any:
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
        machine = _machine(chosen_processor(), True, in_process=False)
        return str(machine.emit_assembly(_prepared(text, machine, optimize=True)))


def runnable_processor() -> Processor:
    if not (processor := chosen_processor()).runs_here():
        raise APIError(
            f"HCL_CPU asks for {processor.description}, whose code this machine cannot run; "
            "unset it, or write an object file with `hcl build -t cpu -o DIR`"
        )
    return processor


def machine_code(text: str, processor: Processor, *, optimize: bool) -> bytes:
    """For `load`. Unoptimised code is made about as fast as it is read, so it is not cached."""

    def compiled() -> bytes:
        with _LOCK:
            machine = _machine(processor, optimize)
            return bytes(machine.emit_object(_prepared(text, machine, optimize)))

    if not optimize:
        return compiled()
    key = disk.key("code", repr(processor), text)
    if (code := disk.read(key)) is None:
        disk.write(key, code := compiled())
    return code


def load(code: bytes, *symbols: str) -> Library:
    with _LOCK:
        engine = _engine()
        loader = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
        for symbol in symbols:
            loader.export_symbol(symbol)
        tracker = loader.link(engine, f"hcl{next(_LIBRARY_NUMBERS)}")
        return Library({symbol: tracker[symbol] for symbol in symbols}, tracker)


def thread_pool() -> int:
    """The address of the function that runs a loop on this process's pool."""
    with _LOCK:
        return _start_pool()


@cache
def _start_pool() -> int:
    code = machine_code(threads.POOL, host(), optimize=False)
    library = load(code, threads.POOL_ENTRY, threads.POOL_RESET)
    # Idle threads are in this code until the process ends, so nothing may ever unload it.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object((library, _engine())))
    reset = ctypes.CFUNCTYPE(None)(library.addresses[threads.POOL_RESET])
    reset()
    os.register_at_fork(after_in_child=reset)
    return library.addresses[threads.POOL_ENTRY]


def compile_object(text: str, public: str, name: str, *, optimize: bool) -> bytes:
    """An object file that exports only the function `public`, and calls it `name`."""
    with _LOCK:
        machine = _machine(chosen_processor(), True, in_process=False)
        module = _prepared(text, machine, optimize)
        for function in module.functions:
            if not function.is_declaration and function.name != public:
                function.linkage, function.name = "internal", f"{name}.{function.name}"
        module.get_function(public).name = name
        return bytes(machine.emit_object(module))
