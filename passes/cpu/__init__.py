"""Passes that only the CPU target runs."""
