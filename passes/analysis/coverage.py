"""Whether statements replace the whole of a buffer, so that its old value is dead."""

from __future__ import annotations

from hcl.ir.module import Module
from hcl.ir.stmt import Block
from hcl.passes.analysis import sets
from hcl.passes.analysis.accesses import collect_accesses
from hcl.passes.analysis.affine import Affine, loop_names


def overwrites(module: Module, block: Block, buffer: int) -> bool:
    """Only a write that certainly runs, at affine indices, counts."""
    try:
        with sets.budget("find what is overwritten"):
            affine = Affine(module)
            written = sets.union(
                sets.forget(affine.touched(access), loop_names(access.context.loops))
                for access in collect_accesses(block)
                if access.is_write and access.buffer == buffer
                if affine.is_exact(access.context) and affine.is_affine(*access.indices)
            )
            return affine.elements(buffer).is_subset(written)
    except sets.TooComplexError:
        return False
