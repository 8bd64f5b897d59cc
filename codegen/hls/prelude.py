"""The top of a C++ file: the includes and helper functions that the rest of it uses."""

from __future__ import annotations

import re

from hcl.codegen.hls.helpers import HELPERS
from hcl.support.errors import HCLNotImplementedError

_DEFAULT_MAX_WIDTH = 1024
_LARGEST_MAX_WIDTH = 32768
# The headers and the helpers make temporaries a little wider than their operands.
_WIDTH_MARGIN = 64

_HEADERS = {
    "algorithm": r"std::(min|max)\b",
    "cmath": r"std::(?!(min|max|f?printf|exit|memcpy|numeric_limits|string)\b)|\b(NAN|INFINITY)\b",
    "cstdint": r"",
    "cstdio": r"std::f?printf",
    "cstdlib": r"std::exit",
    "cstring": r"std::memcpy",
    "limits": r"std::numeric_limits",
    "string": r"std::string",
    "ap_int.h": r"\bap_u?int<",
    "ap_fixed.h": r"\bap_u?fixed<",
    "hls_stream.h": r"\bhls::stream<",
}
_STRING_OR_COMMENT = re.compile(r'"(?:[^"\\\n]|\\.)*"|//.*')
_HELPER_CALL = re.compile(r"\bhcl::(\w+)")
_WIDTH = re.compile(r"(?:\bap_|hcl::)\w+<([0-9]+)")
_FLOAT = re.compile(r"\b(float|double)\b")
_NO_CONTRACTION = """\
// A fused multiply-add would round differently.
#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC optimize("fp-contract=off")
#else
#pragma STDC FP_CONTRACT OFF
#endif"""


def widest_in(functions: str, widest_temporary: int) -> int:
    code = _STRING_OR_COMMENT.sub("", functions)
    return max([widest_temporary, *map(int, _WIDTH.findall(code))])


def includes(source: str, widest: int) -> str:
    code = _STRING_OR_COMMENT.sub("", source)
    headers = [f"#include <{name}>" for name, use in _HEADERS.items() if re.search(use, code)]
    return "\n".join([*_width_limit(widest), *headers])


def prelude(functions: str, widest: int, own_header: str | None) -> list[str]:
    """Returns the text to put above `functions`, whose widest value has `widest` bits."""
    helpers = _helpers_for(code := _STRING_OR_COMMENT.sub("", functions))
    paragraphs = [includes("\n".join([code, *helpers]), widest)]
    if _FLOAT.search(code):
        paragraphs.insert(0, _NO_CONTRACTION)
    if own_header is not None:
        paragraphs.append(f'#include "{own_header}"')
    namespace = ["namespace hcl {", *helpers, "}  // namespace hcl"] if helpers else []
    return [*paragraphs, *namespace]


def _helpers_for(code: str) -> list[str]:
    used = set(_HELPER_CALL.findall(code))
    for name, source in reversed(HELPERS.items()):
        if name in used:
            used.update(_HELPER_CALL.findall(source))
    return [source for name, source in HELPERS.items() if name in used]


def _width_limit(widest: int) -> list[str]:
    limit = -(-(widest + _WIDTH_MARGIN) // _DEFAULT_MAX_WIDTH) * _DEFAULT_MAX_WIDTH
    if limit > _LARGEST_MAX_WIDTH:
        raise HCLNotImplementedError(
            f"an intermediate value has {widest} bits, and HLS integers stop at "
            f"{_LARGEST_MAX_WIDTH}; narrow part of the expression with hcl.cast"
        )
    return [f"#define AP_INT_MAX_W {limit}"] if limit > _DEFAULT_MAX_WIDTH else []
