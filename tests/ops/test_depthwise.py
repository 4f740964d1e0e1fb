import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.ops import reference
from tests.ops.reference import DTYPES, assert_close, sample, to_layout, upload
from tuner import TunerError, ops

QUANTS = {"x_quant": (0.5, 120), "weights_quant": (0.01, 131), "out_quant": (2.0, 100)}
SIDES = st.sampled_from([1, 2, 3, 4, 5, 7, 8, 12, 13, 16, 17])
PADS = st.one_of(st.sampled_from([(1, 1, 1, 1), (0, 1, 0, 1)]), st.tuples(*[st.integers(0, 3)] * 4))


def check(queue, shape, dtype, layout, *, size=(3, 3), stride=(1, 1), pads=(1, 1, 1, 1), **more):
    multiplier, quants = more.pop("multiplier", 1), more.pop("quants", QUANTS)
    x, weights = sample(shape, dtype), sample((shape[1] * multiplier, *size), dtype, 1)
    bias = (
        sample(len(weights), np.int32 if dtype == np.uint8 else dtype, 2) if more.pop("bias", True) else None
    )
    if dtype == np.uint8:
        expected, more = (
            reference.quantized_depthwise(x, weights, bias, stride, pads, **quants),
            more | quants,
        )
    else:
        expected = reference.depthwise(x, weights, bias, stride, pads)
    arrays = upload(queue, to_layout(x, layout), weights, bias)
    actual = ops.depthwise_conv2d(*arrays, stride=stride, padding=pads, layout=layout, **more)
    assert_close(actual.get(), to_layout(expected, layout), dtype)
    return expected


@pytest.mark.parametrize("layout", ["nchw", "nhwc"])
@pytest.mark.parametrize(
    ("dtype", "size", "stride"),
    [
        ("f32", (3, 3), (1, 1)),
        ("f32", (3, 3), (2, 2)),
        ("f16", (3, 3), (2, 1)),
        ("qasymm8", (3, 3), (1, 2)),
        ("f32", (5, 5), (2, 1)),
        ("f16", (1, 4), (1, 3)),
        ("qasymm8", (5, 7), (1, 1)),
    ],
)
@settings(max_examples=20)
@given(
    shape=st.tuples(st.integers(1, 3), st.sampled_from([1, 3, 4, 8]), SIDES, SIDES),
    pads=PADS,
    multiplier=st.sampled_from([1, 1, 2, 3]),
    bias=st.booleans(),
)
def test_matches_numpy(queue, fixed_size, layout, dtype, size, stride, shape, pads, multiplier, bias):
    height, width = max(shape[2], size[0] - sum(pads[:2])), max(shape[3], size[1] - sum(pads[2:]))
    settings = {"size": size, "stride": stride, "pads": pads, "multiplier": multiplier, "bias": bias}
    check(queue, (*shape[:2], height, width), DTYPES[dtype], layout, **settings)


@pytest.mark.parametrize("layout", ["nchw", "nhwc"])
def test_a_stride_longer_than_the_image_gives_one_output(queue, layout):
    assert check(queue, (2, 4, 9, 11), np.float32, layout, stride=(4, 10**9)).shape == (2, 4, 3, 1)


@pytest.mark.parametrize("size", [(3, 3), (1, 1)])
@pytest.mark.parametrize(
    ("multiplier", "sums", "results"),
    [
        (0.5, [1, -1, 3, -3], [1, 0, 2, -1]),
        (0.25, [1, 5, -5, 6, -6], [1, 2, -1, 2, -2]),
        (0.005859375, [1000, -1000], [6, -6]),
        (2.5, [1, -1, 7, 2**31 - 1, -(2**31)], [3, -2, 18, 155, -100]),
        (1e30, [0, 1, -1], [0, 155, -100]),
        (2.0**-32, [2**31 - 1, -(2**31)], [1, -1]),
        (1e-30, [2**31 - 1], [0]),
    ],
)
def test_requantization_rounds_twice_as_gemmlowp_does(queue, fixed_size, size, multiplier, sums, results):
    x, weights = np.full((1, len(sums), *size), 7, np.uint8), np.ones((len(sums), *size), np.uint8)
    quants = {"x_quant": (multiplier, 7), "weights_quant": (1, 0), "out_quant": ops.Quantization(1, 100)}
    output = ops.depthwise_conv2d(
        *upload(queue, x, weights, np.array(sums, np.int32)), stride=(1, 2), **quants
    )
    assert (output.get().ravel().astype(int) - 100).tolist() == results


def test_quantized_outputs_of_the_tests_are_not_all_saturated(queue, fixed_size):
    expected = check(queue, (1, 4, 8, 8), np.uint8, "nchw", stride=(1, 2))
    assert len(np.unique(expected)) > 50


@pytest.mark.parametrize(("size", "launches"), [((3, 3), 1), ((5, 5), 4)])
@pytest.mark.parametrize("layout", ["nchw", "nhwc"])
def test_enqueues_do_not_grow_with_the_batch(queue, fixed_size, size, launches, layout):
    for batch in (1, 9):
        with ops.trace() as made:
            check(queue, (batch, 4, 8, 8), np.float32, layout, size=size)
        assert len(made) == launches


def test_an_empty_batch_gives_an_empty_result_with_no_launch(queue):
    with ops.trace() as made:
        output = ops.depthwise_conv2d(*upload(queue, np.ones((0, 2, 8, 8), "f4"), np.ones((4, 5, 5), "f4")))
    assert (output.shape, made) == ((0, 4, 4, 4), [])


def ones(*shape, dtype="f4"):
    return np.ones(shape, dtype)


BYTES = ones(1, 2, 5, 5, dtype="u1"), ones(2, 3, 3, dtype="u1")
FLOATS = ones(1, 2, 5, 5), ones(2, 3, 3)


@pytest.mark.parametrize(
    ("arrays", "keywords", "complaint"),
    [
        ((ones(2, 5, 5), ones(2, 3, 3)), {}, "4 axes"),
        ((ones(1, 2, 5, 5), ones(2, 1, 3, 3)), {}, "weights must be"),
        ((ones(1, 2, 5, 5), ones(3, 3, 3)), {}, "no multiple"),
        ((ones(1, 0, 5, 5), ones(2, 3, 3)), {}, "only the batch"),
        ((ones(1, 2, 2, 5), ones(2, 3, 3)), {}, "larger than the padded input"),
        ((ones(1, 2, 5, 5, dtype="f8"), ones(2, 3, 3, dtype="f8")), {}, "float64 is not supported"),
        ((ones(1, 2, 5, 5), ones(2, 3, 3, dtype="f2")), {}, "like x"),
        ((*FLOATS, ones(3)), {}, "bias must be float32 of shape"),
        ((*BYTES, ones(2, dtype="u1")), QUANTS, "bias must be int32"),
        (FLOATS, {"stride": 0}, "stride must be at least 1"),
        (FLOATS, {"stride": 1.5}, "stride must be an integer"),
        (FLOATS, {"padding": (1, 1)}, "top, bottom, left, right"),
        (FLOATS, {"padding": "same"}, "top, bottom, left, right"),
        (FLOATS, {"padding": -1}, "at least 0"),
        (FLOATS, {"padding": 40_000}, "32-bit indices"),
        (FLOATS, {"layout": "chwn"}, "nchw or nhwc"),
        (FLOATS, QUANTS, "applies to uint8"),
        (BYTES, {}, "needs x_quant"),
        (BYTES, QUANTS | {"out_quant": (0.0, 3)}, "positive"),
        (BYTES, QUANTS | {"x_quant": (1.0, 256)}, "0 to 255"),
    ],
)
def test_the_query_gives_the_reason_that_the_operator_raises(queue, arrays, keywords, complaint):
    on_device = upload(queue, *arrays)
    with pytest.raises(TunerError, match=complaint) as raised:
        ops.depthwise_conv2d(*on_device, **keywords)
    for given_arrays in (on_device, arrays):
        support = ops.depthwise_conv2d_support(*given_arrays, **keywords)
        assert not support
        assert support.reason == str(raised.value)


def test_the_query_needs_no_device_and_no_memory():
    weights = ones(64, 3, 3)
    assert ops.depthwise_conv2d_support(np.broadcast_to(np.float32(0), (32, 64, 112, 112)), weights)
    too_large = np.broadcast_to(np.float32(0), (2048, 64, 128, 128))
    assert "32-bit indices" in ops.depthwise_conv2d_support(too_large, weights).reason
