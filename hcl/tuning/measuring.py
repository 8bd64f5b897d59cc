"""Runs a built schedule on example inputs: its figures, and how far its results are off."""

from __future__ import annotations

import copy
import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from hcl.driver.build import build
from hcl.driver.inputs import example_run, named_arrays
from hcl.ir.module import Module
from hcl.ir.walk import buffers_read, buffers_written
from hcl.lang.arrays import Array
from hcl.runtime.executable import Executable
from hcl.support.errors import APIError

# Takes the values of one output, and those that count as exact.
Metric: TypeAlias = Callable[[NDArray[Any], NDArray[Any]], float]

# Past the time after which a short program is optimised.
_TIMING_SECONDS = 0.06
# No more calls are spent on a schedule that is this many times slower than the best.
_HOPELESS = 1.5
_BURST_SECONDS, _LEAST_TURNS = 0.01, 3


@dataclass(frozen=True)
class Example:
    """Each argument before and after a call of an unscheduled program."""

    digest: str
    before: Sequence[Array]
    after: Sequence[Array]

    @staticmethod
    def of(program: Module, digest: str, inputs: Mapping[str, object], seed: int) -> Example:
        reference = build(program)
        given = named_arrays(reference.module.params, inputs)
        return Example(digest, *example_run(reference, given, seed))

    def converted(self, program: Module) -> dict[int, Array]:
        """The same inputs, in the types of another program."""
        shapes = [each.cells.shape for each in self.before]
        if (own := [param.shape for param in program.params]) != shapes:
            raise APIError(f"its parameters have the shapes {own}, and the reference's {shapes}")
        pairs = zip(program.params, self.before, strict=True)
        return {param.id: Array(array.asnumpy(), param.dtype) for param, array in pairs}


def largest_difference(actual: NDArray[Any], exact: NDArray[Any]) -> float:
    actual, exact = actual.astype(np.float64), exact.astype(np.float64)
    differs = (actual != exact) & ~(np.isnan(actual) & np.isnan(exact))
    return float(np.abs(actual[differs] - exact[differs]).max(initial=0))


def error_of(program: Module, actual: Sequence[Array], exact: Example, metric: Metric) -> float:
    """That of the worst output."""
    written = buffers_written(program.body)
    errors = [
        float(metric(got.asnumpy(), want.asnumpy()))
        for param, got, want in zip(program.params, actual, exact.after, strict=True)
        if param.id in written
    ]
    return math.inf if any(map(math.isnan, errors)) else max(errors, default=0.0)


def simulated_figures(report: Mapping[str, Any]) -> dict[str, float]:
    if "scratchpad" in report:
        own = {
            "scratchpad_bytes": report["scratchpad"]["peak_bytes"],
            "dram_bytes": report["dram"]["read_bytes"] + report["dram"]["write_bytes"],
        }
    else:
        own = {key: report["resources"][key] for key in ("bram_18k", "uram", "dsp")}
    held = sum(row["bytes"] for row in report["buffers"] if row["space"] != "host")
    return {"cycles": report["cycles"], **own, "bytes": held}


class Stopwatch:
    """Times calls of native code, each from the same inputs."""

    def __init__(self, built: Executable, program: Module, before: Sequence[Array]) -> None:
        self._built, self.shortest = built, math.inf
        read, written = buffers_read(program.body), buffers_written(program.body)
        pairs = list(zip(program.params, before, strict=True))
        self.arguments = [copy.deepcopy(array) for _, array in pairs]
        self._updated = [
            (argument.cells, array.cells)
            for argument, (param, array) in zip(self.arguments, pairs, strict=True)
            if param.id in read and param.id in written
        ]

    def call(self) -> float:
        for cells, original in self._updated:
            cells[...] = original
        start = time.perf_counter()
        self._built(*self.arguments)
        self.shortest = min(self.shortest, taken := time.perf_counter() - start)
        return taken

    def run_for(self, seconds: float) -> None:
        end = time.perf_counter() + seconds
        self.call()
        while time.perf_counter() < end:
            self.call()

    def measure(self, to_beat: float) -> float:
        """Other work on the machine only ever adds time, so the shortest call counts."""
        # The first call, which gave the results, may have taken twice as long as the next.
        if self.shortest < max(2 * _HOPELESS * to_beat, _TIMING_SECONDS):
            self.run_for(_TIMING_SECONDS)
        if self.shortest < _HOPELESS * to_beat:
            self.run_for(_TIMING_SECONDS)
        return self.shortest


def in_turns(watches: Sequence[Stopwatch], until: float) -> list[float]:
    """Taking turns, so that whatever else the machine does slows each alike."""
    for watch in watches:
        watch.run_for(_TIMING_SECONDS)
    turns = 0
    while (turns := turns + 1) <= _LEAST_TURNS or time.monotonic() < until:
        for watch in watches:
            watch.run_for(_BURST_SECONDS)
    return [watch.shortest for watch in watches]
