"""Checks that refuse Python code which would mean something else when it is traced."""
