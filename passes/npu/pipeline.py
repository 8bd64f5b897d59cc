"""The passes for an NPU by name, and their order. Each is imported when it first runs."""

from __future__ import annotations

from collections.abc import Callable
from importlib import import_module

from hcl.ir.module import Module


def _lazy(path: str) -> Callable[[Module], Module]:
    def run(module: Module) -> Module:
        file, _, function = path.partition(".")
        result: Module = getattr(import_module(f"hcl.passes.npu.{file}"), function)(module)
        return result

    return run


NPU_PASSES = (
    (
        "npu-ignored",
        "drop what has no effect on an NPU, with a note",
        _lazy("ignored.note_ignored"),
    ),
    ("npu-users-tiles", "mark split loops as tiles", _lazy("users_tiles.mark_users_tiles")),
    ("npu-memories", "put arguments and constants in DRAM", _lazy("spaces.use_npu_memories")),
    ("npu-loop-bounds", "turn guards into loop bounds", _lazy("users_tiles.guards_to_bounds")),
    ("npu-fuse", "fuse stages row by row, where that pays", _lazy("fuse.fuse_stages")),
    ("npu-digits", "split loops whose variable is divided", _lazy("digits.split_into_digits")),
    ("npu-resident", "keep small tensors in the scratchpad", _lazy("spaces.keep_small_tensors")),
    ("npu-tile", "tile to fit, insert DMA, and choose units", _lazy("tile.tile")),
    ("npu-double-buffer", "give tiles a second slot", _lazy("double_buffer.double_buffer")),
    ("npu-allocate", "give tiles addresses, by liveness", _lazy("allocate.allocate")),
)

# These two stand around the passes that every target shares.
NPU_FIRST = ("npu-users-tiles",)
NPU_LAST = (
    "npu-ignored",
    "placement",
    "reuse-rings",
    "localize",
    "layout",
    "simplify",
    "dead-stores",
    "in-place",
    "npu-memories",
    "npu-loop-bounds",
    "simplify",
    "npu-fuse",
    "npu-digits",
    "npu-resident",
    "npu-tile",
    "simplify",
    "npu-double-buffer",
    "npu-allocate",
)
