"""The report by layer, for a program that was imported from a network."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from hcl.codegen.sim.report import Report
from hcl.ir.module import Layer

_SUMMED = ("cycles", "read_bytes", "write_bytes", "array_cycles", "vector_cycles", "dram_cycles")


def with_layers(report: Report, layers: Sequence[Layer]) -> Report:
    """Adds `layers`. Layers that share a row of `stages` share one here, so the rows add up."""
    if not layers:
        return report
    figures = report.to_dict()
    owners = {stage: layer for layer in layers for stage in layer.stages}
    groups = {layer: [layer] for layer in layers}
    members = []
    for stage in figures.get("stages", ()):
        if found := [owners[name] for name in stage["name"].split("+") if name in owners]:
            joined = [each for each in layers if any(each in groups[layer] for layer in found)]
            groups |= dict.fromkeys(joined, joined)
            members.append((found[0], stage))
    rows = [
        _row(group, [stage for layer, stage in members if layer in group], bool(members))
        for first, group in groups.items()
        if first is group[0]
    ]
    if members:
        # A layer with no row of its own was moved into its consumer, which comes later.
        for at, row in reversed(list(enumerate(rows[:-1]))):
            if not row["cycles"]:
                del rows[at]
                rows[at]["fused"][:0] = [row["name"], *row["fused"]]
    return type(report)({**figures, "layers": rows})


def _row(group: Sequence[Layer], stages: Sequence[dict[str, Any]], timed: bool) -> dict[str, Any]:
    first = group[0]
    row: dict[str, Any] = {
        "name": "+".join(layer.name for layer in group),
        "type": "+".join(layer.kind for layer in group),
        "source": first.loc and str(first.loc),
        "operations": list(dict.fromkeys(name for layer in group for name in layer.operations)),
        "fused": list(dict.fromkeys(name for layer in group for name in layer.fused)),
        "stages": [name for layer in group for name in layer.stages],
        "shape": list(group[-1].shape),
    }
    if timed:
        row |= {key: sum(stage.get(key, 0) for stage in stages) for key in _SUMMED}
        row["bound"] = max(stages, key=lambda stage: stage["cycles"], default={}).get("bound")
    return row
