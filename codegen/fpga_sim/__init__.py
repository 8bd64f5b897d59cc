"""The simulated FPGA: the same native code, with real banks and with counters."""
