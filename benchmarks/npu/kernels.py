"""The measured workloads, as a user would write them: with `hcl.ops`, and with no schedule."""

import json
from itertools import permutations
from pathlib import Path

import numpy as np

import hcl


def measured(name):
    return json.loads(Path(__file__).with_name(f"{name}.json").read_text())["runs"]


def _schedule(operation, *shapes, dtype="float32"):
    hcl.init(dtype)
    inputs = [hcl.placeholder(shape, name) for shape, name in zip(shapes, "ABC", strict=False)]
    return hcl.create_schedule(inputs, operation)


def gemm(m, k, n, dtype="float32", out_dtype=None):
    def product(A, B):
        return hcl.ops.matmul(A, B, out_dtype=out_dtype, name="product")

    return _schedule(product, (m, k), (k, n), dtype=dtype)


def conv(batch, height, width, channels, filters, taps, stride, padding):
    def convolve(A, B):
        return hcl.ops.conv2d(A, B, stride=stride, padding=padding)

    return _schedule(convolve, (batch, channels, height, width), (filters, channels, taps, taps))


def layernorm(rows, columns):
    def normalise(A, B, C):
        return hcl.ops.layer_norm(A, columns, B, C)

    return _schedule(normalise, (rows, columns), (columns,), (columns,))


def softmax(rows, columns):
    return _schedule(lambda A: hcl.ops.softmax(A), (rows, columns))


def attention(heads, length, size):
    return _schedule(lambda A, B, C: hcl.ops.attention(A, B, C), *[(heads, length, size)] * 3)


def scaled_sum(rows, columns):
    def combine(A, B):
        return hcl.compute(A.shape, lambda y, x: 2 * A[y, x] + B[y, x], "sum")

    return _schedule(combine, (rows, columns), (rows, columns))


KERNELS = {each.__name__: each for each in (gemm, conv, layernorm, softmax, attention)}


def simulate(schedule, device):
    """The report of one run. These kernels take the same time on any values."""
    built = hcl.build(schedule, "npu-sim", device=device)
    built(*(np.ones(param.shape, str(param.dtype)) for param in built.module.params))
    return built.report().to_dict()


def write_device(folder, text, base="gemmini"):
    (path := Path(folder, "device.toml")).write_text(f'base = "{base}"\n{text}')
    return path


def beside_scale_sim(run, folder):
    """The array's cycles for one of SCALE-Sim's runs."""
    rows, columns = run["array"]
    device = write_device(
        folder,
        f'[systolic]\nrows = {rows}\ncolumns = {columns}\ndataflow = "{run["dataflow"]}"\n'
        f"[scratchpad]\nbytes = {run['scratchpad_bytes']}\n",
    )
    schedule = gemm(*run["gemm"], "int8", "int32") if "gemm" in run else conv(*run["conv"])
    return simulate(schedule, device)["systolic"]["compute_cycles"]


def operands_fit(run):
    """All the measured convolutions do."""
    m, k, n = run.get("gemm", (0, 0, 0))
    return m * k + k * n + 4 * m * n <= run["scratchpad_bytes"]


def least_traffic(size, capacity, result_bytes):
    """The fewest DRAM bytes of a square int8 product over all tile sizes and loop orders.

    Tiles have one slot each. Sums take as many bytes as results, and spill when they must.
    """
    # Traffic depends on how many tiles there are, so of each count only the smallest size matters.
    sizes = np.unique(-(-size // np.arange(1, size + 1)))
    m, n, k = np.meshgrid(sizes, sizes, sizes)
    trips = {"i": -(-size // m), "j": -(-size // n), "k": -(-size // k)}
    fits = m * k + k * n + m * n * result_bytes <= capacity
    best = []
    for order in permutations("ijk"):
        a, b, c = (_sweeps(order, free, trips) for free in "jik")
        best.append((a + b + (2 * c - 1) * result_bytes)[fits].min())
    return int(min(best)) * size * size


def _sweeps(order, free, trips):
    """How many times an operand is fetched, given the loop that does not index it.

    Its tile stays put unless a loop inside that one moves it.
    """
    moves = sum((trips[loop] > 1 for loop in order[order.index(free) + 1 :]), np.int64(0))
    return np.where(moves > 0, trips[free], 1)
