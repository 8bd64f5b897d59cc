"""The machinery that records a Python function as a module."""
