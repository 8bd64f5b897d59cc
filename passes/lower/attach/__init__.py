"""Carries out `compute_at` and `store_at`.

`site` locates the stage and the target loop, `regions` infers which iterations to compute,
`legality` checks the move, and `move` rewrites the module.
"""
