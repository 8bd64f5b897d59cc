"""The `cpu` target: built or taken from the cache, and called with as little ado as can be."""

from __future__ import annotations

import math
import time
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from hcl.codegen.cpu.argument_check import Gate, gate_for
from hcl.codegen.cpu.emitter import emit_program
from hcl.codegen.cpu.kernel import LoadedImage, is_worth_optimizing
from hcl.codegen.llvm import cache
from hcl.codegen.llvm.abi import Program
from hcl.codegen.llvm.image import Image
from hcl.codegen.llvm.jit import runnable_processor
from hcl.ir.buffer import Buffer
from hcl.ir.directives import Layout
from hcl.ir.module import Module
from hcl.lang.arrays import Array
from hcl.passes.lower.calls import plan_calls
from hcl.passes.pipeline import CPU, run_passes
from hcl.runtime.arguments import Signature, is_converted
from hcl.runtime.executable import Executable
from hcl.support.options import compiler_options

if TYPE_CHECKING:
    from hcl.report.model import Report

_SHARING = CPU.index("plan-memory")


class _Source:
    """What the code was made from. After a hit in the cache, it is worked out only if asked for."""

    def __init__(self, scheduled: Module) -> None:
        self.scheduled = scheduled
        # Whether the optimiser was skipped only because one call is too short to repay it.
        self.may_improve = False

    @cached_property
    def unshared(self) -> Module:
        """While each tensor has memory of its own, so that the report can tell who reads whom."""
        planned = plan_calls(self.scheduled, vectorizes=True)
        return run_passes(planned, CPU[:_SHARING], keep_calls=True)

    @cached_property
    def lowered(self) -> Module:
        return run_passes(self.unshared, CPU[_SHARING:], keep_calls=True)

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
        # Code from the cache is never improved.
        if key is not None and not self.may_improve:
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
        self._params = tuple(params)
        self._signature = Signature(scheduled, image.written, self._params)
        self.target, self._kernel, self._run = "cpu", kernel, kernel.run
        self._report, self._seconds = self._timed, None
        self._patience = (
            compiler_options().seconds_before_optimizing if source.may_improve else math.inf
        )
        self._takes_cells = not any(is_converted(param.dtype) for param in params)

    @property
    def module(self) -> Module:  # type: ignore[override]
        return self._source.lowered

    def _timed(self) -> Report:
        from hcl.report.model import timed

        module = self._source.unshared
        if module.functions:
            # The report has a row for each stage of each call.
            module = run_passes(self._source.scheduled, CPU[:_SHARING])
        return timed(replace(module, notes=self.module.notes), self.target, self._seconds or 0.0)

    def __call__(self, /, *arguments: object, **named: object) -> None:
        if named:
            arguments = self._signature.in_order(arguments, named)
        # One call does not repay making the gate.
        if self._seconds is None or not self._ran_directly(arguments):
            super().__call__(*arguments)
        self._patience -= self._seconds or 0
        if self._patience < 0:
            self._optimize()

    def _optimize(self) -> None:
        """The same LLVM text, so the same results."""
        self._patience, source = math.inf, self._source
        image = Image.of(source.lowered, source.program, optimize=True)
        self._kernel = LoadedImage(image, lambda: source.program)
        self._run = self._kernel.run

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process builds it again, and most often finds the code in the cache."""
        return NativeExecutable, (self._source.scheduled,)

    @cached_property
    def _gate(self) -> Gate:
        return gate_for(self._params, self._kernel.image.written, self._signature.range_checked)

    @cached_property
    def _gate_for_hcl_arrays(self) -> Gate:
        """Their values fit their type already, so none is read."""
        return gate_for(self._params, self._kernel.image.written, [False] * len(self._params))

    def _ran_directly(self, arguments: tuple[Any, ...]) -> bool:
        """False unless each argument is just what the code takes."""
        if len(arguments) != len(self._params):
            arguments += self._signature.bound
            if len(arguments) != len(self._params):
                return False
        gate = self._gate
        if not self._takes_cells or Array in map(type, arguments):
            if np.ndarray not in map(type, arguments):
                gate = self._gate_for_hcl_arrays
            arguments = tuple(map(_cells_of, arguments, self._params))
        self._seconds, start = None, time.perf_counter()
        if has_run := self._kernel.run_through(gate, arguments):
            self._seconds = time.perf_counter() - start
        return has_run


def _cells_of(argument: object, param: Buffer) -> object:
    """None if it cannot be cells of the parameter's type."""
    if type(argument) is not Array:
        return None if is_converted(param.dtype) else argument
    return (
        argument.cells if argument.dtype is param.dtype or argument.dtype == param.dtype else None
    )
