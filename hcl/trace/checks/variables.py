"""Finds which of the user's variables, list items and attributes a block has assigned."""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Iterator, Mapping
from types import FrameType, FunctionType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from hcl.trace.checks.bytecode import Path

# In place of an old value: there was none, or the object is the same and its contents differ.
MISSING, CONTENTS = object(), object()
# How many entries are watched under a variable that a block visibly changes, and under one that it
# only mentions. The second keeps a large table from slowing down each block that reads it.
_MOST_ENTRIES = {True: 4096, False: 64}
_SHALLOW = (np.ndarray, set, deque, bytearray)


class Slot(NamedTuple):
    """A local or global variable, an item or an attribute."""

    # A frame for a local variable, a dict or a list for an item, and otherwise any object.
    owner: Any
    key: Any
    path: Path

    def get(self) -> object:
        if isinstance(self.owner, list):
            return self.owner[self.key] if self.key < len(self.owner) else MISSING
        return _entries(self.owner).get(self.key, MISSING)

    def set(self, value: object) -> None:
        if isinstance(self.owner, type):
            setattr(self.owner, self.key, value)
            return
        entries = self.owner if isinstance(self.owner, list) else _entries(self.owner)
        entries[self.key] = value
        if sys.version_info < (3, 13) and isinstance(self.owner, FrameType):
            # Before 3.13, `f_locals` is a copy, which debuggers write back in this way.
            import ctypes

            ctypes.pythonapi.PyFrame_LocalsToFast(ctypes.py_object(self.owner), ctypes.c_int(0))

    def __str__(self) -> str:
        name, *keys = self.path
        steps = (k if isinstance(k, str) and k.startswith(".") else f"[{k!r}]" for k in keys)
        return f"{name}{''.join(steps)}"


def _entries(owner: Any) -> Any:
    if isinstance(owner, FrameType):
        return owner.f_locals
    if isinstance(owner, (list, tuple)):
        return dict(enumerate(owner))
    return owner if isinstance(owner, dict) else vars(owner)


def _step(owner: object, key: object) -> object:
    return key if isinstance(owner, (list, tuple, dict, FrameType)) else f".{key}"


def _contents(value: Any) -> object:
    """For a container whose entries cannot be replaced one by one."""
    return value.tobytes() if isinstance(value, np.ndarray) else list(map(id, value))


class Snapshot:
    """A frame's variables, and what lies inside those that a block mentions.

    `mentioned` says of each name whether the block visibly changes its object.
    """

    def __init__(self, frame: FrameType, mentioned: Mapping[str, bool]) -> None:
        self._module = frame.f_globals.get("__name__")
        own, shared = dict(frame.f_locals), frame.f_globals
        self._copies: list[tuple[Any, Path, dict[Any, Any]]] = [(frame, (), own)]
        self._shallow: list[tuple[Slot, object, object]] = []
        names = () if frame.f_locals is shared else frame.f_code.co_names
        self._globals = shared, {name: shared[name] for name in names if name in shared}
        self._seen: set[int] = set()
        for name, is_changed in mentioned.items():
            if (value := own.get(name, shared.get(name))) is not None:
                self._add(Slot(frame if name in own else shared, name, (name,)), value, is_changed)

    def _add(self, root: Slot, value: object, is_changed: bool) -> None:
        pending, room = deque([(root, value)]), _MOST_ENTRIES[is_changed]
        while pending:
            slot, value = pending.popleft()
            if id(value) in self._seen or not self._is_container(value, is_changed):
                continue
            self._seen.add(id(value))
            room -= _size(value)
            if room < 0:
                return
            if isinstance(value, _SHALLOW):
                self._shallow.append((slot, value, _contents(value)))
                continue
            entries = dict(_entries(value))
            self._copies.append((value, slot.path, entries))
            for key, each in entries.items():
                if not isinstance(each, (int, float, str)):
                    pending.append((Slot(value, key, (*slot.path, _step(value, key))), each))

    def _is_container(self, value: object, is_changed: bool) -> bool:
        """The objects of libraries, hcl's among them, keep state that is no part of the program."""
        kind = type(value)
        if issubclass(kind, (list, tuple, dict, SimpleNamespace, *_SHALLOW)):
            return True
        if issubclass(kind, (type, FunctionType)):
            return is_changed and value.__module__ == self._module
        return kind.__module__ == self._module and bool(kind.__dictoffset__)

    def values(self) -> Iterator[object]:
        for entries in (self._globals[1], *(each for _, _, each in self._copies)):
            yield from entries.values()

    def changes(self) -> Iterator[tuple[Slot, object, object]]:
        """Each slot that holds something else now, with its old and new values."""
        shared, before = self._globals
        for name, old in before.items():
            if (new := shared.get(name, old)) is not old:
                yield Slot(shared, name, (name,)), old, new
        for owner, path, before in self._copies:
            for key, new in list(_entries(owner).items()):
                if new is not (old := before.get(key, MISSING)):
                    yield Slot(owner, key, (*path, _step(owner, key))), old, new
        for slot, value, contents in self._shallow:
            if _contents(value) != contents and not isinstance(slot.owner, tuple):
                yield slot, CONTENTS, value


def _size(value: Any) -> int:
    if isinstance(value, np.ndarray):
        return int(value.size)
    return len(value if isinstance(value, (list, tuple, dict, *_SHALLOW)) else vars(value))
