"""Keys: how a handle finds its buffer, loop or stage in any schedule of its program.

Tracing one function twice gives the same keys, so handles outlive the trace that made them.
"""

from __future__ import annotations

import os
from collections import Counter
from typing import TypeAlias

Key: TypeAlias = tuple[object, ...]


def unique_key() -> Key:
    """Equal to no other key, even after a trip through pickle to another process."""
    return (os.urandom(12),)


class Keys:
    """Numbers what a program, or one call of a `def_`, declares, in the order that it does so."""

    def __init__(self, scope: Key) -> None:
        self._scope = scope
        self._seen: Counter[tuple[str, str]] = Counter()

    def count(self, kind: str, name: str) -> int:
        self._seen[kind, name] += 1
        return self._seen[kind, name] - 1

    def next(self, kind: str, name: str) -> Key:
        return (*self._scope, kind, name, self.count(kind, name))
