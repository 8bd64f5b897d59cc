"""The scheduled kernels at sizes that no tile divides, beside their own round sizes."""

from benchmarks.speed import halide_peer
from benchmarks.speed.scheduled import built
from benchmarks.speed.timing import shortest

ODD_SIZES = {
    "blur": {"width": 2557, "height": 1917},
    "blur_wrapping": {"width": 2557, "height": 1917},
    "sobel": {"size": 2045},
    "conv": {"size": 55, "channels": 61},
    "gemm_f32": {"size": 509},
    "gemm_i8": {"size": 509},
    "upsample": {"channels": 63, "size": 125},
}


def work(name, case):
    """Output elements, times the depth of the sum behind each."""
    return case.output.size * (case.inputs[0].shape[-1] if name[:4] in ("conv", "gemm") else 1)


def report():
    print("Odd sizes beside round ones, for each element; the target is 1.15 at most")
    for name, sizes in ODD_SIZES.items():
        make = halide_peer.blur if name.startswith("blur") else halide_peer.KERNELS[name]
        options = {"widen": False} if name == "blur_wrapping" else {}
        odd, round_ = cases = make(**sizes, **options), make(**options)
        ours, theirs = shortest([built(name, case) for case in cases], turns=20)
        ratio = ours / theirs * work(name, round_) / work(name, odd)
        print(f"  {name:28} {ours:7.3f} ms {theirs:7.3f} ms {ratio:5.2f}")
