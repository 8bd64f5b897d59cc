"""Helpers that several test files share."""

import numpy as np

import hcl


def run(program, target, *inputs):
    """Build and call with `inputs` first and zeros after; returns every parameter's final value."""
    built = hcl.build(program, target=target)
    params = built.module.params
    data = [*inputs, *(np.zeros(param.shape) for param in params[len(inputs) :])]
    arrays = [hcl.asarray(each, param.dtype) for each, param in zip(data, params, strict=True)]
    built(*arrays)
    return [array.asnumpy() for array in arrays]


def draw(*shape, seed=0, low=-99, high=100):
    return np.random.default_rng(seed).integers(low, high, shape, dtype=np.int32)


def rows(built, table, **where):
    """The rows of one table of the last report that have these values."""
    found = built.report().to_dict()[table]
    return [row for row in found if all(row[key] == value for key, value in where.items())]


def reads(built, origin):
    """Elements read from a tensor and its copies, its reuse buffers aside."""
    return sum(b["reads"] for b in rows(built, "buffers", origin=origin) if b["kind"] != "reuse")
