"""The timeline in the JSON trace event format, which Perfetto and Chrome's viewer open."""

from __future__ import annotations

import json

from hcl.report.rows import Row
from hcl.report.views.tables import title


def trace_json(figures: Row) -> str:
    """A lane is a thread, and a FIFO a counter. A cycle of a device with no clock takes 1 ns."""
    microseconds = figures.get("clock_ns", 1) / 1e3

    def event(phase: str, name: str, thread: int, **fields: object) -> Row:
        return {"ph": phase, "name": name, "pid": 1, "tid": thread, **fields}

    def time(cycles: int) -> float:
        return float(round(cycles * microseconds, 6))

    events, counters = [event("M", "process_name", 0, args={"name": title(figures)})], set()
    for thread, lane in enumerate(figures["timeline"], 1):
        name = lane["name"]
        if "levels" in lane:
            # Counters of one name would be one track.
            name = f"FIFO {name}" + f" ({thread})" * (name in counters)
            counters.add(lane["name"])
            levels = lane["levels"]
            events += [event("C", name, 0, ts=time(at), args={"elements": n}) for at, n in levels]
            continue
        events.append(event("M", "thread_name", thread, args={"name": name}))
        events.append(event("M", "thread_sort_index", thread, args={"sort_index": thread}))
        for start, end, busy, stalled, count in lane["spans"]:
            figured = {"cycle": start, "busy_cycles": busy, "stall_cycles": stalled, "count": count}
            label = f"{name} (stalled)" if stalled > busy else name
            when = {"ts": time(start), "dur": round(time(end) - time(start), 6)}
            events.append(event("X", label, thread, cat=lane["kind"], **when, args=figured))
    return json.dumps({"displayTimeUnit": "ns", "traceEvents": events}, separators=(",", ":"))
