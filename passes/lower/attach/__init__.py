"""`compute_at` and `store_at`: `site` surveys a move, `regions` plans it, `move` makes it."""
