"""Runs a function in a child process, so that a crash or a hang there loses nothing else.

The child is forked. It starts in milliseconds, and it sees closures and a notebook's globals.
"""

from __future__ import annotations

import faulthandler
import math
import multiprocessing
import os
import signal
import sys
import threading
import time
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from typing import Generic, TypeVar

from hcl.support.errors import HCLError

T = TypeVar("T")

_POLL_SECONDS = 0.2
_LONGEST_ALARM = 10**6
# No other child may inherit the writing end of a pipe, or the parent would not see it close.
_FORKING = threading.Lock()


@dataclass(frozen=True)
class Lost:
    """Why a child gave no result."""

    status: str
    message: str


class Child(Generic[T]):
    def __init__(self, work: Callable[[], T], timeout: float) -> None:
        self._timeout, self.start = timeout, time.monotonic()
        context, parent = multiprocessing.get_context("fork"), multiprocessing.current_process()
        with _FORKING, warnings.catch_warnings():
            # Python warns about locks that other threads may hold. At worst, the child times out.
            warnings.simplefilter("ignore", DeprecationWarning)
            # Dask's workers are daemons, which may have no children lest these become orphans.
            # Ours end with their parent.
            was_daemon, parent.daemon = parent.daemon, False
            self.pipe, theirs = context.Pipe(duplex=False)
            self._process = context.Process(target=_serve, args=(work, theirs, timeout))
            try:
                self._process.start()
            except OSError as error:
                raise HCLError(f"cannot start a process for a trial: {error.strerror}") from None
            finally:
                parent.daemon = was_daemon
                theirs.close()

    @property
    def has_ended(self) -> bool:
        return self.pipe.poll() or time.monotonic() - self.start > self._timeout

    def result(self) -> T | Lost:
        """Waits until the child answers, dies or runs out of time."""
        try:
            if is_ready := self.pipe.poll(
                min(self.start + self._timeout - time.monotonic(), _LONGEST_ALARM)
            ):
                with suppress(EOFError, OSError):
                    answer: T = self.pipe.recv()
                    return answer
                # The pipe may close a moment before the process exits.
                self._process.join(_POLL_SECONDS)
        finally:
            self.stop()
        code = self._process.exitcode or 0
        if not is_ready or code == -signal.SIGALRM:
            return Lost("timed out", f"it was stopped after {self._timeout:.3g} s")
        cause = signal.strsignal(-code) if code < 0 else f"exit status {code}"
        return Lost("crashed", f"its process ended: {cause}")

    def stop(self) -> None:
        """Kills the child and any processes that it started."""
        if not self.pipe.closed and self._process.pid:
            self.pipe.close()
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.kill()
            self._process.join()


def wait_for_any(children: Sequence[Child[T]]) -> None:
    """Returns when one of them has ended, or after a moment."""
    wait([child.pipe for child in children], _POLL_SECONDS)


def _serve(work: Callable[[], object], pipe: Connection, timeout: float) -> None:
    # Ctrl-C is for the parent, which then stops its children.
    os.setpgid(0, 0)
    signal.set_wakeup_fd(-1)
    faulthandler.disable()
    null = os.open(os.devnull, os.O_RDWR)
    for stream in range(3):
        os.dup2(null, stream)
    sys.stdout = sys.stderr = os.fdopen(null, "w", errors="replace")
    # A parent that is killed cannot stop its children. The alarm also ends code that holds the GIL.
    threading.Thread(target=_end_with_parent, daemon=True).start()
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.alarm(math.ceil(min(timeout, _LONGEST_ALARM)) + 1)
    pipe.send(work())


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os.killpg(0, signal.SIGKILL)
