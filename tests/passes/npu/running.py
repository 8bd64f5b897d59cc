"""Building for a small NPU, and reading its report."""

from dataclasses import replace

import numpy as np

import hcl
from hcl.devices.npu import load_npu


def gemmini(size=262_144, double_buffer=True, **tables):
    npu = load_npu("gemmini")
    scratchpad = replace(npu.scratchpad, bytes=size, double_buffer=double_buffer)
    changed = {name: replace(getattr(npu, name), **values) for name, values in tables.items()}
    return replace(npu, scratchpad=scratchpad, **changed)


def lowered(schedule, npu):
    return hcl.lower(replace(schedule.module, npu=npu), "npu-sim")


def simulate(schedule, npu, inputs, want):
    """Checks the last parameter against `want`, and returns the report."""
    built, got = hcl.build(lowered(schedule, npu), "npu-sim"), np.full_like(want, 77)
    built(*inputs, got)
    np.testing.assert_allclose(got, want, rtol=1e-4 * (want.dtype.kind == "f"), atol=1e-5)
    report = built.report().to_dict()
    assert 0 < report["scratchpad"]["peak_bytes"] <= npu.scratchpad.bytes
    return report


def named(report, name):
    return [row for row in report["buffers"] if row["name"] == name]


def windows(array, *shape):
    return np.lib.stride_tricks.sliding_window_view(array, shape, tuple(range(-len(shape), 0)))
