"""Carries out `reuse_at`. The steps are `chains`, `window`, `retime`, `plan` and `insert`."""
