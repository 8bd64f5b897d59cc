"""Optimisations that need no schedule and do not change a module's results."""
