"""The tables of an NPU's report."""

from __future__ import annotations

from collections.abc import Iterator

from hcl.codegen.sim.report import Report

_COLUMNS = {
    "stages": {
        "stage": "name",
        "cycles": "cycles",
        "bound by": "bound",
        **{unit: f"{unit}_cycles" for unit in ("dram", "array", "vector", "scalar")},
        "bytes in": "read_bytes",
        "bytes out": "write_bytes",
    },
    "buffers": {
        "buffer": "name",
        **{key: key for key in ("kind", "space", "shape", "slots", "address", "reads", "writes")},
    },
}


class NpuReport(Report):
    def _summary(self) -> str:
        figures = self._figures
        return f"{figures['target']} on {figures['device']}: {figures['cycles']:,} cycles"

    def _tables(self) -> Iterator[tuple[list[str], list[list[object]]]]:
        figures = self._figures
        dram, scratchpad, array = figures["dram"], figures["scratchpad"], figures["systolic"]
        totals = {
            "DRAM bytes": dram["read_bytes"] + dram["write_bytes"],
            "least possible": dram["least_bytes"],
            "scratchpad peak": scratchpad["peak_bytes"],
            "capacity": scratchpad["capacity_bytes"],
            "array cycles": array["compute_cycles"],
            "utilization": f"{array['utilization']:.1%}",
        }
        yield list(totals), [list(totals.values())]
        for key, columns in _COLUMNS.items():
            if rows := figures[key]:
                yield list(columns), [[row[name] for name in columns.values()] for row in rows]
