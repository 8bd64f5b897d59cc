"""The array in which a run keeps its clocks and counts."""

from __future__ import annotations

from collections.abc import Hashable

from hcl.codegen.llvm.words import Variable


class Words:
    """Gives each key a place in one array, which the caller zeroes and reads afterwards."""

    def __init__(self, first: Variable) -> None:
        self._first = first
        self.positions: dict[Hashable, int] = {}
        self.size = 0

    def array(self, key: Hashable, length: int) -> Variable:
        if key not in self.positions:
            self.positions[key] = self.size
            self.size += length
        return self._first.at(self.positions[key])

    def __getitem__(self, key: Hashable) -> Variable:
        return self.array(key, 1)
