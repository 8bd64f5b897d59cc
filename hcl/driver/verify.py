"""Running a schedule beside its unscheduled program, on given or random inputs."""

from __future__ import annotations

import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np

from hcl.driver.build import build
from hcl.driver.inputs import example_run, named_arrays
from hcl.driver.modules import unscheduled
from hcl.ir.buffer import Buffer
from hcl.ir.module import Module
from hcl.ir.types import Float
from hcl.lang.arrays import Array
from hcl.runtime.executable import Executable
from hcl.schedule.schedule import Schedule
from hcl.support.errors import (
    APIError,
    ScheduleError,
)
from hcl.support.tolerances import TOLERANCES
from hcl.targets.table import RUNNABLE_TARGETS


def verify(
    schedule: Schedule | Module,
    target: str = "fpga-sim",
    *,
    inputs: Mapping[str, object] | None = None,
    seed: int = 0,
    **options: Any,
) -> Executable:
    """Raise at the first result that differs from the unscheduled program's on the CPU.

    Parameters that `inputs` does not name are random. Returns the build, whose `report()` is ready.
    """
    if target not in RUNNABLE_TARGETS:
        raise APIError(f"cannot run {target!r}; choose from {', '.join(RUNNABLE_TARGETS)}")
    if isinstance(seed, numbers.Integral) and seed < 0:
        raise APIError(f"seed is an integer from 0 up, not {seed}")
    scheduled: Executable = build(schedule, target, **options)
    reference: Executable = build(unscheduled(schedule))
    params = scheduled.module.params
    given = named_arrays(params, inputs or {})
    actual, expected = example_run(reference, given, seed)
    scheduled(*actual)
    for param, got, want in zip(params, actual, expected, strict=True):
        check_same(param, got, want, target)
    return scheduled


def check_same(param: Buffer, got: Array, want: Array, target: str) -> None:
    if got.cells.tobytes() == want.cells.tobytes():
        return
    same = got.cells == want.cells
    if isinstance(param.dtype, Float):
        scale = np.abs(want.cells[np.isfinite(want.cells)]).max(initial=0)
        tolerance = TOLERANCES[param.dtype.bits] * scale
        same = np.isclose(got.cells, want.cells, rtol=0, atol=tolerance, equal_nan=True)
    if not same.all():
        at = tuple(np.argwhere(~same)[0].tolist())
        raise ScheduleError(
            f"on {target}, {param.name}{list(at)} is {got.asnumpy()[at]}, and the unscheduled "
            f"program gives {want.asnumpy()[at]}",
            param.loc,
        )
