"""What every trial of one search does: make a schedule, run it, check it and measure it."""

from __future__ import annotations

import copy
import hashlib
import math
import pkgutil
import time
import traceback
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from importlib import import_module
from typing import Any

from hcl.auto import planned
from hcl.devices.platforms import DeviceLike
from hcl.driver.build import build
from hcl.driver.inputs import example_run
from hcl.driver.modules import unscheduled
from hcl.driver.verify import check_same
from hcl.ir.module import Module
from hcl.lang.types import config
from hcl.runtime.executable import Executable
from hcl.schedule import saved
from hcl.schedule.schedule import Schedule
from hcl.support.errors import APIError, HCLError
from hcl.support.source import Location
from hcl.tuning import measuring
from hcl.tuning.measuring import Example, Metric, Stopwatch
from hcl.tuning.trials import Decision, Trial, Wishes, decide, labels


@dataclass(frozen=True)
class Task:
    number: int
    wishes: Wishes
    timeout: float
    # The digests of the modules that need no measuring, and the time of the fastest.
    known: Collection[str] = ()
    to_beat: float = math.inf


@dataclass(frozen=True)
class Outcome:
    trial: Trial
    error: HCLError | None = None
    # Those that it had to make, and that later trials can use.
    examples: Mapping[str, Example] = field(default_factory=dict)


@dataclass(frozen=True)
class Bound:
    most: float
    metric: Metric
    # A schedule, or the values of the knobs that give it.
    reference: Schedule | Mapping[str, object]


def digest_of(module: Module) -> str:
    """Without the first line, which is the version of the text form."""
    text = str(module).partition("\n")[2]
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:32]


@dataclass
class Job:
    # A schedule for the planner to complete, or a function of the knobs.
    source: Schedule | Callable[..., Schedule]
    target: str
    device: DeviceLike | None
    clock_ns: float | None
    knobs: Mapping[str, Sequence[object]]
    inputs: Mapping[str, object]
    bound: Bound | None
    seed: int
    # What `hcl.init` had set, for workers on other machines.
    defaults: Mapping[str, Any] = field(default_factory=config.snapshot)
    # By role: "own" is of the trial's program, and "exact" of the bound's reference.
    examples: dict[str, Example] = field(default_factory=dict)

    @cached_property
    def knob_labels(self) -> dict[str, tuple[str, ...]]:
        return {name: labels(values) for name, values in self.knobs.items()}

    def knob_decisions(self, wishes: Wishes) -> tuple[Decision, ...]:
        return tuple(decide(name, each, wishes) for name, each in self.knob_labels.items())

    def knob_values(self, wishes: Wishes) -> dict[str, object]:
        decisions = self.knob_decisions(wishes)
        return {d.name: self.knobs[d.name][d.options.index(d.taken)] for d in decisions}

    def schedule_of(self, trial: Trial) -> Schedule:
        if not isinstance(self.source, Schedule):
            return self._called(self.knob_values(trial.wishes))
        schedule = Schedule(self.source._state.program)
        saved.replay(schedule, trial.calls, f"trial {trial.number}")
        return schedule

    def _called(self, values: Mapping[str, object]) -> Schedule:
        assert not isinstance(self.source, Schedule)
        if not isinstance(schedule := self.source(**values), Schedule):
            raise APIError(f"the function gives a {type(schedule).__name__}, not a schedule")
        return schedule

    def _made(self, wishes: Wishes, met: list[Decision]) -> Schedule:
        if not isinstance(self.source, Schedule):
            met += self.knob_decisions(wishes)
            return self._called(self.knob_values(wishes))

        def chooser(name: str, options: Sequence[object]) -> int:
            met.append(decision := decide(name, labels(options), wishes))
            return decision.options.index(decision.taken)

        return planned(self.source, self.target, self.device, self.clock_ns, chooser)

    def run(self, task: Task) -> Outcome:
        """In a process of its own."""
        start, met, had = time.monotonic(), list[Decision](), set(self.examples)
        trial, fault = Trial(task.number, "failed", task.wishes), None
        try:
            self._make_reference()
            vars(config).update(self.defaults)
            schedule = self._made(task.wishes, met)
            trial = replace(trial, digest=digest_of(schedule.module), calls=schedule._state.calls)
            if trial.digest in task.known:
                trial = replace(trial, status="repeat", calls=())
            else:
                trial = self._measured(trial, schedule, task.to_beat)
        except BaseException as error:
            fault = as_hcl_error(error)
            trial = replace(trial, message=fault.message)
        trial = replace(trial, decisions=tuple(met), duration=time.monotonic() - start)
        made = {role: each for role, each in self.examples.items() if role not in had}
        return Outcome(trial, fault, made)

    def reference(self) -> Example | HCLError:
        """In a process of its own."""
        try:
            self._make_reference()
        except BaseException as error:
            return as_hcl_error(error)
        return self.examples["exact"]

    def _make_reference(self) -> None:
        if self.bound is not None and "exact" not in self.examples:
            vars(config).update(self.defaults)
            given = self.bound.reference
            program = unscheduled(given if isinstance(given, Schedule) else self._called(given))
            self.examples["exact"] = Example.of(program, digest_of(program), self.inputs, self.seed)

    def _example(self, program: Module) -> Example:
        digest, own = digest_of(program), self.examples.get("own")
        if own is not None and own.digest == digest:
            return own
        if (exact := self.examples.get("exact")) is None:
            own = Example.of(program, digest, self.inputs, self.seed)
        else:
            reference = build(program)
            own = Example(digest, *example_run(reference, exact.converted(reference.module)))
        self.examples["own"] = own
        return own

    def _measured(self, trial: Trial, schedule: Schedule, to_beat: float) -> Trial:
        built: Executable = build(schedule, self.target, device=self.device, clock_ns=self.clock_ns)
        example = self._example(program := unscheduled(schedule))
        if self.target == "cpu":
            (watch := Stopwatch(built, program, example.before)).call()
            results = watch.arguments
        else:
            built(*(results := copy.deepcopy(list(example.before))))
        for param, got, want in zip(program.params, results, example.after, strict=True):
            check_same(param, got, want, self.target)
        figures, status, message = dict[str, float](), "ok", ""
        if self.bound is not None:
            error = measuring.error_of(program, results, self.examples["exact"], self.bound.metric)
            figures["error"] = error
            if error > self.bound.most:
                status, message = "too inexact", f"its error is {error:.3g}"
        if self.target == "cpu":
            figures["seconds"] = watch.measure(to_beat)
        else:
            figures |= measuring.simulated_figures(report := built.report().to_dict())
            if not report.get("resources", {}).get("fits", True):
                status, message = "too large", report["notes"][0]
        return replace(trial, status=status, figures=figures, message=message)

    def digest_now(self, trial: Trial) -> str:
        """In a process of its own."""
        vars(config).update(self.defaults)
        return digest_of(self.schedule_of(trial).module)

    def retime(self, trials: Sequence[Trial], seconds: float) -> list[float]:
        """In a process of its own."""
        until, watches = time.monotonic() + seconds, []
        for trial in trials:
            vars(config).update(self.defaults)
            program = unscheduled(schedule := self.schedule_of(trial))
            self._make_reference()
            watches.append(Stopwatch(build(schedule), program, self._example(program).before))
        return measuring.in_turns(watches, until)


def as_hcl_error(error: BaseException) -> HCLError:
    """One that can be sent to another process, at the line of the user's code that raised it."""
    if isinstance(error, HCLError) and type(error).__module__.startswith("hcl."):
        return error
    frames = traceback.walk_tb(error.__traceback__)
    own = [
        Location(frame.f_code.co_filename, line)
        for frame, line in frames
        if not str(frame.f_globals.get("__name__")).startswith("hcl.")
    ]
    return HCLError(f"{type(error).__name__}: {error}", own[0] if own else None)


@cache
def warm_up() -> None:
    """Loads the whole compiler, which each trial would otherwise load again."""
    for package in map(import_module, ("hcl.auto", "hcl.passes", "hcl.codegen", "hcl.targets")):
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            if not module.name.startswith(("hcl.codegen.hls", "hcl.codegen.mlir")):
                import_module(module.name)
    build(Module("empty", (), (), 1))()
