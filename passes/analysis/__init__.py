"""Analyses of a module. None of them changes it."""
