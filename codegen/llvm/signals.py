"""Lets Python's signal handlers run, and raise, while the main thread is in compiled code.

No handler is installed or replaced. A thread requests a poll ten times a second. The code then
calls back into Python, which handles pending signals as it does between any two statements.
"""

from __future__ import annotations

import _thread
import ctypes
import os
import threading
import time
from collections.abc import Callable, Generator
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeAlias

from hcl.codegen.llvm.abi import Slot

State: TypeAlias = "ctypes.Array[ctypes.c_int64]"

_SECONDS_BETWEEN_POLLS = 0.1
_IDLE_TURNS = 10
_POLL_REQUEST = int(Slot.POLL_REQUEST)
_CALLBACK = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p)


@dataclass
class Listener:
    """What compiled code calls: with the address of a record to output, or with null to poll."""

    receive: Callable[[int], None] | None = None
    # It cannot unwind through native code, so the caller raises it once that has returned.
    error: BaseException | None = None

    def callback(self) -> ctypes.c_void_p:
        """Valid for as long as it is kept."""
        next(served := self._serve())
        return ctypes.cast(_CALLBACK(served.send), ctypes.c_void_p)

    def _serve(self) -> Generator[int, int | None, None]:
        """A handler can raise before a function's first line. A generator resumes inside `try`."""
        try:
            while True:
                if (record := (yield 0)) and self.receive:
                    self.receive(record)
        except GeneratorExit:
            raise
        except BaseException as error:
            self.error = error
        yield 1


class _Watcher:
    """Requests polls from a thread, which ends when no code has run for a second."""

    def __init__(self) -> None:
        self.reset(threading.main_thread().ident or 0)

    def reset(self, main_thread: int) -> None:
        self._main_thread, self._is_running = main_thread, False
        self._state: State | None = None

    def run(self, entry: Callable[[State], None], state: State) -> None:
        if _thread.get_ident() != self._main_thread:
            entry(state)
            return
        # A handler may itself call a built module.
        outer = self._state
        try:
            self._state = state
            if not self._is_running:
                # If no thread can start, the run goes ahead and cannot be interrupted.
                with suppress(RuntimeError):
                    _thread.start_new_thread(self._request_polls, ())
                    self._is_running = True
            entry(state)
        finally:
            self._state = outer

    def _request_polls(self) -> None:
        idle = 0
        while idle < _IDLE_TURNS:
            time.sleep(_SECONDS_BETWEEN_POLLS)
            idle += 1
            # Set before the last check, so a run that starts now is seen or starts a new thread.
            self._is_running = idle < _IDLE_TURNS
            if (state := self._state) is not None:
                state[_POLL_REQUEST], idle, self._is_running = self._main_thread, 0, True


_WATCHER = _Watcher()
run_watched = _WATCHER.run
os.register_at_fork(after_in_child=lambda: _WATCHER.reset(_thread.get_ident()))
