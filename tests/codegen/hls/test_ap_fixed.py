"""hcl's rounding and overflow modes against Xilinx's `ap_fixed`, with no hcl-made C++ between."""

import itertools
import subprocess

import numpy as np
import pytest

import hcl
from tests.hls_harness import gxx
from tests.support import run

ROUNDINGS = {
    "down": "AP_TRN",
    "toward_zero": "AP_TRN_ZERO",
    "nearest": "AP_RND",
    "nearest_even": "AP_RND_CONV",
    "nearest_away": "AP_RND_INF",
}
OVERFLOWS = {"wrap": "AP_WRAP", "saturate": "AP_SAT"}
KINDS = {hcl.Fixed: "ap_fixed", hcl.UFixed: "ap_ufixed"}
MODES = list(itertools.product(KINDS, ROUNDINGS, OVERFLOWS))
BITS, FRACS = 6, 2

# Every value of a 10-bit type: ties of both parities, and overflow at both ends.
SIXTEENTHS = np.arange(-512, 512) / 16
NEAR_TIES = [np.nextafter(SIXTEENTHS[2::4], toward) for toward in (-np.inf, np.inf)]
EXTREMES = [-0.0, 1e-30, -1e-30, 1e30, -1e30, 2.0**40 + 1.375, -(2.0**40) - 1.375]
DOUBLES = np.concatenate([SIXTEENTHS, *NEAR_TIES, EXTREMES])
SOURCES = {
    "fixed10_4": ("ap_fixed<10, 6>", SIXTEENTHS),
    "ufixed10_4": ("ap_ufixed<10, 6>", SIXTEENTHS + 32),
    "float32": ("float", DOUBLES.astype(np.float32)),
    "float64": ("double", DOUBLES),
}


@pytest.fixture(scope="module")
def by_the_headers(tmp_path_factory):
    """For each source type, the raw results of each mode (rows) for each value (columns)."""
    shows = "".join(
        f"show({KINDS[kind]}<{BITS}, {BITS - FRACS}, {ROUNDINGS[rounding]}, {OVERFLOWS[over]}>(x));"
        for kind, rounding, over in MODES
    )
    cases = "".join(
        f"if (source == {number}) convert<{ctype}>(x);"
        for number, (ctype, _) in enumerate(SOURCES.values())
    )
    source = f"""
        #include <ap_fixed.h>
        #include <cstdio>
        template <typename T> void show(T y) {{ printf("%u ", y.range().to_uint()); }}
        template <typename T> void convert(T x) {{ {shows} }}
        int main() {{
          int source;
          double x;
          while (scanf("%d %la", &source, &x) == 2) {{ {cases} }}
        }}
    """
    binary = tmp_path_factory.mktemp("ap_fixed") / "convert"
    gxx(source, "-o", str(binary))
    results = {}
    for number, (name, (_, values)) in enumerate(SOURCES.items()):
        lines = "".join(f"{number} {float(value).hex()}\n" for value in values)
        done = subprocess.run([binary], input=lines, capture_output=True, text=True, check=True)
        results[name] = np.array(done.stdout.split(), int).reshape(len(values), len(MODES)).T
    return results


@pytest.mark.parametrize("backend", ["interpreter", "cpu"])
@pytest.mark.parametrize("source", SOURCES)
def test_casts_equal_ap_fixed(by_the_headers, source, backend):
    values = SOURCES[source][1]
    x = hcl.placeholder(values.shape, "x", source)
    dtypes = [kind(BITS, FRACS, rounding, overflow) for kind, rounding, overflow in MODES]
    outputs = [hcl.compute(x.shape, lambda i: hcl.cast(t, x[i]), "y", t) for t in dtypes]
    _, *results = run(hcl.create_schedule([x, *outputs]), backend, values)
    for dtype, result, wanted in zip(dtypes, results, by_the_headers[source], strict=True):
        raw = (result * 2**FRACS).astype(int) % 2**BITS
        np.testing.assert_array_equal(raw, wanted, err_msg=f"{source} to {dtype}")
