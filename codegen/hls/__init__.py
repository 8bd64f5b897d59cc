"""The `vhls` back end: a lowered module as C++ for Vivado or Vitis HLS."""
