"""The stage graph: which stage reads what another wrote."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from hcl.support.errors import APIError
from hcl.trace.handles import StageHandle


@dataclass(eq=False)
class GraphNode:
    name: str
    parents: list[GraphNode] = field(default_factory=list, repr=False)
    children: list[GraphNode] = field(default_factory=list, repr=False)


class DataflowGraph:
    """A node for each stage and each input. Of two with one name, `node_map` has the last."""

    def __init__(self, stages: Sequence[StageHandle]) -> None:
        nodes: dict[StageHandle, GraphNode] = {}
        for stage in stages:
            for each in (*stage.writers_of_inputs, stage):
                nodes.setdefault(each, GraphNode(each.name))
            for writer in stage.writers_of_inputs:
                nodes[stage].parents.append(nodes[writer])
                nodes[writer].children.append(nodes[stage])
        self.nodes = list(nodes.values())
        self.node_map = {node.name: node for node in self.nodes}
        self.roots = [node for node in self.nodes if not node.parents]
        self.leaves = [node for node in self.nodes if not node.children]


def match(scope: object, regex: str) -> list[Any]:
    """The stages of a traced function, a schedule or a stage whose names start with a match."""
    if isinstance(handle := getattr(scope, "stage", scope), StageHandle):
        stages = handle.descendants()
    elif hasattr(scope, "_hcl_stages"):
        stages = scope._hcl_stages
    else:
        raise APIError(f"{scope!r} has no stages; trace it with hcl.create_schedule first")
    try:
        return [stage.public for stage in stages if re.match(regex, stage.name)]
    except (re.error, TypeError) as error:
        raise APIError(f"{regex!r} is not a regular expression: {error}") from None
