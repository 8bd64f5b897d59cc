"""The timeline and the roofline of a run on the NPU."""

from __future__ import annotations

from collections.abc import Sequence

from hcl.codegen.npu.clocks import UNIT_LANES
from hcl.codegen.sim.lanes import span_lane, thinned
from hcl.codegen.sim.log import Log
from hcl.codegen.sim.roofline import Work, roofline
from hcl.codegen.sim.rows import Row
from hcl.ir.npu import Npu
from hcl.passes.npu.costs import request_cycles


def npu_timeline(log: Log, stages: Sequence[str]) -> list[Row]:
    spans, labels = log.spans(), [*UNIT_LANES.values(), *((name, "stage") for name in stages)]
    return thinned([span_lane(*labels[track], spans[track]) for track in sorted(spans)])


def npu_roofline(npu: Npu, stages: Sequence[Row]) -> Row:
    array = npu.systolic
    peaks = {"array": 2 * array.rows * array.columns * array.arrays, "vector": npu.vector.lanes}
    work = Work(
        sum(row["operations"] for row in stages),
        sum(row["read_bytes"] + row["write_bytes"] for row in stages),
        sum(row["cycles"] for row in stages),
    )
    return roofline(work, npu.dram.request_bytes / request_cycles(npu), peaks)
