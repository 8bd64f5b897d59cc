"""Checks `compute_at` and `compute_inline` by applying them to a copy of the module."""

from __future__ import annotations

import json

from hcl.codegen.llvm import cache
from hcl.ir.module import Module
from hcl.passes.analysis.ranges import Ranges
from hcl.passes.analysis.work import is_hot
from hcl.passes.pipeline import BEFORE_ATTACHING, run_passes
from hcl.support.errors import ReaderInBetweenError


def tried_moves(module: Module) -> dict[int, int]:
    """The loop that drives each moved loop. A success is kept beside the program's cached code."""
    key = None
    if cache.folder() is not None and is_hot(module.body, Ranges(module.body)):
        if (stored := cache.read(key := cache.key("moves", str(module)))) is not None:
            return dict(json.loads(stored))
    from hcl.passes.lower.attach.move import move_stages

    try:
        drivers = move_stages(run_passes(module, BEFORE_ATTACHING))[1]
    except ReaderInBetweenError:
        drivers = {}
    if key is not None:
        cache.write(key, json.dumps(list(drivers.items())).encode())
    return drivers
