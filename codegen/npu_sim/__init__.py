"""The simulated NPU: a scratchpad that is real memory, and a clock for each unit."""
