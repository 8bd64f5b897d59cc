"""Reuse buffers, in the order of work: `chains`, `window`, `retime`, `plan`, `insert`."""
