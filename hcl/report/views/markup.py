"""Writes HTML and SVG. Every string that is not `Markup` already is escaped, so it stays text."""

from __future__ import annotations

import html
from collections.abc import Iterable

from hcl.report.views.tables import cell


class Markup(str):
    pass


def tag(name: str, /, *children: object, **attributes: object) -> Markup:
    """Iterables among `children` are flattened, and None is left out, as an attribute too.

    In the name of an attribute `_` stands for `-`, and `kind` is the class.
    """
    written = "".join(
        f' {"class" if key == "kind" else key.replace("_", "-")}="{_attribute(value)}"'
        for key, value in attributes.items()
        if value is not None
    )
    return Markup(f"<{name}{written}>{join(children)}</{name}>")


def join(children: Iterable[object]) -> Markup:
    return Markup("".join(map(_child, children)))


def legend(labels: dict[str, str]) -> Markup:
    """From the class of each colour to what it means."""
    keys = (tag("span", tag("i", kind=f"is-{kind}"), label) for kind, label in labels.items())
    return tag("p", keys, kind="legend")


def _child(child: object) -> str:
    if child is None or isinstance(child, Markup):
        return child or ""
    if isinstance(child, Iterable) and not isinstance(child, str):
        return join(child)
    return html.escape(cell(child))


def _attribute(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.2f}".rstrip("0").rstrip(".")
    return html.escape(cell(value) if isinstance(value, str) else str(value))
