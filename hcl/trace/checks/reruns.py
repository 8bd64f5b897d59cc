"""Refuses a second run of a notebook cell if that would update a tensor twice."""

from __future__ import annotations

import sys
from collections import defaultdict
from types import CodeType, FrameType

from hcl.support.errors import APIError
from hcl.trace.nodes import Storage

# At a prompt, a line that comes twice was typed twice.
_PROMPTS = ("<stdin", "<console>", "<python-input", "<doctest")


class Reruns:
    """A loop runs one line many times in one frame. A second run of a cell has a new frame."""

    def __init__(self) -> None:
        self._first_runs = defaultdict[Storage, dict[tuple[CodeType, int], FrameType]](dict)
        # The cell that has read each tensor since it was last stored to.
        self._readers: dict[Storage, FrameType] = {}

    def note_access(self, storage: Storage, *, is_write: bool) -> None:
        if (cell := _running_cell()) is None:
            return
        if not is_write:
            self._readers[storage] = cell
            return
        uses_old_value = self._readers.pop(storage, None) is cell
        first_runs, line = self._first_runs[storage], (cell.f_code, cell.f_lineno)
        if first_runs.setdefault(line, cell) is cell:
            return
        if uses_old_value:
            raise APIError(
                f"this cell has already been run, and would now change {storage.name} twice; run "
                "the cells again from hcl.init(), or put the program in a function and pass that "
                "to hcl.create_schedule"
            )
        # The tensor starts afresh, so what followed this store may be run again too.
        self._first_runs[storage] = {line: cell}

    def forget_cell(self) -> None:
        """Its statements were dropped after an exception, so it may be run again."""
        cell = _running_cell()
        for storage, runs in self._first_runs.items():
            self._first_runs[storage] = {line: run for line, run in runs.items() if run is not cell}


def _running_cell() -> FrameType | None:
    """A script's own `exec` or `eval`, which shares its globals, is not a cell."""
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        code, caller = frame.f_code, frame.f_back
        is_top_level = code.co_name.startswith(("<module>", "<cell line"))
        if is_top_level and (caller is None or caller.f_globals is not frame.f_globals):
            return None if code.co_filename.startswith(_PROMPTS) else frame
        frame = caller
    return None
