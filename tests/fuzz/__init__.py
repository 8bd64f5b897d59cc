"""A differential fuzzer: random schedules of random programs, against the unscheduled program."""

import os

# Each case is new, so caching its code would only fill the user's disk.
os.environ["HCL_CACHE_DIR"] = ""
