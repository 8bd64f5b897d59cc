"""The same call to hcl.ops and to PyTorch, on odd shapes."""

import itertools

import numpy as np
import pytest

from hcl import ops
from tests.ops.calling import apply, floats
from tests.support import draw

torch = pytest.importorskip("torch", reason="compares with PyTorch")
F = torch.nn.functional

IMAGES = floats(2, 6, 7, 5)
TIES = draw(3, 13, 2, low=-2, high=3).astype(np.float32)
TIES[0, [2, 7]], TIES[1, 3], TIES[1, 4] = np.nan, np.inf, -np.inf
MASK = draw(5, 7, low=0, high=2).astype(bool)
MASK[2] = False
QKV = floats(2, 4, 5, 3), floats(2, 4, 7, 3), floats(2, 4, 7, 6)
VARIANCE = floats(6, seed=1) ** 2
PLACES, UPDATES = draw(3, 9, 2, low=0, high=5), floats(4, 9, 3)


def case(name, *arguments, **options):
    shown = [getattr(each, "shape", each) for each in (*arguments, *options.values())]
    return pytest.param(name, arguments, options, id=f"{name}{shown}".replace(" ", ""))


CASES = [
    case("pad", IMAGES, (1, 2), value=1.5),
    case("pad", IMAGES, (9, -2, -1, 3, 0, 1)),
    *(
        case("pad", IMAGES, amounts, mode)
        for mode in ("reflect", "replicate", "circular")
        for amounts in ((4, 1, 0, 6), (-1, 2, 3, -2))
    ),
    case("pad", floats(2, 1), (3, 4), "replicate"),
    case("conv2d", IMAGES, floats(3, 6, 3, 2)),
    case("conv2d", IMAGES, floats(4, 3, 3, 2), floats(4), (2, 1), (1, 3), (1, 2), 2),
    case("conv2d", IMAGES[0], floats(12, 1, 3, 3), padding=1, groups=6),
    case("conv2d", IMAGES, floats(1, 6, 3, 5), padding="same", dilation=(3, 1)),
    case("conv2d", IMAGES, floats(2, 6, 2, 4), padding="same"),
    case("conv2d", IMAGES, floats(2, 6, 1, 1), stride=3, padding="valid"),
    *(
        case("matmul", floats(*left), floats(*right, seed=1))
        for left, right in [
            ((3, 5), (5, 7)),
            ((5,), (5,)),
            ((5,), (2, 5, 3)),
            ((2, 3, 5), (5,)),
            ((2, 1, 3, 5), (3, 5, 1)),
        ]
    ),
    case("linear", IMAGES, floats(3, 5), floats(3)),
    case("linear", floats(5), floats(3, 5)),
    case("max_pool2d", IMAGES, 2),
    case("max_pool2d", IMAGES[0], (3, 2), 1, 1, 2),
    case("max_pool2d", IMAGES.round(), 3, 2, 1, ceil_mode=True, return_indices=True),
    case("max_pool2d", IMAGES, 2, 2, 1, ceil_mode=True),
    *(
        case("avg_pool2d", IMAGES, (3, 2), (3, 2), 1, ceil_mode, with_padding)
        for ceil_mode, with_padding in itertools.product((False, True), repeat=2)
    ),
    case("avg_pool2d", IMAGES, 2, ceil_mode=True),
    case("avg_pool2d", IMAGES, 3, 1, divisor_override=2),
    case("avg_pool2d", draw(1, 5, 7).astype(np.int64), 3, 1, 1),
    case("batch_norm", IMAGES, floats(6), VARIANCE, floats(6, seed=2), floats(6, seed=3), eps=0.1),
    case("batch_norm", floats(3, 6), floats(6), VARIANCE),
    case("batch_norm", IMAGES, None, None, training=True),
    case("layer_norm", IMAGES + 30, (5,)),
    case("layer_norm", IMAGES, (7, 5), floats(7, 5), floats(7, 5, seed=1)),
    case("layer_norm", floats(9).astype(np.float64), (9,)),
    *(case("softmax", IMAGES * 50, dim) for dim in (0, 2, -1)),
    case("attention", *QKV),
    case("attention", *QKV, is_causal=True, scale=0.3),
    case("attention", *QKV, MASK),
    case("attention", *QKV, floats(2, 1, 5, 7)),
    case("attention", QKV[0], QKV[1][:, :2].copy(), QKV[2][:, :2].copy(), enable_gqa=True),
    case("attention", *(each[0, 0] for each in QKV)),
    *(
        case("interpolate", IMAGES[:1, :2], mode=mode, **options)
        for mode in ("nearest", "nearest-exact", "bilinear", "bicubic", "area")
        for options in ({"size": (11, 3)}, {"scale_factor": (0.6, 2.3)})
    ),
    case("interpolate", floats(1, 1, 14), size=46),
    case("interpolate", floats(1, 1, 7), scale_factor=2.13),
    case("interpolate", floats(1, 1, 5, 7), scale_factor=(1.19, 20.1)),
    case("interpolate", floats(1, 1, 5, 7), scale_factor=1.13),
    case("interpolate", IMAGES, scale_factor=1.1, mode="bilinear"),
    case("interpolate", IMAGES, scale_factor=1.7, mode="bilinear", recompute_scale_factor=True),
    case("interpolate", IMAGES, size=(1, 9), mode="bilinear", align_corners=True),
    case("interpolate", IMAGES, size=9, mode="bicubic", align_corners=True),
    case("interpolate", IMAGES[0], scale_factor=3, mode="linear"),
    case("interpolate", IMAGES[None], size=(3, 4, 7), mode="trilinear"),
    case("gather", floats(4, 5, 3), 1, PLACES),
    case("index_select", IMAGES, -1, PLACES[0, :, 0].copy()),
    case("scatter", floats(4, 5, 3), 1, PLACES, UPDATES),
    case("scatter", floats(4, 5, 3), -2, PLACES, 2.5),
    case("scatter", floats(4, 5, 3), 1, PLACES, value=2.5, reduce="multiply"),
    *(
        case("scatter_reduce", data, 1, PLACES, new, reduce, include_self=include_self)
        for data, new in ((floats(4, 5, 3), UPDATES), (draw(4, 5, 3), draw(4, 9, 3)))
        for reduce in ("sum", "prod", "mean", "amax", "amin")
        for include_self in (True, False)
    ),
    *(case("cumsum", IMAGES, dim) for dim in (0, -1)),
    *(case("sort", TIES, dim=1, descending=down, stable=True) for down in (False, True)),
    case("sort", IMAGES, 0),
    case("sort", floats(1)),
    *(
        case("topk", floats(2, 37), k, largest=largest)
        for k in (1, 6, 37)
        for largest in (False, True)
    ),
    case("topk", IMAGES, 3, 1),
]


def as_torch(value):
    if not isinstance(value, np.ndarray):
        return value
    return torch.from_numpy(value).long() if value is PLACES else torch.from_numpy(value)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name, arguments, options", CASES)
def test_the_result_is_pytorchs(name, arguments, options):
    reference = getattr(F, {"attention": "scaled_dot_product_attention"}.get(name, name), None)
    want = (reference or getattr(torch, name))(*map(as_torch, arguments), **options)
    for target in ("cpu", "fpga-sim"):
        got = apply(target, getattr(ops, name), *arguments, **options)
        pairs = zip(got, want, strict=True) if isinstance(want, tuple) else [(got, want)]
        for at, (ours, theirs) in enumerate(pairs):
            assert ours.shape == (tuple(theirs.shape) or (1,))
            assert ours.dtype == (np.int32 if at else arguments[0].dtype)
            np.testing.assert_allclose(ours, theirs.numpy(), rtol=1e-4, atol=2e-5)
