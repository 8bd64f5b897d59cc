"""The machinery that records a Python function as a module."""

# `values` and the operators on them import each other; the cycle must be entered here.
from hcl.trace import values as values
