"""The `vhls` back end: a lowered module as C++ for Vivado or Vitis HLS."""

from hcl.codegen.hls.program import emit_hls

__all__ = ["emit_hls"]
