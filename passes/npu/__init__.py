"""Lowering for an NPU: tiles, DMA, commands for its units, and scratchpad addresses."""
