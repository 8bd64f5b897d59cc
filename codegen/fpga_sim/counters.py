"""Integers that simulated code keeps as it runs, and the array through which Python sees them."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np

from hcl.codegen.cpu.emitter import Emitter
from hcl.codegen.fpga_sim.frames import FrameBuilder
from hcl.codegen.llvm.abi import Slot
from hcl.codegen.llvm.builder import Val
from hcl.codegen.llvm.counter import Cell
from hcl.codegen.llvm.unit import Unit
from hcl.ir.storage import Cells

# What is tallied, and the id of the buffer, loop or task that it is tallied for.
Key: TypeAlias = tuple[str, int]


@dataclass
class Layout:
    """Where each tally and each setting lies in the array."""

    positions: dict[Key, slice] = field(default_factory=dict)
    size: int = 0

    def reserve(self, key: Key, width: int) -> slice:
        self.positions[key] = slice(self.size, self.size + width)
        self.size += width
        return self.positions[key]


class Tallies:
    """The array of one run. Whatever the code never tallies is 0."""

    def __init__(self, layout: Layout) -> None:
        self._positions = layout.positions
        self.cells: Cells = np.zeros(layout.size, np.int64)
        # Arrays whose addresses are among the settings.
        self.memory: list[Cells] = []

    def each(self, what: str, node: int) -> list[int]:
        return list(self.cells[self._positions.get((what, node), slice(0))].tolist())

    def __call__(self, what: str, node: int = 0) -> int:
        return sum(self.each(what, node))

    def steps(self) -> int:
        """A measure of what the run cost: its reads and writes."""
        return sum(self(*key) for key in self._positions if key[0] in ("read", "write"))

    def set(self, what: str, node: int, value: int) -> None:
        self.cells[self._positions[what, node]] = value


class TallyEmitter(Emitter):
    def __init__(self, unit: Unit, functions: int) -> None:
        super().__init__(unit)
        if functions:
            self.b = FrameBuilder(unit.declarations, unit.definitions, functions)
        self.layout = Layout()
        self._tallies: dict[Key, str] = {}

    def cell(self) -> Cell:
        return Cell(self.b, self.b.stack(8))

    def tally(self, what: str, node: int = 0, *, width: int = 1, at: Val | None = None) -> Cell:
        """A cell, or one of `width`, that is copied out when the run ends."""
        if (key := (what, node)) not in self._tallies:
            self._tallies[key] = self.b.stack(8 * width)
            self.layout.reserve(key, width)
        first = self._tallies[key]
        return Cell(self.b, first if at is None else self.b.word(first, at.ref))

    def setting(self, what: str, node: int) -> Cell:
        """A word that Python sets before the run."""
        given = Cell(self.b, self._shared(self.layout.reserve((what, node), 1)))
        (setting := self.cell()).set(given.get())
        return setting

    def _shared(self, place: slice) -> str:
        array = self.b.assign(f"load ptr, ptr {self.b.word('%state', Slot.COUNTERS)}")
        return self.b.word(array, place.start)

    def copy_tallies_out(self) -> None:
        self.b.declarations.add("declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)")
        for key, pointer in self._tallies.items():
            place = self.layout.positions[key]
            ends, size = f"ptr {self._shared(place)}, ptr {pointer}", 8 * (place.stop - place.start)
            self.b.line(f"call void @llvm.memcpy.p0.p0.i64({ends}, i64 {size}, i1 false)")
