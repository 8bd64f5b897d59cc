"""The binary layers, against NumPy on arrays of +1 and -1."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import hcl
from hcl.ops import bnn
from tests.support import draw, reads, run

GEOMETRIES = {
    "plain": {},
    "strided": {"strides": [2, 3]},
    "padded": {"padding": [1, 2]},
    "dilated": {"dilation": [2, 3]},
    "all": {"strides": [3, 2], "padding": [4, 0], "dilation": [2, 1]},
}


def bits(*shape, seed=0):
    return draw(*shape, seed=seed, low=0, high=2)


def packed(channels, width):
    """NCHW bits as words, the lowest channel in the lowest bit."""
    groups = channels.reshape(len(channels), -1, width, *channels.shape[2:]).astype(object)
    return sum(groups[:, :, k] << k for k in range(width))


def channels_last(array):
    return array.transpose(0, 2, 3, 1)


def convolved(image, filters, strides=(1, 1), padding=(0, 0), dilation=(1, 1)):
    signs = np.pad(2 * image - 1, [(0, 0), (0, 0), *((each, each) for each in padding)])
    span = (np.array(filters.shape[2:]) - 1) * dilation + 1
    windows = sliding_window_view(signs, span, axis=(2, 3))
    taps = windows[:, :, :: strides[0], :: strides[1], :: dilation[0], :: dilation[1]]
    return np.einsum("ncyxrs,ocrs->noyx", taps, 2 * filters - 1)


def pooled(image, pooling, stride):
    windows = sliding_window_view(image, pooling, axis=(2, 3))
    return windows[:, :, :: stride[0], :: stride[1]].max(axis=(4, 5))


def apply(layer, target, dtype, *arrays, **options):
    inputs = [hcl.placeholder(array.shape, dtype=dtype) for array in arrays]
    schedule = hcl.create_schedule(inputs, lambda *tensors: layer(*tensors, **options))
    return run(schedule, target, *arrays)[-1]


def assert_same(actual, expected):
    assert actual.tolist() == expected.tolist()


@pytest.mark.parametrize("geometry", GEOMETRIES.values(), ids=GEOMETRIES)
class TestGeometry:
    def test_conv2d_nchw(self, target, geometry):
        image, filters = bits(2, 3, 7, 5), bits(2, 3, 3, 2, seed=1)
        out = apply(bnn.conv2d_nchw, target, hcl.UInt(1), image, filters, **geometry)
        assert_same(out, convolved(image, filters, **geometry))

    def test_packed_conv2d_nchw(self, target, geometry):
        image, filters = bits(2, 10, 7, 5), bits(3, 10, 3, 2, seed=1)
        words = packed(image, 5), packed(filters, 5)
        out = apply(bnn.packed_conv2d_nchw, target, hcl.UInt(5), *words, **geometry)
        assert_same(out, convolved(image, filters, **geometry))

    def test_packed_conv2d_nhwc(self, target, geometry):
        image, filters = bits(1, 16, 7, 5), bits(3, 16, 3, 2, seed=1)
        words = channels_last(packed(image, 8)), channels_last(packed(filters, 8))
        out = apply(bnn.packed_conv2d_nhwc, target, hcl.UInt(8), *words, **geometry)
        assert_same(out, channels_last(convolved(image, filters, **geometry)))


@pytest.mark.parametrize("dtype", ["int1", "int2", "int32", "uint64", "uint130"])
def test_words_of_any_integer_type(target, dtype):
    width = hcl.get_bitwidth(dtype)
    image, filters = bits(1, 2 * width, 3, 4), bits(2, 2 * width, 2, 2, seed=1)
    out = apply(bnn.packed_conv2d_nchw, target, dtype, packed(image, width), packed(filters, width))
    assert_same(out, convolved(image, filters))


def test_bits_above_bitwidth_are_ignored(target):
    image, filters = bits(1, 6, 3, 4), bits(2, 6, 2, 2, seed=1)
    words = packed(image, 3) | 0b1010_0000, packed(filters, 3)
    out = apply(bnn.packed_conv2d_nchw, target, hcl.UInt(8), *words, bitwidth=3)
    assert_same(out, convolved(image, filters))


@pytest.mark.parametrize("out_dtype", [None, hcl.Float(32), hcl.Int(6), "fixed12_4"], ids=str)
def test_out_dtype_does_not_follow_the_default_type(target, out_dtype):
    hcl.init(hcl.UInt(1))
    image, filters = bits(1, 3, 4, 3), bits(2, 3, 3, 3, seed=1)

    def layer(image, filters):
        out = bnn.conv2d_nchw(image, filters, padding=1, out_dtype=out_dtype)
        assert out.dtype == (out_dtype or hcl.Int(32))
        return out

    out = apply(layer, target, None, image, filters)
    assert_same(out, convolved(image, filters, padding=(1, 1)))


@pytest.mark.parametrize(
    ("pooling", "stride"), [([1, 1], [1, 1]), ([2, 2], [2, 2]), ([3, 2], [1, 3]), ([7, 5], [2, 2])]
)
class TestPooling:
    def test_max_pool2d_nchw(self, target, pooling, stride):
        image = bits(2, 3, 7, 5) & bits(2, 3, 7, 5, seed=1)
        out = apply(bnn.max_pool2d_nchw, target, "uint1", image, pooling=pooling, stride=stride)
        assert_same(out, pooled(image, pooling, stride))

    def test_packed_max_pool2d_nhwc(self, target, pooling, stride):
        image = bits(2, 80, 7, 5) & bits(2, 80, 7, 5, seed=1)
        words = channels_last(packed(image, 40))
        layer = bnn.packed_max_pool2d_nhwc
        out = apply(layer, target, "uint40", words, pooling=pooling, stride=stride)
        assert_same(out, channels_last(packed(pooled(image, pooling, stride), 40)))


@pytest.mark.parametrize("padding", [0, 1])
def test_a_layer_is_a_stage_that_takes_a_line_buffer(padding):
    image, filters = bits(1, 8, 7, 9), bits(1, 8, 3, 3, seed=1)
    inputs = [
        hcl.placeholder((1, 1, 7, 9), "image", "uint8"),
        hcl.placeholder((1, 1, 3, 3), "filters", "uint8"),
    ]

    def network(image, filters):
        return bnn.packed_conv2d_nchw(image, filters, padding=padding, name="conv")

    s = hcl.create_schedule(inputs, network)
    conv = network.conv
    lines = s.reuse_at(inputs[0], s[conv], conv.axis[2])
    s.reuse_at(lines, s[conv], conv.axis[3])
    simulate, out = hcl.build(s, "fpga-sim"), np.zeros(conv.shape, np.int32)
    simulate(packed(image, 8).astype(np.uint8), packed(filters, 8).astype(np.uint8), out)
    assert_same(out, convolved(image, filters, padding=(padding, padding)))
    assert reads(simulate, "image") == 7 * 9


def test_heterocl_programs_import_the_same_library():
    import heterocl.op.bnn as theirs

    assert theirs is hcl.op.bnn


def tensor(*shape, dtype="uint8"):
    return hcl.placeholder(shape, "T", dtype)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"Input": np.zeros((1, 2, 5, 5))}, "Input is an hcl tensor, not numpy.ndarray"),
        ({"Input": tensor(2, 5, 5)}, "Input has shape .* and needs 4 dimensions"),
        ({"Filter": tensor(4, 2, 3, 3, dtype="float32")}, "Filter must hold its bits in integers"),
        ({"Filter": tensor(4, 3, 3, 3)}, "must agree in dimension 1"),
        ({"Filter": tensor(4, 2, 3, 3, dtype="uint4")}, "bitwidth of 8 does not fit T, of uint4"),
        ({"Filter": tensor(4, 2, 0, 3)}, "a window of 0 does not fit"),
        ({"bitwidth": 9}, "bitwidth of 9 does not fit"),
        ({"bitwidth": 0}, "bitwidth must be at least 1"),
        ({"strides": [1, 0]}, "strides must be at least 1"),
        ({"strides": [1, 1, 1]}, "strides takes one number or 2"),
        ({"padding": [-1, 0]}, "padding must be at least 0"),
        ({"padding": "SAME"}, "padding is a Python integer"),
        ({"dilation": 1.5}, "dilation is a Python integer"),
        ({"dilation": [3, 1]}, "a window of 7 does not fit 5 elements"),
    ],
)
def test_convolution_refuses(changes, message):
    arguments = {"Input": tensor(1, 2, 5, 5), "Filter": tensor(4, 2, 3, 3), **changes}
    with pytest.raises(hcl.APIError, match=message):
        bnn.packed_conv2d_nchw(**arguments)


@pytest.mark.parametrize("layer", [bnn.max_pool2d_nchw, bnn.packed_max_pool2d_nhwc])
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"data": tensor(5, 5, 5, 5, dtype="fixed8_2")}, "data must hold its bits in integers"),
        ({"padding": [0, 1]}, "takes no padding"),
        ({"pooling": [0, 2]}, "pooling must be at least 1"),
        ({"stride": None}, "stride is a Python integer"),
        ({"pooling": [2, 6]}, "a window of 6 does not fit 5 elements"),
    ],
)
def test_pooling_refuses(layer, changes, message):
    with pytest.raises(hcl.APIError, match=message):
        layer(**{"data": tensor(5, 5, 5, 5), **changes})
