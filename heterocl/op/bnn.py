"""The layers of binary networks, under HeteroCL's module name."""

from hcl.ops.bnn import (
    conv2d_nchw,
    max_pool2d_nchw,
    packed_conv2d_nchw,
    packed_conv2d_nhwc,
    packed_max_pool2d_nhwc,
)

__all__ = [
    "conv2d_nchw",
    "max_pool2d_nchw",
    "packed_conv2d_nchw",
    "packed_conv2d_nhwc",
    "packed_max_pool2d_nhwc",
]
