"""Schedules. Each primitive resolves its handles to ids and hands them to a pass."""

# HeteroCL's programs import these from `heterocl.schedule`, which is this package.
from hcl.lang.control_flow import Stage
from hcl.schedule.schedule import Schedule, create_schedule

__all__ = ["Schedule", "Stage", "create_schedule"]
