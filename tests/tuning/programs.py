"""Small programs to tune."""

import hcl


def squares(lanes=1, banks=1, size=64):
    """A pipeline is only as fast as its banks allow, and each lane takes a DSP."""
    A = hcl.placeholder((size,), "A", "int16")
    B = hcl.compute(A.shape, lambda i: A[i] * A[i], "B", "int32")
    s = hcl.create_schedule([A, B])
    s[B].pipeline(0)
    s[B].unroll(0, lanes)
    for tensor in (A, B)[: 2 * (banks > 1)]:
        s.partition(tensor, hcl.Partition.Cyclic, factor=banks)
    return s
