"""Gives a trial the effect that its schedule calls would have on every call of a function."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

from hcl.ir.directives import Partition
from hcl.ir.module import Module
from hcl.passes.fpga.cures.script import Script
from hcl.passes.lower.calls import inline_calls


class InlinedCalls:
    """A handle means a part of a function in all its calls, and a trial changes only one."""

    def __init__(self, source: Module) -> None:
        instances: list[dict[int, int]] = []
        self.module = inline_calls(source, instances)
        copies = defaultdict(set)
        for instance in instances:
            for old, new in instance.items():
                copies[old].add(new)
        # For each loop and tensor that a function declares, its copies in all the calls.
        self._twins: dict[int, set[int]] = {}
        for old, group in copies.items():
            if all(self.module.labels.get(n) == source.labels.get(old) for n in group):
                self._twins |= dict.fromkeys(group, group)

    def in_every_call(self, script: Script, loop: int) -> Module | None:
        """The module that a cure for `loop` would give. None if the trial cannot tell."""
        module = script.module
        added = [each for each in module.directives if each not in self.module.directives]
        partitions = [each for each in added if isinstance(each, Partition)]
        changes_loops = module.body is not self.module.body or partitions != added
        others = tuple(
            replace(each, buffer=n)
            for each in partitions
            for n in sorted(self._twins.get(each.buffer, set()) - {each.buffer})
        )
        if (changes_loops and len(self._twins.get(loop, ())) > 1) or (others and script.dropped):
            return None
        return replace(module, directives=(*module.directives, *others))
