"""Holds what overlapping tasks print, so that it comes out in the order of the program."""

from __future__ import annotations

import sys
from collections import defaultdict
from dataclasses import dataclass, field


@dataclass
class PrintOrder:
    # The task in which each site lies, if any.
    owners: dict[int, int] = field(default_factory=dict)
    # The sites that mark the end of a region, each with that region's tasks.
    releases: dict[int, list[int]] = field(default_factory=dict)


class Console:
    def __init__(self, order: PrintOrder) -> None:
        self._order = order
        self._held: defaultdict[int, list[str]] = defaultdict(list)

    def write(self, site: int, text: str) -> None:
        tasks = self._order.releases.get(site, ())
        text += "".join(line for task in tasks for line in self._held.pop(task, ()))
        if (owner := self._order.owners.get(site)) is None:
            sys.stdout.write(text)
        else:
            self._held[owner].append(text)

    def flush(self) -> None:
        """For a run that ended within a region."""
        for site in self._order.releases:
            self.write(site, "")
