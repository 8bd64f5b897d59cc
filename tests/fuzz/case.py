"""One case: make the calls, build for each target, and check all that can be checked."""

import math
import random
import tempfile
import traceback
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from unittest.mock import patch

import numpy as np

import hcl
from hcl.ir.directives import Layout, Stream
from hcl.ir.interpreter import Interpreter
from hcl.ir.verifier import verify_module
from hcl.ir.walk import path_to, walk
from hcl.passes import pipeline
from hcl.passes.analysis.sets import TooComplexError
from tests.fuzz.calls import Script
from tests.fuzz.legality import JUDGED, is_legal
from tests.fuzz.npus import draw_npu, lower_for_npu
from tests.fuzz.programs import draw_inputs, trace
from tests.fuzz.schedules import Drawer
from tests.fuzz.traffic import FetchTracer, predicted_counts, promised_reads

# The share of the cases that gets each slow check.
_SHARES = {
    "optimizer": 0.1,
    "isl counts": 0.25,
    "round trips": 0.05,
    "unscheduled npu": 0.1,
    "npu": 0.4,
}
# A guard or an index that depends on data may hide a conflict from one set of inputs.
_INPUTS_TO_FIND_A_CONFLICT = 4
_NPU_UNITS = ("dram", "array", "vector", "scalar")


@dataclass(frozen=True)
class Failure:
    # Failures with one cause are likely to be one bug.
    cause: str
    detail: str = ""


@dataclass
class Outcome:
    seed: int
    calls: list = field(default_factory=list)
    # For each call, its label and whether it was accepted and then built.
    requests: list = field(default_factory=list)
    # For each request that brute force finds legal, its label and its refusal, if any.
    legal: list = field(default_factory=list)
    checks: list = field(default_factory=list)
    printed: str = ""
    is_accepted: bool = False
    failure: Failure | None = None


class _MismatchError(Exception):
    pass


def run_case(seed, calls=None, announce=lambda call: None):
    """`calls` stand in for the seed's own. Each is announced before it can crash or hang."""
    case = _Case(seed)
    try:
        with _verified_passes():
            case.run(calls, announce)
    except _MismatchError as error:
        case.outcome.failure = Failure(*error.args)
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        where = "; ".join([f"{Path(frame.filename).name}:{frame.name}", *_notes(error)])
        cause = f"{case.activity}: {type(error).__name__} in {where}"
        case.outcome.failure = Failure(cause, "".join(traceback.format_exception(error, limit=-6)))
    return case.outcome


def _notes(error):
    return getattr(error, "__notes__", [])


def _verified_passes():
    """Targets share their first passes, so each runs, and is verified, once for each input."""

    def verified(name, run):
        history = []

        def checked(module):
            for earlier, result in history:
                if earlier.body is module.body and earlier == module:
                    return result
            result = run(module)
            try:
                if result != module:
                    verify_module(result)
            except hcl.IRError as error:
                error.add_note(f"after {name}")
                raise
            history.append((module, result))
            return result

        return checked

    return patch.dict(pipeline.PASSES, {n: verified(n, run) for n, run in pipeline.PASSES.items()})


@contextmanager
def _optimizer(is_on):
    """On, small programs get LLVM's optimiser and threads. Off, they compile quickly."""
    with ExitStack() as stack:
        least = 0 if is_on else math.inf
        stack.enter_context(patch("hcl.codegen.cpu.kernel._LEAST_OPTIMIZED_REPETITIONS", least))
        if is_on:
            stack.enter_context(patch("hcl.codegen.cpu.emitter._LEAST_PARALLEL_WORK", 0))
            stack.enter_context(patch("hcl.passes.analysis.work._LEAST_HOT_REPETITIONS", 0))
        yield


class _Case:
    def __init__(self, seed):
        self.seed, self.outcome, self.activity = seed, Outcome(seed), "trace"
        rng = random.Random(f"checks {seed}")
        self.extras = {name for name, share in _SHARES.items() if rng.random() < share}

    def run(self, calls, announce):
        outcome = self.outcome
        schedule, self.gathered = trace(self.seed)
        self.unscheduled, script = schedule.module, Script(schedule)
        self.inputs = draw_inputs(schedule.module, self.seed)
        accepted = []
        for call in Drawer(script, self.seed) if calls is None else calls:
            if script.can_make(call):
                announce(call)
                outcome.calls.append(call)
                self.activity = call.label
                if self.attempt(script, call):
                    accepted.append((call, schedule.module, str(schedule)))
                    outcome.printed = str(schedule)
                else:
                    outcome.requests.append((call.label, False))
                self.activity = "draw"

        # When lowering refuses, the calls before the one at fault are still a schedule to test.
        culprit = None
        while accepted and not (builds := self.build(accepted[-1][1])):
            culprit = accepted.pop()[0]
        outcome.requests += [(call.label, True) for call, _, _ in accepted]
        outcome.requests += [(culprit.label, False)] if culprit else []
        if not accepted:
            return
        outcome.is_accepted, outcome.printed = True, accepted[-1][2]
        try:
            self.check_runs(accepted[-1][1], *builds)
        except hcl.DeadlockError:
            # Only a depth that the schedule chose may be too small.
            if not any(stream.depth for stream in accepted[-1][1].directives_of(Stream)):
                raise
        if "npu" in self.extras:
            self.check_npu(accepted[-1][1])
        if "unscheduled npu" in self.extras:
            self.check_npu(self.unscheduled)
        if "round trips" in self.extras:
            self.check_round_trips([call for call, _, _ in accepted], builds)

    def attempt(self, script, call):
        schedule = script.schedule
        module, printed = schedule.module, str(schedule)
        loops = [script.loop_id(call.stage, axis) for axis in call.axes]
        refusal = None
        try:
            script.make(call)
        except hcl.ScheduleError as error:
            refusal = error.message
            if schedule.module != module or str(schedule) != printed:
                raise _MismatchError(f"{call.label}: a refusal changed the schedule") from error
        else:
            verify_module(schedule.module)
            if None in loops:
                raise _MismatchError(f"{call.label}: accepted a loop that is gone", str(call))
        if call.label in JUDGED and None not in loops:
            self.judge(module, call, loops, refusal)
        return refusal is None

    def judge(self, module, call, loops, refusal):
        if refusal and call.label == "vectorize" and _nest_has_vectors(module, loops[0]):
            return
        variants = range(_INPUTS_TO_FIND_A_CONFLICT if refusal else 1)
        inputs = (draw_inputs(module, self.seed, variant) for variant in variants)
        if all(is_legal(module, call.label, loops, call.factors, each) for each in inputs):
            self.outcome.legal.append((call.label, refusal))
        elif refusal is None:
            raise _MismatchError(f"{call.label}: accepted, but illegal by enumeration", str(call))

    def build(self, module):
        try:
            self.activity = "build for fpga-sim"
            with _optimizer(False):
                simulator = hcl.build(module, "fpga-sim")
            self.activity = "build for cpu"
            with _optimizer("optimizer" in self.extras):
                return simulator, hcl.build(module, "cpu")
        except hcl.ScheduleError:
            return None

    def results(self, name, module, run):
        """Each parameter's final value, flat and in the unscheduled program's order."""
        self.activity = f"run on {name}"
        layouts = [_layout(module, param) for param in self.unscheduled.params]
        arrays = [cells[at].copy() for cells, at in zip(self.inputs, layouts, strict=True)]
        run(arrays)
        return [a.ravel()[at.argsort(None)] for a, at in zip(arrays, layouts, strict=True)]

    def compare(self, name, module, run):
        results = self.results(name, module, run)
        for param, got, want in zip(module.params, results, self.expected, strict=True):
            if not np.array_equal(got, want):
                detail = f"{param.name} is\n{got}\nand should be\n{want}"
                raise _MismatchError(f"wrong value on {name}", detail)

    def check_runs(self, scheduled, simulator, cpu):
        plain, lowered = self.unscheduled, simulator.module
        self.expected = self.results("the oracle", plain, Interpreter(plain).run)
        has_reuse = any(buffer.kind == "reuse" for buffer in lowered.buffers.values())
        # The "interpreter" target runs this same lowered module, but keeps its counts to itself.
        promised = promised_reads(scheduled, self.gathered)
        interpreter = FetchTracer(lowered, promised) if has_reuse else Interpreter(lowered)
        self.compare("interpreter", scheduled, interpreter.run)
        self.compare("fpga-sim", scheduled, lambda arrays: simulator(*arrays))
        self.compare("cpu", scheduled, lambda arrays: cpu(*arrays))
        self.outcome.checks += sorted(self.extras) + ["single fetch"] * has_reuse
        if has_reuse and interpreter.refetches:
            raise _MismatchError("fetched twice in one sweep", interpreter.refetches[0])

        self.activity = "count"
        accounts = {"fpga-sim": _reported_counts(simulator)}
        if "isl counts" in self.extras:
            try:
                accounts["isl"] = predicted_counts(lowered)
            except TooComplexError:
                self.outcome.checks.remove("isl counts")
        for name, account in accounts.items():
            _compare_counts(name, account, interpreter)

    def check_npu(self, module):
        self.activity = "build for npu-sim"
        with _optimizer("optimizer" in self.extras):
            simulator = hcl.build(lower_for_npu(module, draw_npu(self.seed)), "npu-sim")
        lowered = simulator.module
        interpreter = Interpreter(lowered)
        self.compare("interpreter, lowered for an NPU", module, interpreter.run)
        self.compare("npu-sim", module, lambda arrays: simulator(*arrays))
        _compare_counts("npu-sim", _reported_counts(simulator), interpreter)
        report = simulator.report().to_dict()
        for stage in report["stages"]:
            if any(stage[f"{unit}_cycles"] > stage["cycles"] for unit in _NPU_UNITS):
                raise _MismatchError("a unit is busy for longer than its stage takes", str(stage))
        tiles = (row for row in report["buffers"] if row["kind"] == "tile")
        is_refilled = any(row["writes"] > 2 * math.prod(row["shape"]) for row in tiles)
        self.outcome.checks += ["npu, many tiles"] * is_refilled
        if "round trips" in self.extras and hcl.parse(str(lowered)) != lowered:
            raise _MismatchError("a module parses back to another", str(lowered))

    def check_round_trips(self, calls, builds):
        self.activity = "round trip"
        script = Script(trace(self.seed)[0])
        for call in calls:
            script.make(call)
        schedule = script.schedule
        for module in (schedule.module, *(built.module for built in builds)):
            if hcl.parse(str(module)) != module:
                raise _MismatchError("a module parses back to another", str(module))
        with tempfile.TemporaryDirectory() as folder:
            schedule.save(path := Path(folder, "schedule.json"))
            replayed = trace(self.seed)[0].replay(path)
        executed = trace(self.seed)[0]
        exec(str(schedule), {"s": executed, "hcl": hcl})
        for name, copy in (("saved file", replayed), ("printed text", executed)):
            if copy.module != schedule.module or str(copy) != str(schedule):
                raise _MismatchError(f"a schedule's {name} gives another", f"{copy}\n{copy.module}")


def _reported_counts(simulator):
    rows = simulator.report().to_dict()["buffers"]
    return {row["id"]: (row["reads"], row["writes"]) for row in rows}


def _compare_counts(name, account, interpreter):
    for buffer, counts in account.items():
        if counts != (counted := (interpreter.reads[buffer], interpreter.writes[buffer])):
            raise _MismatchError(
                f"{name} and the interpreter count differently",
                f"(reads, writes) of {interpreter.module.buffers[buffer].name}: {counts} by "
                f"{name}, {counted} by the interpreter",
            )


def _layout(module, param):
    """Which element the caller puts where, after `reshape` and `reform`."""
    places = np.arange(param.size).reshape(param.shape)
    for layout in module.directives_of(Layout):
        if layout.buffer == param.id:
            places = (
                places.transpose(layout.order) if layout.order else places.reshape(layout.shape)
            )
    return places


def _nest_has_vectors(module, loop_id):
    """A nest has one set of lanes, whatever its dependences."""
    nest = (*path_to(module.body, loop_id), *walk(module.loops[loop_id].body))
    others = (stmt for stmt in nest if hasattr(stmt, "hint") and stmt.id != loop_id)
    return any(stmt.hint("vectorize") for stmt in others)
