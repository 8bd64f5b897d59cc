"""Runs rounds in forked processes, so that a crash or a hang is reported with its trial."""

import gc
import multiprocessing
import os
import signal
import time
from dataclasses import replace
from multiprocessing.connection import wait

from tests.fuzz.rounds import Failure, Outcome, Trial, run_round, run_trial

# Of CPU time for one case, so that a busy machine makes no hangs. Waiting may take far longer.
TIME_LIMIT_SECONDS = 30
_PATIENCE = 20


def _serve(connection, time_limit):
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # Passes make many short-lived nodes and few cycles.
    gc.set_threshold(200_000, 20, 100)

    def announce(trial):
        signal.setitimer(signal.ITIMER_PROF, time_limit)
        connection.send(trial)

    while True:
        job, start = connection.recv(), _cpu_seconds()
        outcome = (run_trial if isinstance(job, Trial) else run_round)(job, announce)
        connection.send(replace(outcome, seconds=_cpu_seconds() - start))


def _cpu_seconds():
    return sum(os.times()[:4])


class Worker:
    """Runs one job at a time, and starts afresh after a failure that ends its process."""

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

    def begin(self, job):
        if self._process is None:
            # A fork inherits the faults that a test has planted.
            context = multiprocessing.get_context("fork")
            self.connection, theirs = context.Pipe()
            self._process = context.Process(
                target=_serve, args=(theirs, self._time_limit), daemon=True
            )
            self._process.start()
            theirs.close()
        self._number = job.seed if isinstance(job, Trial) else job
        self._note(Trial(self._number))
        self.connection.send(job)

    def _note(self, trial):
        self._trial, self.deadline = trial, time.monotonic() + _PATIENCE * self._time_limit

    def poll(self):
        """The outcome of the running job, once there is one."""
        try:
            while self.connection.poll():
                if isinstance(message := self.connection.recv(), Outcome):
                    return message
                self._note(message)
        except (EOFError, ConnectionError):
            self._process.join()
            code = self._process.exitcode
            if code == -signal.SIGPROF:
                return self._abandon("hang")
            return self._abandon(f"crash: {signal.Signals(-code).name if code < 0 else code}")
        return self._abandon("hang") if time.monotonic() >= self.deadline else None

    def _abandon(self, cause):
        self._stop()
        return Outcome(self._number, failures=[Failure(self._trial, cause)])

    def run(self, job):
        self.begin(job)
        return next_outcome([self])[1]


def next_outcome(workers):
    """Waits for one of some busy workers to finish, and returns it with its outcome."""
    while True:
        patience = min(worker.deadline for worker in workers) - time.monotonic()
        wait([worker.connection for worker in workers], max(patience, 0))
        for worker in workers:
            if outcome := worker.poll():
                return worker, outcome
