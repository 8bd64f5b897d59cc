"""What a search needs of the place where its trials run, and the local processes that give it."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Protocol, TypeVar

from hcl.tuning.isolation import Child, Lost, wait_for_any
from hcl.tuning.job import Job, Outcome, Task, warm_up
from hcl.tuning.trials import Trial

T = TypeVar("T")


class Runner(Protocol):
    @property
    def capacity(self) -> int:
        """How many trials it can run at once."""

    def start(self, task: Task) -> None: ...

    def finished(self) -> list[Outcome]:
        """Waits a moment for trials to end. It returns each outcome exactly once."""

    def call(self, work: Callable[[Job], T], timeout: float) -> T | Lost:
        """Runs other work as a trial would be run, and waits for it."""

    def abandon(self) -> None:
        """Gives up the trials that still run."""

    def close(self) -> None: ...


def outcome_of(job: Job, task: Task, answer: Outcome | Lost, start: float) -> Outcome:
    if isinstance(answer, Outcome):
        return answer
    trial = Trial(task.number, answer.status, task.requested, job.knob_decisions(task.requested))
    return Outcome(replace(trial, message=answer.message, duration=time.monotonic() - start))


class Processes:
    def __init__(self, job: Job, capacity: int) -> None:
        self._job, self.capacity = job, capacity
        self._running: dict[Child[Outcome], Task] = {}
        warm_up()

    def start(self, task: Task) -> None:
        self._running[Child(partial(self._job.run, task), task.timeout)] = task

    def finished(self) -> list[Outcome]:
        wait_for_any(list(self._running))
        outcomes = []
        for child in [each for each in self._running if each.has_ended]:
            answer = child.result()
            outcomes.append(outcome_of(self._job, self._running.pop(child), answer, child.start))
            self._job.baseline = self._job.baseline or outcomes[-1].baseline
        return outcomes

    def call(self, work: Callable[[Job], T], timeout: float) -> T | Lost:
        return Child(partial(work, self._job), timeout).result()

    def abandon(self) -> None:
        while self._running:
            self._running.popitem()[0].stop()

    close = abandon
