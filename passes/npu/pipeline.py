"""The passes for an NPU by name, and their order."""

# Each has its name, its summary, and its function in this folder.
NPU_PASSES = (
    (
        "npu-ignored",
        "drop what has no effect on an NPU, with a note",
        "ignored.note_ignored",
    ),
    ("npu-users-tiles", "mark split loops as tiles", "users_tiles.mark_users_tiles"),
    ("npu-memories", "put arguments and constants in DRAM", "spaces.use_npu_memories"),
    ("npu-loop-bounds", "turn guards into loop bounds", "users_tiles.guards_to_bounds"),
    ("npu-fuse", "fuse stages row by row, where that pays", "fuse.fuse_stages"),
    ("npu-digits", "split loops whose variable is divided", "divided_loops.split_into_digits"),
    ("npu-resident", "keep small tensors in the scratchpad", "spaces.keep_small_tensors"),
    ("npu-tile", "tile to fit, insert DMA, and choose units", "tile.tile"),
    ("npu-double-buffer", "give tiles a second slot", "double_buffer.double_buffer"),
    ("npu-allocate", "give tiles addresses, by liveness", "allocate.allocate"),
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
