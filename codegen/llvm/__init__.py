"""Emits LLVM IR and compiles it in this process, for the CPU and for both simulators."""
