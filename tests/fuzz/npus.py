"""Random NPUs, with scratchpads so small that programs of 64 elements need many tiles."""

import random
from dataclasses import replace

import hcl
from hcl.devices.npu import Dram, Npu, Scratchpad, Systolic, Vector

_ALWAYS_ENOUGH = 1 << 16


def draw_npu(seed):
    rng = random.Random(f"npu {seed}")
    return Npu(
        "fuzzed",
        Systolic(rng.randint(1, 4), rng.randint(1, 4), rng.choice(["ws", "os"])),
        Scratchpad(rng.choice([48, 64, 96, 128, 192, 256, 384, 512, 2048]), rng.random() < 0.7),
        Dram(rng.choice([1, 16]), rng.choice([0, 2, 50]), rng.choice([4, 16])),
        Vector(rng.choice([1, 4])),
    )


def lower_for_npu(module, npu):
    """A program that is refused for its size gets twice the scratchpad, until it fits."""
    while True:
        try:
            return hcl.lower(replace(module, npu=npu), "npu-sim")
        except hcl.ScheduleError as error:
            size = npu.scratchpad.bytes
            if "bytes of scratchpad" not in error.message or size >= _ALWAYS_ENOUGH:
                raise
            npu = replace(npu, scratchpad=replace(npu.scratchpad, bytes=2 * size))
