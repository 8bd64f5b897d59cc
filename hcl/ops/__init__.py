"""Tensor operations with PyTorch's argument names, layouts and results.

They are written in the language itself, so each is one or more stages that a schedule can name.
"""

from hcl.ops.indexing import gather, index_select, scatter, scatter_reduce
from hcl.ops.normalization import attention, batch_norm, layer_norm, softmax
from hcl.ops.padding import pad
from hcl.ops.products import linear, matmul
from hcl.ops.resampling import interpolate
from hcl.ops.scans import cumsum, scan
from hcl.ops.sorting import sort, topk
from hcl.ops.windows import avg_pool2d, conv2d, max_pool2d

__all__ = [
    "attention",
    "avg_pool2d",
    "batch_norm",
    "conv2d",
    "cumsum",
    "gather",
    "index_select",
    "interpolate",
    "layer_norm",
    "linear",
    "matmul",
    "max_pool2d",
    "pad",
    "scan",
    "scatter",
    "scatter_reduce",
    "softmax",
    "sort",
    "topk",
]
