"""Notices a notebook's cell that is run twice, where that would change a tensor twice."""

from __future__ import annotations

import sys
from types import CodeType, FrameType

from hcl.ir.errors import APIError
from hcl.trace.nodes import Storage


class Reruns:
    """A loop runs one line many times in one frame. A second run of a cell has a new frame."""

    def __init__(self) -> None:
        self._first_runs: dict[tuple[Storage, CodeType, int], FrameType] = {}

    def note_store(self, storage: Storage) -> None:
        frame = sys._getframe()
        while not _is_top_level(frame):
            if frame.f_back is None:
                return
            frame = frame.f_back
        if self._first_runs.setdefault((storage, frame.f_code, frame.f_lineno), frame) is not frame:
            raise APIError(
                f"this cell has already been run, and would now change {storage.name} twice; run "
                "the cells again from hcl.init(), or put the program in a function and pass that "
                "to hcl.create_schedule"
            )


def _is_top_level(frame: FrameType) -> bool:
    return frame.f_code.co_name.startswith(("<module>", "<cell line"))
