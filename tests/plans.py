"""The tasks and FIFO depths of a design, read from its C++ and from a simulator's report."""

import re

from hcl.ir.buffer import Space


def emitted_plan(text):
    """The sorted depths of the streams, and the count of calls in regions that have several."""
    depths = sorted(map(int, re.findall(r"#pragma HLS stream variable=\w+ depth=(\d+)", text)))
    regions = re.findall(r"^( +)#pragma HLS dataflow\n((?:(?:\1|#).*\n|\n)*)", text, re.MULTILINE)
    calls = [len(re.findall(r"^ +Stage_\w+\(", body, re.MULTILINE)) for _, body in regions]
    return depths, sum(count for count in calls if count > 1)


def simulated_plan(built):
    """The same, after a call. A FIFO on the host has no depth in the C++."""
    report, fifos = built.report().to_dict(), built.module.fifos.values()
    rows = zip(fifos, report["fifos"], strict=True)
    return sorted(row["depth"] for fifo, row in rows if fifo.space != Space.HOST), len(
        report["tasks"]
    )
