"""Rewrites Vitis HLS pragmas in the older syntax of Vivado HLS."""

from __future__ import annotations

import re

# These patterns are anchored to the start of a line, where the user's strings never are.
_MEMORY = re.compile(r"^( +#pragma HLS) bind_storage (variable=\w+) type=(\w+) impl=(\w+)$", re.M)
_FLUSH = re.compile(r"^( +#pragma HLS pipeline .*) style=flp$", re.M)


def for_vivado(text: str) -> str:
    def resource(found: re.Match[str]) -> str:
        pragma, variable, kind, memory = found.groups()
        return f"{pragma} resource {variable} core={kind.upper()}_{memory.upper()}"

    return _FLUSH.sub(r"\1 enable_flush", _MEMORY.sub(resource, text))
