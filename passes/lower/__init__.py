"""Passes that carry out directives and make memory explicit."""
