"""The processor that code is made for: this machine's, or the one that HCL_CPU names."""

from __future__ import annotations

import os
from dataclasses import dataclass
from functools import cache

import llvmlite.binding as llvm

from hcl.support.errors import APIError

_V2 = ("cx16", "popcnt", "sahf", "sse3", "sse4.1", "sse4.2", "ssse3")
_V3 = (*_V2, "avx", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe")
_V4 = (*_V3, "avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl")
_X86_LEVELS = {"x86-64": (), "x86-64-v2": _V2, "x86-64-v3": _V3, "x86-64-v4": _V4}


@dataclass(frozen=True)
class Processor:
    triple: str
    name: str
    # As LLVM writes them: "+avx2" or "-avx2".
    features: tuple[str, ...]

    @property
    def description(self) -> str:
        return self.triple.partition("-")[0] if self.name == "generic" else self.name

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def vector_bits(self) -> int:
        return 512 if self.has("avx512bw") else 256 if self.has("avx2") else 128

    @property
    def gains_by_streaming(self) -> bool:
        """Whether stores that bypass the cache pay. Zen 2 gains a quarter by them; Zen 3 loses."""
        return self.name in ("znver1", "znver2")

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features

    def runs_here(self) -> bool:
        return self.triple == host().triple and {*self.features} <= {*host().features}


@cache
def host() -> Processor:
    features = tuple(filter(None, llvm.get_host_cpu_features().flatten().split(",")))
    return Processor(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)


def chosen_processor() -> Processor:
    name = os.environ.get("HCL_CPU", "").strip().lower()
    if name in ("", "native"):
        return host()
    system = host().triple.partition("-")[2]
    if name in _X86_LEVELS:
        return Processor(f"x86_64-{system}", name, tuple(f"+{each}" for each in _X86_LEVELS[name]))
    if name == "aarch64":
        return Processor(f"aarch64-{system}", "generic", ())
    raise APIError(f"HCL_CPU is one of native, {', '.join(_X86_LEVELS)} and aarch64, not {name!r}")
