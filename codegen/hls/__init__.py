"""The `vhls` back end: a lowered module as C++ for Vivado or Vitis HLS."""

from hcl.codegen.hls.program import Dialect, emit_hls

__all__ = ["Dialect", "emit_hls"]
