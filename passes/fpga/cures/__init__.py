"""Finds the schedule calls that would bring a pipeline down to its requested II."""
