"""A compiled module: gives it its memory, runs it, and turns what stopped it into an error."""

from __future__ import annotations

import ctypes
import os
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np

from hcl.codegen.cpu.abi import CACHE_LINE, MAX_THREADS, Program, Region, Slot
from hcl.codegen.cpu.jit import compile_native
from hcl.ir import faults, storage
from hcl.ir.errors import APIError, HCLError
from hcl.ir.expr import Checked
from hcl.ir.module import Module
from hcl.ir.printf import format_values
from hcl.ir.stmt import Assert, Pop, Print, Push
from hcl.ir.storage import Cells
from hcl.passes.analysis.ranges import Ranges
from hcl.passes.analysis.work import code_size, estimate_work

# Optimising an operation takes LLVM far longer than running it this many times unoptimised.
_LEAST_OPTIMIZED_REPETITIONS = 500
_OUTPUT = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_int64, ctypes.c_void_p)


def thread_count() -> int:
    """HCL_NUM_THREADS, or else the number of cores that this process may use."""
    if setting := os.environ.get("HCL_NUM_THREADS", "").strip():
        if not setting.isdecimal() or int(setting) < 1:
            raise APIError(f"HCL_NUM_THREADS must be a positive integer, not {setting!r}")
        return min(int(setting), MAX_THREADS)
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(usable or 1, MAX_THREADS)


class Kernel:
    def __init__(self, module: Module, program: Program) -> None:
        self.program = program
        repetitions = estimate_work(module.body, Ranges(module.body)) / (1 + code_size(module.body))
        optimize = repetitions >= _LEAST_OPTIMIZED_REPETITIONS
        self._native = compile_native(program.text, optimize=optimize)
        self._own_regions = program.regions[len(module.params) :]
        self._state_type = ctypes.c_int64 * (len(Slot) + len(program.regions))
        self._prints = any(isinstance(site, (Print, Assert)) for site in program.sites)
        # Workspaces that no call is using. Calls on several threads each take their own.
        self._idle: list[_Workspace] = []

    def run(
        self,
        arguments: Sequence[Cells],
        counters: Cells | None = None,
        write: Callable[[int, str], None] | None = None,
    ) -> None:
        """`write` takes the site and text of each Print, in place of standard output."""
        threads = thread_count() if self.program.uses_threads else 1
        workspace = self._workspace(threads)
        state = self._state_type()
        state[Slot.THREADS] = threads
        state[len(Slot) :] = [*(cells.ctypes.data for cells in arguments), *workspace.addresses]
        if counters is not None:
            state[Slot.COUNTERS] = counters.ctypes.data
        console = _Console(self.program, write)
        if self._prints:
            callback = _OUTPUT(console.receive)
            state[Slot.OUTPUT] = ctypes.cast(callback, ctypes.c_void_p).value or 0
        self._native.call(state)
        self._idle.append(workspace)
        if console.error is not None:
            raise console.error
        if state[Slot.FAULT_SITE]:
            site = self.program.sites[state[Slot.FAULT_SITE] - 1]
            if isinstance(site, Checked):
                raise faults.out_of_range(
                    state[Slot.FAULT_VALUE], site.extent, site.label, site.loc
                )
            if isinstance(site, (Push, Pop)):
                raise faults.fifo_misused(site)
            if not isinstance(site, Assert):
                raise faults.division_by_zero(site.loc)
            faults.fail_assertion(site, console.message)

    def _workspace(self, threads: int) -> _Workspace:
        with suppress(IndexError):
            if (workspace := self._idle.pop()).threads >= threads:
                return workspace
        return _Workspace(self._own_regions, threads)


class _Workspace:
    """The constants and scratch memory of one call."""

    def __init__(self, regions: Sequence[Region], threads: int) -> None:
        self.threads = threads
        self._arrays = []
        self.addresses = []
        for region in regions:
            data = region.buffer.data if region.size is None else None
            size = len(data or b"") + (region.size or 0) * (threads if region.per_thread else 1)
            try:
                array = np.zeros(size + CACHE_LINE, np.uint8)
            except (MemoryError, ValueError):
                buffer = region.buffer
                raise HCLError(
                    f"cannot allocate {size:,} bytes for {buffer.name}", buffer.loc
                ) from None
            start = -array.ctypes.data % CACHE_LINE
            if data:
                array[start : start + size] = np.frombuffer(data, np.uint8)
            self._arrays.append(array)
            self.addresses.append(array.ctypes.data + start)


class _Console:
    """Formats in Python, so that output keeps its order with Python's and a format stays text."""

    def __init__(self, program: Program, write: Callable[[int, str], None] | None) -> None:
        self._program = program
        self._write = write or (lambda _, text: sys.stdout.write(text))
        self.message = ""
        self.error: BaseException | None = None

    def receive(self, site_number: int, address: int) -> int:
        try:
            site = self._program.sites[site_number - 1]
            assert isinstance(site, (Print, Assert))
            values = []
            for dtype in (value.dtype for value in site.values):
                size = storage.cell_bytes(dtype)
                values.append((storage.decode(ctypes.string_at(address, size), dtype)[0], dtype))
                address += -(-size // 8) * 8
            self.message = format_values(site.format, values)
            if isinstance(site, Print):
                self._write(site_number, self.message)
        except BaseException as error:  # It cannot unwind through native code; `run` raises it.
            self.error = error
        return self.error is not None
