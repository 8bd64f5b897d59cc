"""Turns LLVM IR into machine code: loaded into this process, or as an object file."""

from __future__ import annotations

import ctypes
import itertools
import json
import os
import re
import subprocess
import sys
import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, lru_cache
from queue import SimpleQueue
from typing import Any, TypeVar

import llvmlite.binding as llvm

from hcl.codegen.llvm import cache as disk
from hcl.codegen.llvm import compiler, threads
from hcl.codegen.llvm.processor import Processor, chosen_processor, host
from hcl.support.errors import APIError, HCLError, LimitError, OutOfMemoryError
from hcl.support.limits import MAX_NATIVE_BITS
from hcl.support.options import compiler_options

_VERY_WIDE = re.compile(r" i([5-9][0-9]{3}|[0-9]{5,}) ")
# An engine keeps a little of each library that it has loaded, until it goes itself.
_LIBRARIES_IN_AN_ENGINE = 64
T = TypeVar("T")
_LOCK = threading.RLock()
_LIBRARY_NUMBERS = itertools.count()
# The tracker and engine of each library that is gone, until the next one is loaded.
_UNUSED: list[tuple[Any, Any]] = []
# A child must not inherit LLVM halfway through another thread's work.
os.register_at_fork(
    before=_LOCK.acquire, after_in_parent=_LOCK.release, after_in_child=_LOCK.release
)


@dataclass(frozen=True, eq=False)
class Library:
    """The code may be unloaded once this is gone."""

    addresses: dict[str, int]


@lru_cache(maxsize=1)
def _engine(generation: int) -> Any:
    compiler.initialize()
    # ORC raises on a missing symbol, where MCJIT would crash.
    return llvm.create_lljit_compiler()


def _in_llvm(work: Callable[[], T]) -> T:
    """Runs `work` off the main thread, where Ctrl-C could interrupt llvmlite and leave it locked.

    An interrupted caller goes on at once, and the work is finished without it.
    """
    outcomes: SimpleQueue[tuple[T] | BaseException] = SimpleQueue()

    def serve() -> None:
        try:
            with _LOCK:
                outcomes.put((work(),))
        except BaseException as error:
            outcomes.put(error)

    if threading.current_thread() is not threading.main_thread():
        serve()
    else:
        try:
            threading.Thread(target=serve, name="hcl-llvm").start()
        except RuntimeError:
            serve()
    if isinstance(outcome := outcomes.get(), BaseException):
        raise outcome
    return outcome[0]


def _options(processor: Processor, optimize: bool, *names: str) -> compiler.Options:
    features = ",".join(processor.features)
    return compiler.Options(processor.triple, processor.name, features, optimize, *names)


def _compiled(text: str, options: compiler.Options) -> bytes:
    widest = max(map(int, _VERY_WIDE.findall(text)), default=0)
    if widest > MAX_NATIVE_BITS:
        raise LimitError(
            f"an intermediate value has {widest:,} bits, and compiled code stops at "
            f"{MAX_NATIVE_BITS:,}; narrow part of the expression with hcl.cast"
        )
    limits = compiler_options()
    longest = limits.long_optimized_text if options.optimize else limits.long_unoptimized_text
    if (widest or len(text) > longest) and (code := _compiled_in_child(text, options)):
        return code
    return _in_llvm(lambda: compiler.compiled(text, options))


def _compiled_in_child(text: str, options: compiler.Options) -> bytes | None:
    """Uses a child process, since LLVM cannot be interrupted and aborts if memory runs out.

    Returns None if no such process starts, as where Python is embedded in another program.
    """
    if not os.path.basename(sys.executable or "").lower().startswith("python"):
        return None
    packages = os.path.dirname(os.path.dirname(os.path.dirname(llvm.__file__)))
    try:
        # `run` ends the process if an exception, such as Ctrl-C's, arrives meanwhile.
        done = subprocess.run(
            [sys.executable, "-P", compiler.__file__, json.dumps(options)],
            input=text.encode(),
            capture_output=True,
            env=os.environ | {"PYTHONPATH": packages},
            check=False,
        )
    except OSError:
        return None
    if done.returncode >= 0:
        return None if done.returncode else done.stdout
    cause = done.stderr.decode(errors="replace").strip()[-300:]
    if "memory" in cause or "bad_alloc" in cause:
        raise OutOfMemoryError("there is not enough memory to compile this program")
    raise HCLError(f"LLVM was stopped by signal {-done.returncode} while compiling. {cause}")


def assembly(text: str) -> str:
    """The machine code of a module, as text."""
    options = _options(chosen_processor(), True)
    return _in_llvm(lambda: compiler.compiled(text, options, as_assembly=True)).decode()


def runnable_processor() -> Processor:
    if not (processor := chosen_processor()).runs_here():
        raise APIError(
            f"HCL_CPU asks for {processor.description}, whose code this machine cannot run; "
            "unset it, or write an object file with `hcl build -t cpu -o DIR`"
        )
    return processor


def machine_code(text: str, processor: Processor, *, optimize: bool) -> bytes:
    """For `load`. Unoptimised code is made about as fast as it is read, so it is not cached."""
    options = _options(processor, optimize)
    if not optimize:
        return _compiled(text, options)
    key = disk.key("code", repr(processor), text)
    if (code := disk.read(key)) is None:
        disk.write(key, code := _compiled(text, options))
    return code


def load(code: bytes, *symbols: str) -> Library:
    return _in_llvm(lambda: _linked(code, symbols))


def _linked(code: bytes, symbols: tuple[str, ...]) -> Library:
    while _UNUSED:
        tracker, engine = _UNUSED.pop()
        tracker.close()
    engine = _engine((number := next(_LIBRARY_NUMBERS)) // _LIBRARIES_IN_AN_ENGINE)
    loader = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
    for symbol in symbols:
        loader.export_symbol(symbol)
    tracker = loader.link(engine, f"hcl{number}")
    library = Library({symbol: tracker[symbol] for symbol in symbols})
    # The finalizer holds the engine, so it outlives its library.
    weakref.finalize(library, _UNUSED.append, (tracker, engine)).atexit = False
    return library


def thread_pool() -> int:
    """The address of the function that runs a loop on this process's pool."""
    return _in_llvm(_start_pool)


@cache
def _start_pool() -> int:
    code = machine_code(threads.pool_text(), host(), optimize=False)
    library = load(code, threads.POOL_ENTRY, threads.POOL_RESET)
    # Idle threads are in this code until the process ends, so nothing may ever unload it.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(library))
    reset = ctypes.CFUNCTYPE(None)(library.addresses[threads.POOL_RESET])
    reset()
    os.register_at_fork(after_in_child=reset)
    return library.addresses[threads.POOL_ENTRY]


def compile_object(text: str, public: str, name: str, *, optimize: bool) -> bytes:
    """An object file that exports only the function `public`, and calls it `name`."""
    return _compiled(text, _options(chosen_processor(), optimize, public, name))
