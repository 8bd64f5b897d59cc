"""`compute_at` and `store_at`.

`site` surveys a move, `regions` plans it, `legality` checks it, and `move` makes it.
"""
