"""Runs cases in forked processes, so that a crash or a hang is reported with its seed."""

import gc
import multiprocessing
import signal
import time
from multiprocessing.connection import wait

from tests.fuzz.case import Failure, Outcome, run_case

# Of CPU time, so that a busy machine makes no hangs. A case that only waits gets this much longer.
TIME_LIMIT_SECONDS = 30
_PATIENCE = 10


def _serve(connection, time_limit):
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # Passes make many short-lived nodes and few cycles.
    gc.set_threshold(50_000)
    while True:
        seed, calls = connection.recv()
        signal.setitimer(signal.ITIMER_PROF, time_limit)
        connection.send(run_case(seed, calls, connection.send))


class Worker:
    """Runs one case at a time, and starts afresh after a failure that ends its process."""

    def __init__(self, time_limit=TIME_LIMIT_SECONDS):
        self._time_limit, self._process = time_limit, None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._stop()

    def _stop(self):
        if self._process is not None:
            self._process.kill()
            self._process.join()
            self.connection.close()
            self._process = None

    def begin(self, seed, calls=None):
        if self._process is None:
            # A fork inherits the faults that a test has planted.
            context = multiprocessing.get_context("fork")
            self.connection, theirs = context.Pipe()
            self._process = context.Process(
                target=_serve, args=(theirs, self._time_limit), daemon=True
            )
            self._process.start()
            theirs.close()
        self._partial, self.deadline = (
            Outcome(seed),
            time.monotonic() + _PATIENCE * self._time_limit,
        )
        self.connection.send((seed, calls))

    def poll(self):
        """The outcome of the running case, once there is one."""
        try:
            while self.connection.poll():
                if isinstance(message := self.connection.recv(), Outcome):
                    return message
                self._partial.calls.append(message)
        except (EOFError, ConnectionError):
            self._process.join()
            code = self._process.exitcode
            if code == -signal.SIGPROF:
                return self._abandon("hang")
            return self._abandon(f"crash: {signal.Signals(-code).name if code < 0 else code}")
        return self._abandon("hang") if time.monotonic() >= self.deadline else None

    def _abandon(self, cause):
        self._stop()
        self._partial.failure = Failure(cause)
        return self._partial

    def run(self, seed, calls=None):
        self.begin(seed, calls)
        return next_outcome([self])[1]


def next_outcome(workers):
    """Waits for one of some busy workers to finish, and returns it with its outcome."""
    while True:
        patience = min(worker.deadline for worker in workers) - time.monotonic()
        wait([worker.connection for worker in workers], max(patience, 0))
        for worker in workers:
            if outcome := worker.poll():
                return worker, outcome
