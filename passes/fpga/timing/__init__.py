"""The static hardware schedule of a lowered module.

`control` walks the loops and tasks, and gives a `design`. It hands each stretch of straight-line
code to `blocks`, which builds a `graph` of operations, finds a pipeline's `interval`, and places
the operations in `states`. `estimate` counts a design's cycles without running it.
"""
