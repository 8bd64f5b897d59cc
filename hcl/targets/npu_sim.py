"""A simulated NPU: how to lower a module for it, and how to run the result."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from hcl.devices.npu import load_npu
from hcl.ir.module import Module
from hcl.ir.npu_commands import has_commands
from hcl.passes.npu.pipeline import NPU_FIRST, NPU_LAST
from hcl.passes.pipeline import LOOP_NESTS, run_passes
from hcl.support.errors import APIError

if TYPE_CHECKING:
    from hcl.runtime.npu_simulator import NpuSimulator


class NpuTarget:
    def __init__(self, device: str | None, clock_ns: float | None) -> None:
        if clock_ns is not None:
            raise APIError("npu-sim counts cycles; leave out clock_ns (--clock-ns)")
        self._device = None if device is None else load_npu(device)
        # A module that arrives tiled may have been edited as text, so its indices are unproven.
        self._came_tiled = False

    def lower(self, module: Module) -> Module:
        """A module that names its NPU keeps it, unless another was asked for."""
        module = replace(module, npu=self._device or module.npu or load_npu())
        self._came_tiled = has_commands(module)
        if self._came_tiled:
            return run_passes(module, NPU_LAST[-1:])
        module = run_passes(module, (*NPU_FIRST, *LOOP_NESTS))
        # FIFOs and streams are only checked, as on the CPU, so that one schedule suits all targets.
        run_passes(module, ("one-memory",))
        return run_passes(module, NPU_LAST)

    def simulator(self, lowered: Module) -> NpuSimulator:
        from hcl.runtime.npu_simulator import NpuSimulator

        return NpuSimulator(run_passes(lowered, ("bounds",)) if self._came_tiled else lowered)
