"""Runs a lowered module on the simulated FPGA, and turns the counts into a report."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from hcl.codegen.cpu.kernel import Kernel
from hcl.codegen.sim.emitter import MOST_COUNTED_BANKS, emit_counting_program
from hcl.codegen.sim.report import Report
from hcl.ir.buffer import Buffer
from hcl.ir.module import Module
from hcl.ir.stmt import Transfer
from hcl.ir.storage import Cells
from hcl.passes.analysis.timing.costs import Costs
from hcl.passes.analysis.timing.loops import LoopTiming, analyse_timing
from hcl.passes.opt.narrow import narrow_widths

# The width of one BRAM18K with two read/write ports, at each depth.
_BRAM_WIDTHS = {1024: 18, 2048: 9, 4096: 4, 8192: 2, 16384: 1}
_URAM_DEPTH, _URAM_WIDTH = 4096, 72


class FpgaSimulator:
    def __init__(self, module: Module, costs: Costs) -> None:
        self._module, self._costs = narrow_widths(module), costs
        self._timing = analyse_timing(self._module, costs)
        program, self._counters = emit_counting_program(self._module)
        self._kernel = Kernel(self._module, program)
        self._counts: Cells | None = None

    def run(self, arguments: Sequence[Cells]) -> None:
        self._counts = None
        counts = np.zeros(self._counters.size, np.int64)
        self._kernel.run(arguments, counts)
        self._counts = counts

    def _by_bank(self, event: str, node: int) -> list[int]:
        assert self._counts is not None
        place = self._counters.positions.get((event, node))
        return [] if place is None else list(self._counts[place].tolist())

    def _count(self, event: str, node: int) -> int:
        return sum(self._by_bank(event, node))

    def report(self) -> Report | None:
        """Of the last run, if that ended without an error."""
        if self._counts is None:
            return None
        module, device = self._module, self._costs.device
        buffers = module.buffers.values()
        used = {
            "bram_18k": sum(map(_bram_blocks, buffers)),
            "uram": sum(map(_uram_blocks, buffers)),
        }
        notes = [*module.notes, *self._timing.notes]
        for resource, count in used.items():
            if count > device.resources[resource]:
                notes.append(f"the design does not fit {device.name}: it needs {count} {resource}")
        loops = (loop for kernel, _ in self._timing.kernels for loop in kernel.all_loops())
        figures = {
            "target": "fpga-sim",
            "device": device.name,
            "clock_ns": self._costs.clock_ns,
            "cycles": self._timing.cycles(self._count),
            "buffers": [
                self._buffer_row(b) for b in module.buffers.values() if b.kind != "temporary"
            ],
            "loops": list(map(self._loop_row, loops)),
            "fifos": [
                {"name": b.name, "depth": b.depth}
                for b in module.buffers.values()
                if b.kind == "fifo"
            ],
            "resources": {**used, "total": dict(device.resources)},
            "dram": self._dram_traffic(),
            "notes": notes,
        }
        return Report(figures)

    def _buffer_row(self, buffer: Buffer) -> dict[str, Any]:
        shape = (buffer.depth,) if buffer.kind == "fifo" else buffer.shape
        row = {
            "id": buffer.id,
            "name": buffer.name,
            "origin": self._module.buffers[buffer.root].name,
            "kind": buffer.kind,
            "space": buffer.space,
            "shape": list(shape),
            "bytes": _bytes(buffer, math.prod(shape)),
            "banks": buffer.banks,
        }
        for event in ("read", "write"):
            row[f"{event}s"] = self._count(event, buffer.id)
            if 1 < buffer.banks <= MOST_COUNTED_BANKS:
                row[f"bank_{event}s"] = self._by_bank(event, buffer.id) or [0] * buffer.banks
        return row

    def _loop_row(self, loop: LoopTiming) -> dict[str, Any]:
        """Where a loop runs several times, its figures are those of the average run."""
        entries, iterations = max(loop.entries(self._count), 1), loop.iterations(self._count)
        cycles, interval = loop.cycles(self._count), loop.interval
        has_one_depth = interval is not None or not iterations
        return {
            "stage": loop.stage,
            "name": loop.name,
            "trip_count": round(iterations / entries),
            "pipelined": interval is not None,
            "ii": interval and interval.cycles,
            "iteration_latency": loop.body.own_cycles
            if has_one_depth
            else round(cycles / iterations),
            "latency": round(cycles / entries),
            "ii_limit": interval and interval.cause,
        }

    def _dram_traffic(self) -> dict[str, int]:
        """What the kernel moves over AXI: the host's own transfers are left out."""
        hosts = [stmt for stmt in self._module.body if isinstance(stmt, Transfer)]
        totals = {"read_bytes": 0, "write_bytes": 0}
        for buffer in (each for each in self._module.buffers.values() if each.space == "dram"):
            for event, ends in (
                ("read", [t.source for t in hosts]),
                ("write", [t.target for t in hosts]),
            ):
                elements = self._count(event, buffer.id) - ends.count(buffer.id) * buffer.size
                totals[f"{event}_bytes"] += _bytes(buffer, max(elements, 0))
        return totals


def _bytes(buffer: Buffer, elements: int) -> int:
    return -(-elements * buffer.dtype.bits // 8)


def _bank_depth(buffer: Buffer) -> int:
    return buffer.depth if buffer.kind == "fifo" else math.prod(buffer.bank_shape)


def _uram_blocks(buffer: Buffer) -> int:
    if buffer.space != "uram":
        return 0
    return (
        buffer.banks * -(-_bank_depth(buffer) // _URAM_DEPTH) * -(-buffer.dtype.bits // _URAM_WIDTH)
    )


def _bram_blocks(buffer: Buffer) -> int:
    if buffer.space != "bram":
        return 0
    depth = max(1 << (_bank_depth(buffer) - 1).bit_length(), min(_BRAM_WIDTHS))
    deepest = max(_BRAM_WIDTHS)
    side_by_side = -(-buffer.dtype.bits // _BRAM_WIDTHS[min(depth, deepest)])
    return buffer.banks * side_by_side * max(depth // deepest, 1)
