"""Runs a function in a process of its own, so that a crash or a hang there loses nothing else.

The process is a fork. It starts in milliseconds, and sees closures and a notebook's globals.
"""

from __future__ import annotations

import faulthandler
import math
import os
import signal
import sys
import threading
import time
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, Pipe, wait
from typing import Generic, NoReturn, TypeVar

from hcl.support.errors import HCLError

T = TypeVar("T")

_POLL_SECONDS = 0.2
_LONGEST_ALARM = 10**6
# No other child may inherit a pipe's writing end, or its closing would go unseen.
_FORKING = threading.Lock()


@dataclass(frozen=True)
class Lost:
    status: str
    message: str


class Child(Generic[T]):
    def __init__(self, work: Callable[[], T], timeout: float) -> None:
        self._timeout, self.start = timeout, time.monotonic()
        parent = os.getpid()
        with _FORKING, warnings.catch_warnings():
            # Python warns of locks that other threads may hold. At worst, the child times out.
            warnings.simplefilter("ignore", DeprecationWarning)
            self.pipe, theirs = Pipe(duplex=False)
            try:
                self._pid = os.fork()
            except OSError as error:
                raise HCLError(f"cannot start a process for a trial: {error.strerror}") from None
            if self._pid:
                theirs.close()
        if not self._pid:
            _serve(work, theirs, parent, timeout)

    @property
    def has_ended(self) -> bool:
        return self.pipe.poll() or time.monotonic() - self.start > self._timeout

    def result(self) -> T | Lost:
        """Waits for it."""
        try:
            while not self.has_ended:
                wait_for_any([self])
            if not self.pipe.poll():
                return Lost("timed out", f"it was stopped after {self._timeout:.3g} s")
            with suppress(EOFError, OSError):
                answer: T = self.pipe.recv()
                return answer
        finally:
            code = self.stop()
        if code == -signal.SIGALRM:
            return Lost("timed out", f"it was stopped after {self._timeout:.3g} s")
        cause = signal.strsignal(-code) if code < 0 else f"exit status {code}"
        return Lost("crashed", f"its process ended: {cause}")

    def stop(self) -> int:
        """Ends it, with whatever it started. Returns its exit code."""
        if self.pipe.closed:
            return 0
        self.pipe.close()
        for kill in (os.killpg, os.kill):
            with suppress(ProcessLookupError, PermissionError):
                kill(self._pid, signal.SIGKILL)
        with suppress(ChildProcessError):
            return os.waitstatus_to_exitcode(os.waitpid(self._pid, 0)[1])
        return 0


def wait_for_any(children: Sequence[Child[T]]) -> None:
    """Returns when one has ended, or after a moment."""
    wait([child.pipe for child in children], _POLL_SECONDS)


def _serve(work: Callable[[], object], pipe: Connection, parent: int, timeout: float) -> NoReturn:
    try:
        # Ctrl-C is for the parent, which then stops its children.
        os.setpgid(0, 0)
        signal.set_wakeup_fd(-1)
        faulthandler.disable()
        null = os.open(os.devnull, os.O_RDWR)
        for stream in range(3):
            os.dup2(null, stream)
        # The old streams are kept alive, since dropping one might flush the parent's text again.
        _inherited = sys.stdout, sys.stderr
        sys.stdout = sys.stderr = os.fdopen(null, "w", errors="replace")
        # A parent that is killed stops nobody. The alarm ends even code that holds the GIL.
        threading.Thread(target=_outlive_nobody, args=(parent,), daemon=True).start()
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(math.ceil(min(timeout, _LONGEST_ALARM)) + 1)
        pipe.send(work())
    finally:
        os._exit(1)


def _outlive_nobody(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(_POLL_SECONDS)
    os.killpg(0, signal.SIGKILL)
