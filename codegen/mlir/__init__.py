"""The `mlir` back end: a lowered module in upstream MLIR dialects."""

from hcl.codegen.mlir.program import emit_mlir

__all__ = ["emit_mlir"]
