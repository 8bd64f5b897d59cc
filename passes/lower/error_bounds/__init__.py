"""Running error analysis: how far a correct run may be from the unscheduled program's results."""
