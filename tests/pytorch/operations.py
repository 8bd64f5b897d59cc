"""Groups of PyTorch expressions. Exporting is slow, so each group is one graph."""

import math

import torch
from torch.nn import functional as F

generator = torch.Generator().manual_seed(0)


def normal(*shape, dtype=torch.float32):
    return torch.randn(shape, generator=generator, dtype=dtype)


def whole(low, high, *shape, dtype=torch.int64):
    return torch.randint(low, high, shape, generator=generator, dtype=dtype)


GROUPS = {}


def group(*inputs):
    def register(function):
        GROUPS[function.__name__] = function, inputs
        return function

    return register


FINITE = [0.0, -0.0, 0.5, -0.5, 1, -1, 1.5, 2.5, -2.5, 1e-6, -1e-6, 0.3, -7.3, 88, 1e20]
EDGES = torch.tensor([*FINITE, math.inf, -math.inf, math.nan])
FUNCTIONS = """abs neg sign reciprocal sqrt rsqrt exp exp2 expm1 log log2 log10 log1p tanh sinh cosh
asin acos atan asinh acosh atanh erf erfc sigmoid floor ceil round trunc isnan isinf isfinite
signbit relu square nan_to_num logical_not"""
ACTIVATIONS = """gelu silu mish elu selu leaky_relu relu6 hardtanh hardsigmoid hardswish softplus
softsign logsigmoid hardshrink"""


@group(EDGES, normal(5, dtype=torch.float64))
def functions(x, d):
    return {
        **{name: getattr(torch, name)(x) for name in FUNCTIONS.split()},
        **{name: getattr(F, name)(x[:14]) for name in ACTIVATIONS.split()},
        "gelu by tanh": F.gelu(x[:14], approximate="tanh"),
        "atan2": torch.atan2(x[:, None], x),
        "hypot": (torch.hypot(x[:, None], x), torch.hypot(d * 1e200, d) / 1e200),
        "tails": ((x[:13].abs() + 2).erfc().log(), (d + torch.arange(5) * 4).erfc().log()),
        "powers": torch.stack([x**2, x**-1, x**0.5, x**3, x**0, x**2.5, 2**x, x**x]),
        "doubles": torch.stack([d.atan(), d.expm1(), d.sin(), d.cos(), d.tan(), d.abs().log1p()]),
    }


@group(normal(3, 4), normal(4), whole(-9, 10, 3, 4), whole(1, 200, 4, dtype=torch.uint8), normal())
def arithmetic(x, y, i, u, scalar):
    mask, divisor = x > 0, torch.where(i == 0, -3, i).flip(0)
    return {
        "broadcast": x + y * scalar - torch.sub(y, x, alpha=2) / 3,
        "reversed": (1 - x, 2 / x, 7 // divisor),
        "promotion": (i + x, i * 0.5, u + i, u * u, u - 100, mask + 1, x * y.double(), i / divisor),
        "quotients": (i // divisor, torch.div(i, divisor, rounding_mode="trunc"), x // y),
        "remainders": (i % divisor, torch.fmod(i, divisor), x % y, torch.fmod(x, 0.3)),
        "comparisons": (i < x, i == 3, x >= y, u > 100, i != 2.5, mask == (i > 0)),
        "logic": (mask & (i > 0), mask | (i > 0), mask ^ (i > 0), ~mask, mask + mask, mask * mask),
        "bits": (i & 6, i | u, i ^ 5, ~i, i << 2, i >> 1, x.view(torch.int32)),
        "conversions": ((x * 9).long(), x.bool(), (2 * i).bool(), mask.float(), i.to(torch.int8)),
        "choices": (torch.where(mask, x, 2), x.masked_fill(i < 0, -math.inf), x.maximum(y)),
        "clamps": (x.clamp(-0.5, 0.5), i.clamp(min=0), x.clamp(max=y), i.clamp(0.5, 2.5)),
        "whole powers": (i**3, i ** i.abs(), i.abs(), -i, i.sign(), i.sqrt()),
        "blends": (torch.lerp(x, y, 0.3), torch.addcmul(x, x, y, value=2), F.prelu(x, y), F.glu(x)),
        "constants": (x + torch.arange(4), torch.ones_like(i), torch.eye(3) @ x, x.new_zeros(2)),
        "scalar": scalar * 2,
        "large": i * 3_000_000_000_000,
    }


@group(normal(2, 3, 4), normal(4, 4))
def views(x, square):
    changed = x.clone()
    changed[0, 1:] = 5
    changed[:, :, ::2] += square[0, :2]
    changed[1].mul_(2)
    changed.transpose(0, 2)[1, 2].zero_()
    return {
        "same": (x, x, x.detach()),
        "reshapes": (
            x.view(6, 4),
            x.permute(2, 0, 1).reshape(3, 8),
            x.flatten(),
            x[None, ..., None],
        ),
        "slices": (x[-1], x[:, -2:], x[..., 1::2], x[1, 2, 3], x[:, 5:], x[:, -9:2]),
        "splits": (*x.split([1, 3], -1), *x.chunk(2, 1), *x.unbind(0)),
        "joins": (torch.cat([x, x[:, :0], 2 * x], 1), torch.stack([x, x.long()], -1)),
        "repeats": (x[:, :1].expand(2, 2, 5, 4), x.repeat(2, 1, 2, 1), x.repeat_interleave(2, 1)),
        "moves": (x.flip(0, -1), x.roll(1, 2), square.t(), square.rot90(), x.unfold(2, 2, 1)),
        "diagonals": (square.diagonal(1), square.tril(), square.triu(1), square[0].diag()),
        "strided": (x.as_strided((2, 2), (5, 2), 1), square.trace()),
        "pads": [
            F.pad(x, (1, 2), mode) for mode in ("constant", "reflect", "replicate", "circular")
        ],
        "crop": F.pad(x, (-1, 2, 1, 0), value=1.5),
        "shuffles": (F.pixel_shuffle(x.view(1, 4, 2, 3), 2), F.unfold(x[None], 2, padding=1)),
        "in place": changed,
    }


@group(normal(2, 4, 5), whole(0, 4, 3, 6), normal(5))
def reductions(x, i, w):
    return {
        "sums": (
            x.sum(),
            x.sum((0, -1), True),
            i.sum(1),
            (i > 1).sum(),
            x.mean(1),
            x[0, 0, 0].sum(),
        ),
        "empty": x[:, :0].sum(1),
        "products": (x.prod(1), (i + 1).prod()),
        "extremes": (x.max(), x.amin((0, 1)), *x.max(1), *i.min(0, True), i.argmax(), i.argmin(1)),
        "permuted": x.permute(2, 0, 1).argmax(),
        "truth": ((i > 2).any(1), (i > 0).all(0), i.any(), i.count_nonzero()),
        "spread": (x.var(1), x.std(), *torch.var_mean(x, (0, 2), correction=0, keepdim=True)),
        "norms": (x.norm(dim=1), x.norm(1), F.normalize(x, dim=2), x.logsumexp(1)),
        "softmax": (x.softmax(1), x.log_softmax(-1), F.cross_entropy(x[0, :3], i[:, 0])),
        "layers": (F.layer_norm(x, (5,), w, w), F.layer_norm(x, (4, 5)), F.rms_norm(x, (5,), w)),
        "groups": (F.group_norm(x, 2, w[:4], w[1:]), F.instance_norm(x)),
        "running": (x.cumsum(1), (i > 1).cumsum(0), x.cumprod(2), *i.cummax(1), x.logcumsumexp(0)),
        "orders": (
            *x.sort(1, True),
            *i.sort(stable=True),
            x.argsort(),
            *x.topk(2),
            *w.topk(5, 0, False),
        ),
        "ranks": (*x.median(1), x.median(), *x.kthvalue(2, keepdim=True)),
        "scalar ranks": (*w[0].median(0), *w[0].kthvalue(1)),
        "search": torch.bucketize(x, w.sort().values),
    }


@group(normal(5, 4, 3), whole(0, 5, 6), whole(-3, 3, 2, 6), whole(0, 5, 3, 4, 3), normal(3, 4, 3))
def indexing(x, i, signed, places, new):
    put, masked = x.clone(), x.clone()
    put[i[:1], :, signed[0, :1]] = new[0, :, 0]
    masked[x > 0] = 0
    masked[x[:, 0, 0] < 0] = new[0]
    modes = [
        (mode, own) for mode in ("sum", "prod", "mean", "amax", "amin") for own in (True, False)
    ]
    return {
        "difference": x[i] - x[i.flip(0)],
        "advanced": (
            x[:, signed],
            x[i, :, signed],
            x[:, signed, signed[0]],
            x[[0, -1]],
            x[1:][signed],
        ),
        "gathers": (x.gather(0, places), x.index_select(0, i), F.embedding(places, x[:, 0])),
        "int32": F.embedding(i.int(), x[:, 0]),
        "one hot": F.one_hot(i, 5),
        "scatters": (x.scatter(0, places[:1], new), x.scatter(0, places, 2.0)),
        "sums": (x.scatter_add(0, places, new), x.index_add(0, i[:3], new)),
        "accumulated": x.index_put((i,), new[0], accumulate=True),
        "puts": (put, masked, x.index_fill(0, i, -1)),
        **{f"{m} {own}": x.scatter_reduce(0, places, new, m, include_self=own) for m, own in modes},
    }


@group(normal(2, 4, 6, 5), normal(6, 2, 3, 2), normal(6), normal(5, 3))
def products(x, w, bias, matrix):
    keys, mask = x[:, :2], x[0, 0] @ x[0, 1].t()
    return {
        "matrices": (x @ matrix, x @ x.mT, x[0, 0] @ matrix[:, 0], bias @ bias, bias @ x),
        "added": (
            torch.addmm(matrix[0], x[0, 0], matrix, beta=2, alpha=3),
            F.linear(x, x[0, 0], bias),
        ),
        "einsum": (torch.einsum("bchw,wk->bkch", x, matrix), torch.outer(bias, bias)),
        "pairs": (
            torch.cdist(x[0], x[1]),
            F.bilinear(w[..., 0, 0], w[:, 0, :, 0], w[..., 0], bias),
        ),
        "conv2d": F.conv2d(x, w, bias, (2, 1), (1, 2), (1, 2), 2),
        "same": F.conv2d(x[0, :2], w[..., :1], padding="same"),
        "conv1d": F.conv1d(x[:, :2, 0], w[..., 0], bias, padding=1),
        "conv3d": F.conv3d(x[None], w[..., None], stride=2, padding=1),
        "transposed": (
            F.conv_transpose2d(x, w[:4], bias[:4], (2, 3), (1, 0), (1, 2), 2, (1, 2)),
            F.conv_transpose1d(x[0], w[..., 0], stride=2),
        ),
        "attention": (
            F.scaled_dot_product_attention(x, x, x, is_causal=True),
            F.scaled_dot_product_attention(x, x, x, mask > 0),
            F.scaled_dot_product_attention(x, keys, keys, mask, scale=0.3, enable_gqa=True),
        ),
    }


@group(normal(1, 8, 8, 8), normal(1, 2, 5, 7))
def windows(x, y):
    return {
        "bilinear": F.interpolate(x, scale_factor=2, mode="bilinear"),
        "nearest": F.interpolate(x, scale_factor=2),
        "corners": F.interpolate(y, (7, 4), mode="bilinear", align_corners=True),
        "others": [F.interpolate(y, (6, 9), mode=m) for m in ("bicubic", "area", "nearest-exact")],
        "linear": F.interpolate(y[0], scale_factor=1.5, mode="linear"),
        "max": (F.max_pool2d(y, 3, 2, 1), *F.max_pool2d(y, 2, ceil_mode=True, return_indices=True)),
        "mean": (F.avg_pool2d(y, 3, 2, 1, count_include_pad=False), F.avg_pool1d(y[0], 2)),
        "other ranks": (F.max_pool1d(y[0], 2), F.max_pool3d(x[None], 2), F.avg_pool3d(x[None], 2)),
        "adaptive": (F.adaptive_avg_pool2d(y, (2, 3)), *F.adaptive_max_pool2d(y, 2, True)),
        "smoothed": F.interpolate(y, (3, 4), mode="bilinear", antialias=True),
        "sampled": F.grid_sample(y, x[:, :2, :3, :2], align_corners=False),
        "reflected": F.grid_sample(y, x[:, :2, :3, :2], "nearest", "reflection", True),
    }


def spoiled(x):
    """With a NaN first and an infinity last."""
    x.view(-1)[0], x.view(-1)[-1] = math.nan, math.inf
    return x


@group(spoiled(normal(1, 2, 5, 7)), normal(2, 1, 3, 2), spoiled(normal(1, 3, 4, 2)), normal(3, 3))
def nan_stays_in_its_place(x, w, grid, m):
    rows, nan = x[0, 0, :3, :3], x[0, 0, 0, 0]
    edges = torch.cat([m[0].sort().values, nan[None]])
    return {
        "smoothed": F.interpolate(x, (3, 4), mode="bilinear", antialias=True),
        "transposed": F.conv_transpose2d(x, w, stride=2, dilation=(1, 2)),
        "sampled": F.grid_sample(x, grid, align_corners=False),
        "distances": (torch.cdist(rows, m, 0), torch.cdist(rows, m, math.inf)),
        "left out": torch.addmm(m, rows, m, alpha=0),
        "scalar mask": F.scaled_dot_product_attention(m, m, m, nan > 0),
        "medians": (*torch.stack([nan, m[0, 0], nan]).median(0), m[:0].median()),
        "search": (torch.searchsorted(edges, m), torch.searchsorted(m, m, sorter=m.argsort())),
    }


@group(whole(0, 256, 1, 2, 5, 7, dtype=torch.uint8), whole(0, 2, 2, 6), normal(1, 4, 2, 2, 3))
def narrow_types_and_strides(u, i, x):
    row, mask, last = u[0, 0, 0], i >= 0, torch.channels_last_3d
    return {
        "bytes": (
            F.interpolate(u, (3, 4), mode="bilinear", antialias=True),
            F.interpolate(u, (8, 9), mode="bicubic"),
        ),
        "scatters": (
            mask.scatter(1, i, True, reduce="add"),
            row.scatter_reduce(0, i[0], row | 128, "mean"),
        ),
        "whole factors": torch.addmm(i[:, :2], i, i.t(), beta=2.5, alpha=1.5),
        "search": torch.searchsorted(row.sort().values, 300),
        "zeros": (x // -math.inf).signbit(),
        "bits": mask.view(torch.uint8) + 1,
        "nearest": [
            F.interpolate(each, scale_factor=1.19) for each in (x, x.clone(memory_format=last))
        ],
        "filled": (torch.zeros_like(i.t()) + torch.arange(12).view(6, 2)).t().view(-1) + i[0, 0],
    }


@group(torch.full((5000,), 0.1), normal(50))
def digits(tenths, x):
    return {
        "running": (tenths.cumsum(0), (1 + tenths / 1e5).cumprod(0)),
        "spread": ((x * 1e19).std(), (x * 1e-25).std() * 1e25),
    }
