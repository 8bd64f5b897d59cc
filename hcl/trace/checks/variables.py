"""Finds which of the user's variables, list items and attributes a block has assigned."""

from __future__ import annotations

import copyreg
import sys
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from inspect import getattr_static
from types import CellType, FrameType, FunctionType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from hcl.trace.checks.bytecode import decoded
from hcl.trace.checks.mentions import Mention, Path, in_function, in_method

# In place of an old value: there was none, or the object is the same and its contents differ.
MISSING, CONTENTS = object(), object()
# How many entries are watched under a variable that a block visibly changes, and under one that it
# only mentions. The second keeps a large table from slowing down each block that reads it.
_MOST_ENTRIES = {True: 4096, False: 64}
# Containers whose entries cannot be replaced one by one.
_OPAQUE = (np.ndarray, set, deque, bytearray)
_CONTAINERS = (list, tuple, dict, *_OPAQUE)
# Comparing a cell with this one never compares what it holds.
_EMPTY_CELL = CellType()


class Slot(NamedTuple):
    """A variable, an item or an attribute."""

    # A frame or a cell for a local variable, a dict or a list for an item, or else any object.
    owner: Any
    key: Any
    path: Path

    def get(self) -> Any:
        if isinstance(self.owner, list):
            return self.owner[self.key] if self.key < len(self.owner) else MISSING
        return _entries(self.owner).get(self.key, MISSING)

    def set(self, value: object) -> None:
        owner = self.owner
        if isinstance(owner, (list, dict)):
            owner[self.key] = value
        elif isinstance(owner, FrameType):
            _set_local(owner, self.key, value)
        elif isinstance(owner, (type, CellType)):
            setattr(owner, self.key, value)
        else:
            # None of the user's code runs, and a frozen dataclass does not object.
            object.__setattr__(owner, self.key, value)

    def __str__(self) -> str:
        name, *keys = self.path
        steps = (k if isinstance(k, str) and k.startswith(".") else f"[{k!r}]" for k in keys)
        return f"{name}{''.join(steps)}"


def _set_local(frame: FrameType, name: str, value: object) -> None:
    """Before 3.13, `f_locals` is a copy, which debuggers write back in this way.

    All the variables are written back, so nothing may run between the copy and the write.
    """
    import ctypes

    write_back = ctypes.pythonapi.PyFrame_LocalsToFast if sys.version_info < (3, 13) else None
    arguments = ctypes.py_object(frame), ctypes.c_int(0)
    frame.f_locals[name] = value
    if write_back is not None:
        write_back(*arguments)


def _entries(owner: Any) -> Any:
    if isinstance(owner, dict):
        return owner
    if isinstance(owner, FrameType):
        return owner.f_locals
    if isinstance(owner, (list, tuple)):
        return dict(enumerate(owner))
    if isinstance(owner, CellType):
        return {} if owner == _EMPTY_CELL else {"cell_contents": owner.cell_contents}
    entries = dict(vars(owner)) if type(owner).__dictoffset__ else {}
    for name in copyreg._slotnames(type(owner)):  # type: ignore[attr-defined]
        with suppress(AttributeError):
            entries[name] = object.__getattribute__(owner, name)
    return entries


def _step(owner: object, key: object) -> object:
    return key if isinstance(owner, (list, tuple, dict, FrameType)) else f".{key}"


def _contents(value: Any) -> object:
    """Text is left out, since a set of names or a log is no part of the program."""
    if isinstance(value, np.ndarray):
        return value.tobytes()
    return [id(each) for each in value if not isinstance(each, str)]


@cache
def _is_library(module: str | None) -> bool:
    package = str(module).partition(".")[0]
    file = str(getattr(sys.modules.get(package), "__file__", ""))
    return package == "hcl" or package in sys.stdlib_module_names or "-packages" in file


def _outer_variables(function: FunctionType) -> Iterator[tuple[Slot, bool]]:
    """The closure variables and globals of a function, with whether it changes each object."""
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    for name, is_changed in in_function(decoded(function.__code__)).variables.items():
        if name in cells:
            yield Slot(cells[name], "cell_contents", (name,)), is_changed
        elif name in function.__globals__:
            yield Slot(function.__globals__, name, (name,)), is_changed


class Snapshot:
    """Some variables, what lies inside them, and the variables of the functions that they hold."""

    def __init__(self, module: object) -> None:
        """`module` names the user's code even if it is installed as a package."""
        self._module = module
        self._variables: list[tuple[Slot, object]] = []
        self._copies: list[tuple[Any, Path, dict[Any, Any]]] = []
        self._opaque: list[tuple[Slot, object, object]] = []
        # The user's functions and the containers, by the path that leads to each.
        self._objects: dict[Path, object] = {}
        self._seen: set[tuple[int, bool]] = set()

    def add_frame(self, frame: FrameType, mentioned: Mapping[str, bool]) -> None:
        """Watches all its variables, and looks inside those that are mentioned."""
        own, shared = dict(frame.f_locals), frame.f_globals
        self._copies.append((frame, (), own))
        for name in () if frame.f_locals is shared else frame.f_code.co_names:
            if name in shared:
                self._variables.append((Slot(shared, name, (name,)), shared[name]))
        for name, is_changed in mentioned.items():
            slot = Slot(frame if name in own else shared, name, (name,))
            self._look_inside([(slot, own.get(name, shared.get(name)), is_changed)])

    def add_function(self, function: FunctionType) -> None:
        self._look_inside([(Slot(None, None, ("",)), function, False)])

    def _is_users(self, definition: object) -> bool:
        """The objects of libraries, hcl's among them, keep state that is no part of the program."""
        return definition.__module__ == self._module or not _is_library(definition.__module__)

    def _look_inside(self, roots: list[tuple[Slot, Any, bool]]) -> None:
        for root, value, is_changed in roots:
            kind = type(value)
            if kind is FunctionType and self._is_users(value) and self._is_new(value, False):
                self._objects[root.path] = value
                for slot, changes in _outer_variables(value):
                    self._variables.append((slot, held := slot.get()))
                    roots.append((slot, held, changes))
            if self._is_container(value, is_changed):
                self._add_container(root, value, is_changed)

    def _is_new(self, value: object, is_changed: bool) -> bool:
        count = len(self._seen)
        self._seen.add((id(value), is_changed))
        return len(self._seen) > count

    def _is_container(self, value: object, is_changed: bool) -> bool:
        kind = type(value)
        if issubclass(kind, (type, FunctionType)):
            return is_changed and self._is_users(value)
        return issubclass(kind, (SimpleNamespace, *_CONTAINERS)) or self._is_users(kind)

    def _add_container(self, root: Slot, value: Any, is_changed: bool) -> None:
        pending, room = deque([(root, value)]), _MOST_ENTRIES[is_changed]
        while pending:
            slot, value = pending.popleft()
            if not self._is_new(value, is_changed):
                continue
            sized = value if isinstance(value, _CONTAINERS) else _entries(value)
            room -= sized.size if isinstance(sized, np.ndarray) else len(sized)
            if room < 0:
                return
            if isinstance(value, _OPAQUE):
                self._opaque.append((slot, value, _contents(value)))
                continue
            entries = dict(_entries(value))
            self._copies.append((value, slot.path, entries))
            self._objects[slot.path] = value
            for key, each in entries.items():
                if not isinstance(each, (int, float, str)) and self._is_container(each, is_changed):
                    pending.append((Slot(value, key, (*slot.path, _step(value, key))), each))

    def callee_mentions(self, path: Path) -> Sequence[Mention]:
        """What the user's function or method at this path mentions, if there is one."""
        if isinstance(function := self._objects.get(path), FunctionType):
            return in_function(decoded(function.__code__)).in_order
        method = getattr_static(type(self._objects.get(path[:-1])), str(path[-1])[1:], None)
        is_method = isinstance(method, FunctionType) and self._is_users(method)
        return in_method(decoded(method.__code__), path[:-1]) if is_method else ()

    def values(self) -> Iterator[Any]:
        yield from (value for _, value in self._variables)
        for _, _, entries in self._copies:
            yield from entries.values()

    def changes(self) -> Iterator[tuple[Slot, object, object]]:
        """Each slot that holds something else now, with its old and new values."""
        for slot, old in self._variables:
            if (new := slot.get()) is not old and new is not MISSING:
                yield slot, old, new
        for owner, path, before in self._copies:
            for key, new in list(_entries(owner).items()):
                if new is not (old := before.get(key, MISSING)):
                    yield Slot(owner, key, (*path, _step(owner, key))), old, new
        for slot, value, contents in self._opaque:
            if _contents(value) != contents and not isinstance(slot.owner, tuple):
                yield slot, CONTENTS, value
