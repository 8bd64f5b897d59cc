"""A differential fuzzer: random schedules of random programs, against the unscheduled program."""
