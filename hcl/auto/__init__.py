"""Schedules found for the user. A planner for each kind of target makes ordinary calls."""

from __future__ import annotations

from hcl.auto.draft import Chooser, Draft, first_option
from hcl.building import target_name
from hcl.ir.errors import APIError
from hcl.platforms import Platform
from hcl.schedule import Schedule
from hcl.simulators import DeviceLike, simulated_device

_ON_A_CPU = ("cpu", "llvm-ir", "interpreter")


def autoschedule(
    schedule: Schedule,
    target: str | Platform | None = None,
    *,
    device: DeviceLike | None = None,
    clock_ns: float | None = None,
) -> Schedule:
    """A new schedule for `target`: the calls already made, then those that analysis suggests.

    `schedule` is left as it is. Print the result to read the calls, paste them and edit them.
    """
    return planned(schedule, target, device, clock_ns, first_option)


def planned(
    schedule: Schedule,
    target: str | Platform | None,
    device: DeviceLike | None,
    clock_ns: float | None,
    chooser: Chooser,
) -> Schedule:
    """What the target's planner makes when `chooser` takes its decisions."""
    if not isinstance(schedule, Schedule):
        raise APIError(
            f"expected a schedule from hcl.create_schedule, not a {type(schedule).__name__}"
        )
    kind, draft = target_name(target), Draft(schedule, chooser)
    if kind not in _ON_A_CPU:
        raise APIError(f"there is no planner for {kind}")
    simulated_device(kind, device, clock_ns)
    from hcl.auto import cpu

    cpu.plan(draft)
    return draft.schedule
