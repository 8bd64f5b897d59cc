"""The loop of a search: start trials while the budget lasts, and record each as it ends."""

from __future__ import annotations

import math
import statistics
import time
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from typing import Any

from hcl.support.errors import HCLError
from hcl.targets.table import GOALS
from hcl.tuning.isolation import Lost
from hcl.tuning.job import Job, Outcome, Task
from hcl.tuning.proposals import Proposals
from hcl.tuning.results import Tuning, time_text
from hcl.tuning.runners import Runner
from hcl.tuning.store import Store
from hcl.tuning.trials import MEASURED, Trial

# With no timeout given, a trial gets this long at first, and then a multiple of the usual time.
_FIRST_TIMEOUT, _TIMEOUT_FACTOR = 300.0, 10
_LEAST_TIMEOUT = {"cpu": 10.0, "fpga-sim": 60.0, "npu-sim": 60.0}
# On a CPU the fastest trials are timed again at the end, since the first may have been lucky.
_FINALISTS, _CLOSE = 6, 1.25
_FINAL_SHARE = 0.08


@dataclass(frozen=True)
class Budget:
    seconds: float
    trials: float
    timeout: float | None


class Search:
    def __init__(self, job: Job, budget: Budget, runner: Runner, store: Store | None) -> None:
        self._job, self._budget, self._runner, self._store = job, budget, runner, store
        self._proposals = Proposals(job.target, job.knob_labels, job.seed)
        self._trials = {trial.number: trial for trial in (store.trials if store else ())}
        self._running: set[int] = set()
        self._first_error: HCLError | None = None
        if store is not None and not self._is_of_this_program():
            store.start_over()
            self._trials.clear()
        for trial in self._trials.values():
            self._proposals.record(trial)

    def _is_of_this_program(self) -> bool:
        """Whether the function behind the knobs still makes what a stored trial says it made."""
        if not (measured := self._measured()) or not self._job.knobs:
            return bool(measured)
        again = partial(Job.digest_now, trial=measured[0])
        return self._runner.call(again, self._timeout(measured)) == measured[0].digest

    def run(self, start: float, bar: Any) -> Tuning:
        if self._job.bound is not None:
            self._run_reference()
        is_timed = self._job.target == "cpu"
        end = start + self._budget.seconds * (1 - _FINAL_SHARE * is_timed)
        # However short the budget, the first trial is finished.
        while time.monotonic() < end or not self._trials:
            self._start_more()
            if not self._running:
                break
            for outcome in self._runner.finished():
                self._record(outcome)
            self._show(bar, start)
        self._runner.abandon()
        if not self._measured():
            first = self._trials[min(self._trials)]
            cause = self._first_error or HCLError(first.message)
            if len(self._trials) == 1 and self._first_error:
                raise cause
            what = f"no trial could be measured; the first of {len(self._trials)}"
            raise HCLError(f"{what} {first.status}: {cause.message}", cause.loc)
        if is_timed:
            # A search that ended early has spent less, and needs less here.
            self._retime(_FINAL_SHARE * min(time.monotonic() - start, self._budget.seconds))
        self._show(bar, start)
        return Tuning(self._job, [self._trials[number] for number in sorted(self._trials)])

    def _run_reference(self) -> None:
        made = self._runner.call(Job.reference, self._timeout([]))
        if isinstance(made, (Lost, HCLError)):
            raise HCLError(
                f"cannot run the reference: {made.message}. Name another with reference= "
                "(--reference)",
                made.loc if isinstance(made, HCLError) else None,
            )
        self._job.examples["exact"] = made

    def _measured(self) -> list[Trial]:
        found = (trial for trial in self._trials.values() if trial.status in MEASURED)
        return sorted(found, key=lambda trial: trial.rank(self._job.target))

    def _start_more(self) -> None:
        capacity = self._runner.capacity
        while len(self._running) < min(capacity, self._budget.trials - len(self._trials)):
            if (wishes := self._proposals.next()) is None:
                return
            number = next(n for n in count() if n not in self._trials and n not in self._running)
            measured = self._measured()
            known = frozenset(trial.digest for trial in measured)
            times = (t.figures.get("seconds", math.inf) for t in measured if t.status == "ok")
            to_beat = min(times, default=math.inf)
            self._runner.start(Task(number, wishes, self._timeout(measured), known, to_beat))
            self._running.add(number)

    def _timeout(self, measured: list[Trial]) -> float:
        if self._budget.timeout is not None or not measured:
            return self._budget.timeout or _FIRST_TIMEOUT
        usual = statistics.median(trial.duration for trial in measured)
        return max(_TIMEOUT_FACTOR * usual, _LEAST_TIMEOUT[self._job.target])

    def _record(self, outcome: Outcome) -> None:
        trial, error = outcome.trial, outcome.error
        # What stops the planner's own schedule, such as an input that faults, stops them all.
        if error and not (self._job.knobs or trial.wishes):
            raise error
        if trial.number == 0:
            self._first_error = error
        if self._store is not None:
            self._store.add(trial)
        self._running.remove(trial.number)
        self._trials[trial.number] = trial
        self._proposals.record(trial)

    def _retime(self, seconds: float) -> None:
        measured = self._measured()
        ranked = [trial for trial in measured if trial.status == "ok"]
        close = [t for t in ranked if t.figures["seconds"] < _CLOSE * ranked[0].figures["seconds"]]
        finalists = close[:_FINALISTS]
        finalists += [t for t in ranked if t.number == 0 and t not in finalists]
        if len(finalists) < 2:
            return
        limit = seconds + len(finalists) * self._timeout(measured)
        times = self._runner.call(partial(Job.retime, trials=finalists, seconds=seconds), limit)
        if not isinstance(times, Lost):
            for trial, taken in zip(finalists, times, strict=True):
                figures = {**trial.figures, "seconds": taken, "retimed": 1}
                self._trials[trial.number] = replace(trial, figures=figures)

    def _show(self, bar: Any, start: float) -> None:
        shares = (
            len(self._trials) / self._budget.trials,
            (time.monotonic() - start) / self._budget.seconds,
        )
        text = f"trials: {len(self._trials)}"
        if (measured := self._measured()) and measured[0].status == "ok":
            goal = GOALS[self._job.target][0]
            text += f", best {time_text(goal, measured[0].figures[goal])}"
        bar.set_postfix_str(text, refresh=False)
        bar.update(min(max(shares), 1) - bar.n)
