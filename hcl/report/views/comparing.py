"""Tables with a column for each of several reports."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping

from hcl.report.rows import Row
from hcl.report.views.tables import Figure, Table, cell, totals


def compared_totals(reports: Mapping[str, Row]) -> Table:
    return _side_by_side("", {name: totals(figures) for name, figures in reports.items()})


def compared_traffic(reports: Mapping[str, Row]) -> Table:
    """Compares the traffic of the buffers whose names occur in every report."""

    def traffic(figures: Row) -> Counter[str]:
        moved = Counter[str]()
        for row in figures.get("buffers", ()):
            moved[f"read from {row['name']}"] += row["reads"]
            moved[f"written to {row['name']}"] += row["writes"]
        return +moved

    table = _side_by_side("elements", {name: traffic(each) for name, each in reports.items()})
    return table._replace(rows=[row for row in table.rows if None not in row])


def _side_by_side(heading: str, columns: Mapping[str, Mapping[str, int | float]]) -> Table:
    rows: list[list[object]] = []
    for label in dict.fromkeys(label for column in columns.values() for label in column):
        values = [column.get(label) for column in columns.values()]
        if any(values):
            rows.append([label, *values, Figure(_change(values[0], values[-1]))])
    return Table([heading, *columns, "change"], rows)


def _change(first: float | None, last: float | None) -> str:
    if first == last:
        return "same"
    if not first or not last:
        return "-"
    ratio, word = (first / last, "less") if last < first else (last / first, "more")
    return f"{cell(ratio)}x {word}" if ratio >= 1.1 else f"{abs(last / first - 1):.1%} {word}"
