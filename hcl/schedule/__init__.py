"""Schedules. Each primitive resolves its handles to ids and hands them to a pass."""

from hcl.dsl import Stage
from hcl.schedule.arguments import IO, Partition, ThreadAxis, thread_axis
from hcl.schedule.custom import Primitive, register_primitive
from hcl.schedule.stages import StageSchedule
from hcl.schedule.whole import Schedule, create_schedule, customize

__all__ = [
    "IO",
    "Partition",
    "Primitive",
    "Schedule",
    "Stage",
    "StageSchedule",
    "ThreadAxis",
    "create_schedule",
    "customize",
    "register_primitive",
    "thread_axis",
]
