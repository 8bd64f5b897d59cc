"""The timeline and the roofline of a run on the NPU."""

from __future__ import annotations

from collections.abc import Sequence

from hcl.codegen.llvm.span_log import Log
from hcl.codegen.npu_sim.clocks import FIRST_STAGE_TRACK, UNIT_LANES
from hcl.devices.npu import Npu
from hcl.passes.npu.costs import request_cycles
from hcl.report.roofline import Work, roofline
from hcl.report.rows import Row
from hcl.report.timeline import span_lane, thinned


def npu_timeline(log: Log, stages: Sequence[str]) -> list[Row]:
    spans = log.spans()
    lanes = [
        span_lane(name, kind, spans[2 * at] + spans[2 * at + 1])
        for at, (name, kind) in enumerate(UNIT_LANES.values())
    ]
    lanes += [span_lane(x, "stage", spans[at]) for at, x in enumerate(stages, FIRST_STAGE_TRACK)]
    return thinned([lane for lane in lanes if lane["spans"]])


def npu_roofline(npu: Npu, stages: Sequence[Row]) -> Row:
    array = npu.systolic
    peaks = {"array": 2 * array.rows * array.columns * array.arrays, "vector": npu.vector.lanes}
    work = Work(
        sum(row["operations"] for row in stages),
        sum(row["read_bytes"] + row["write_bytes"] for row in stages),
        sum(row["cycles"] for row in stages),
    )
    return roofline(work, npu.dram.request_bytes / request_cycles(npu), peaks)
