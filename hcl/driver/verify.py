"""Runs a schedule beside its unscheduled program, and compares their results."""

from __future__ import annotations

import copy
import io
import numbers
from collections.abc import Iterable, Mapping, Sequence
from contextlib import redirect_stdout, suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hcl.driver.build import build
from hcl.driver.inputs import Pattern, named_arrays
from hcl.driver.reference import GIVE_INPUTS, Example, InconclusiveError, Reference
from hcl.ir.module import Module
from hcl.ir.types import Float
from hcl.lang.arrays import Array
from hcl.runtime.executable import Executable
from hcl.schedule.schedule import Schedule
from hcl.support.errors import APIError, ScheduleError
from hcl.targets.table import RUNNABLE_TARGETS

# A program that evaluates more expression nodes than this is not run on further inputs.
_MOST_REPEATED_WORK, _MOST_INTERPRETED_WORK = 2e7, 5e4


def verify(
    schedule: Schedule | Module,
    target: str = "fpga-sim",
    *,
    inputs: Mapping[str, object] | None = None,
    seed: int = 0,
    **options: Any,
) -> Executable:
    """Raise at the first result that differs from the unscheduled program's on the CPU.

    Parameters that `inputs` does not name are random. `options` are passed to `build`. Returns the
    build, whose `report()` is ready.
    """
    if not isinstance(target, str) or target not in RUNNABLE_TARGETS:
        raise APIError(f"cannot run {target!r}; choose from {', '.join(RUNNABLE_TARGETS)}")
    if not isinstance(seed, numbers.Integral) or seed < 0:
        raise APIError(f"seed is an integer from 0 up, not {seed!r}")
    built: Executable = build(schedule, target, **options)
    reference = Reference(schedule)
    first = reference.example(named_arrays(reference.params, inputs), seed)
    reference.require_numbers(first)
    patterns = affordable_patterns(reference, first, target)
    check_further(built, reference, reference.further_examples(first, seed, patterns))
    # This run comes last, so that the report describes it.
    built(*(results := copy.deepcopy(first.inputs)))
    compare(reference, first, results, target)
    return built


def affordable_patterns(reference: Reference, first: Example, target: str) -> list[Pattern]:
    """The further inputs that a build is run on."""
    most = _MOST_INTERPRETED_WORK if target == "interpreter" else _MOST_REPEATED_WORK
    if reference.work(first) > most:
        # The bound on a long sum is wide, but whole numbers must add up exactly in any order.
        return [Pattern.SMALL] * reference.has_reordered_sums
    # Whether a sum of huge floats overflows depends on its order.
    extreme = (Pattern.EDGES, Pattern.ANY_BITS) if reference.reorders else ()
    return [pattern for pattern in Pattern if pattern not in extreme]


def check_further(built: Executable, reference: Reference, examples: Iterable[Example]) -> None:
    for example in examples:
        floats = (each.cells for each in example.outputs if isinstance(each.dtype, Float))
        if not reference.reorders or all(np.isfinite(cells).all() for cells in floats):
            with redirect_stdout(io.StringIO()):
                built(*(results := copy.deepcopy(example.inputs)))
            with suppress(InconclusiveError):
                compare(reference, example, results, built.target)


def compare(reference: Reference, example: Example, results: Sequence[Array], target: str) -> None:
    """Raises unless each element is within its own bound. Most bounds are zero."""
    differing = [_differs(*pair) for pair in zip(results, example.outputs, strict=True)]
    if not any(each.any() for each in differing):
        return
    is_checked = False
    rows = reference.params, results, example.outputs, differing, reference.bounds(example)
    for param, actual, expected, differs, bound in zip(*rows, strict=True):
        got, want = actual.asnumpy(), expected.asnumpy()
        with np.errstate(all="ignore"):
            x, y = (each.astype(np.float64) if bound.any() else bound for each in (got, want))
            # An infinity or a NaN agrees only with its like, whatever the bound.
            is_close = (bound > 0) & np.isfinite(x) & np.isfinite(y) & (np.abs(x - y) <= bound)
        if (wrong := differs & ~is_close).any():
            at = tuple(np.argwhere(wrong)[0].tolist())
            inputs = f" with {example.pattern}" * (example.pattern != Pattern.RANDOM)
            allowed = f"; rounding explains a difference of {bound[at]:.3g} at most"
            raise ScheduleError(
                f"on {target}{inputs}, {param.name}{list(at)} is {got[at]}, and the unscheduled "
                f"program gives {want[at]}{allowed * bool(0 < bound[at] < np.inf)}",
                param.loc,
            )
        is_checked |= param.id in reference.written and bool(np.isfinite(bound).any())
    if not is_checked:
        raise InconclusiveError(
            f"on {target} the results differ from the unscheduled program's, and on these inputs "
            f"rounding could explain any difference; {GIVE_INPUTS}, or keep the order of float "
            "sums with strict_float=True"
        )


def _differs(a: Array, b: Array) -> NDArray[Any]:
    differs: NDArray[Any] = a.cells != b.cells
    if isinstance(a.dtype, Float):
        differs &= ~(np.isnan(a.cells) & np.isnan(b.cells))
    return differs
