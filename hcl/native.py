"""The `cpu` target: built or taken from the cache, and called with as little ado as can be."""

from __future__ import annotations

import ctypes
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from hcl.arrays import Array
from hcl.building import Executable
from hcl.calling import Signature, is_converted
from hcl.codegen.cpu import cache
from hcl.codegen.cpu.abi import Program
from hcl.codegen.cpu.emitter import emit_program
from hcl.codegen.cpu.image import Image
from hcl.codegen.cpu.jit import runnable_processor
from hcl.codegen.cpu.kernel import LoadedImage, is_worth_optimizing
from hcl.ir.directives import Layout
from hcl.ir.module import Module
from hcl.ir.storage import cell_bytes, cell_dtype
from hcl.passes.pipeline import CPU, run_passes

if TYPE_CHECKING:
    from hcl.codegen.sim.report import Report

# A short program is optimised once its calls have taken about as long as that will.
_SECONDS_BEFORE_OPTIMIZING = 0.05
_SHARING = CPU.index("plan-memory")
# NumPy's flags. A plain array has its rows in order, at an aligned address.
_PLAIN, _WRITABLE, _OWNS_ITS_DATA = 0x101, 0x400, 0x4


def _address_reader() -> Callable[[NDArray[Any]], int]:
    """The pointer follows an array's object header, and reading it there is five times quicker."""
    word_at, header = ctypes.c_size_t.from_address, object.__basicsize__

    def quickly(array: NDArray[Any]) -> int:
        return word_at(id(array) + header).value

    probe = np.zeros(4)[1:]
    return quickly if quickly(probe) == probe.ctypes.data else lambda array: array.ctypes.data


_address_of = _address_reader()


class _Source:
    """What the code was made from. After a hit in the cache, it is worked out only if asked for."""

    def __init__(self, scheduled: Module) -> None:
        self.scheduled = scheduled
        # Whether the optimiser was skipped only because one call is too short to repay it.
        self.may_improve = False

    @cached_property
    def unshared(self) -> Module:
        """While each tensor has memory of its own, so that the report can tell who reads whom."""
        return run_passes(self.scheduled, CPU[:_SHARING])

    @cached_property
    def lowered(self) -> Module:
        return run_passes(self.unshared, CPU[_SHARING:])

    @cached_property
    def program(self) -> Program:
        return emit_program(self.lowered)

    def image(self) -> Image:
        key = None
        if cache.folder() is not None and is_worth_optimizing(self.scheduled, for_one_call=True):
            key = cache.key("image", repr(runnable_processor()), str(self.scheduled))
            if (stored := cache.read(key)) is not None:
                return Image.from_bytes(stored)
        optimize = is_worth_optimizing(self.lowered, for_one_call=True)
        self.may_improve = not optimize and is_worth_optimizing(self.lowered)
        image = Image.of(self.lowered, self.program, optimize=optimize)
        if key is not None:
            cache.write(key, image.to_bytes())
        return image


class NativeExecutable(Executable):
    def __init__(self, scheduled: Module) -> None:
        self._source = source = _Source(scheduled)
        kernel = LoadedImage(image := source.image(), lambda: source.program)
        layouts = (d for d in scheduled.directives_of(Layout) if d.buffer in scheduled.buffers)
        params = [
            replace(p, shape=shape) for p, shape in zip(scheduled.params, image.shapes, strict=True)
        ]
        if any(scheduled.buffers[d.buffer].bound is not None for d in layouts):
            params = list(source.lowered.params)
        self._signature = Signature(
            replace(scheduled, params=tuple(params), body=()), image.written
        )
        self.target, self._run, self._run_at = "cpu", kernel.run, kernel.run_at
        self._report, self._seconds = self._timed, None
        self._patience = _SECONDS_BEFORE_OPTIMIZING if source.may_improve else math.inf
        self._sizes = [param.size * cell_bytes(param.dtype) for param in params]
        self._wanted = [
            (
                param.dtype,
                None if is_converted(param.dtype) else cell_dtype(param.dtype),
                param.shape,
                _PLAIN | _WRITABLE * is_written,
            )
            for param, is_written in zip(params, image.written, strict=True)
        ]

    @property
    def module(self) -> Module:  # type: ignore[override]
        return self._source.lowered

    def _timed(self) -> Report:
        from hcl.codegen.sim.report import timed

        module = replace(self._source.unshared, notes=self.module.notes)
        return timed(module, self.target, self._seconds or 0.0)

    def __call__(self, *arguments: object) -> None:
        if (addresses := self._ready_addresses(arguments)) is None:
            super().__call__(*arguments)
        else:
            self._seconds, start = None, time.perf_counter()
            self._run_at(addresses)
            self._seconds = time.perf_counter() - start
        self._patience -= self._seconds or 0
        if self._patience < 0:
            self._optimize()

    def _optimize(self) -> None:
        """The same LLVM text, so the same results."""
        self._patience, source = math.inf, self._source
        image = Image.of(source.lowered, source.program, optimize=True)
        kernel = LoadedImage(image, lambda: source.program)
        self._run, self._run_at = kernel.run, kernel.run_at

    def _ready_addresses(self, arguments: Sequence[Any]) -> list[int] | None:
        """None unless each argument is just what the code takes, and no two overlap."""
        if len(arguments) != len(self._wanted):
            arguments = (*arguments, *self._signature.bound)
            if len(arguments) != len(self._wanted):
                return None
        addresses, common = [], _OWNS_ITS_DATA
        for array, (dtype, cells, shape, needed) in zip(arguments, self._wanted, strict=False):
            if type(array) is np.ndarray:
                if array.dtype is not cells:
                    return None
            elif type(array) is Array and (array.dtype is dtype or array.dtype == dtype):
                array = array.cells
            else:
                return None
            if (flags := array.flags.num) & needed != needed or array.shape != shape:
                return None
            common &= flags
            addresses.append(_address_of(array))
        if common and len(set(addresses)) == len(addresses):
            return addresses
        reached = 0
        for start, size in sorted(zip(addresses, self._sizes, strict=False)):
            if start < reached:
                return None
            reached = start + size
        return addresses
