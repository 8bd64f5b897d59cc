"""The static hardware schedule of a lowered module.

`control` walks the loops and tasks, and builds a `design`. It hands each basic block
to `blocks`, which builds a `graph` of operations, finds a pipeline's `interval`, and places
the operations in `states`. `estimate` counts a design's cycles without running it.
"""
