"""Passes that make a module cheaper and leave its results alone."""
