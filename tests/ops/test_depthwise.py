import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.ops import reference
from tests.ops.reference import DTYPES, assert_close, sample, to_layout, upload
from tuner import TunerError, ops

QUANTS = {"x_quant": (0.5, 120), "weights_quant": (0.01, 131), "out_quant": (2.0, 100)}
SIDES = st.sampled_from([1, 2, 3, 4, 5, 7, 8, 12, 13, 16, 17])
PADS = st.one_of(
    st.sampled_from([(1, 1, 1, 1), (0, 1, 0, 1), (2, 2, 2, 2)]), st.tuples(*[st.integers(0, 3)] * 4)
)


def quants_for(dtype, size, filters, per_channel):
    """They spread the outputs over the type's range, whatever the filter."""
    lowest, scale = int(np.iinfo(dtype).min), 0.03 / np.sqrt(np.prod(size))
    scales = scale * np.geomspace(2, 0.2, filters) if per_channel else scale
    return {
        name: (scales if name == "weights_quant" else own, zero + lowest)
        for name, (own, zero) in QUANTS.items()
    }


def check(
    queue, shape, dtype, layout, *, size=(3, 3), stride=(1, 1), pads=(1, 1, 1, 1), dilation=(1, 1), **more
):
    x, weights = sample(shape, dtype), sample((shape[1] * more.pop("multiplier", 1), *size), dtype, 1)
    is_quantized, per_channel = np.dtype(dtype).kind != "f", more.pop("per_channel", False)
    bias = sample(len(weights), np.int32 if is_quantized else dtype, 2) if more.pop("bias", True) else None
    quants = quants_for(dtype, size, len(weights), per_channel) if is_quantized else {}
    convolve = reference.quantized_depthwise if is_quantized else reference.depthwise
    expected = convolve(x, weights, bias, stride, pads, dilation, **quants)
    arrays = upload(queue, to_layout(x, layout), weights, bias)
    more = {"padding": pads, **quants, **more}
    actual = ops.depthwise_conv2d(*arrays, stride=stride, dilation=dilation, layout=layout, **more)
    assert_close(actual.get(), to_layout(expected, layout), dtype)
    return expected


@pytest.mark.parametrize("layout", ["nchw", "nhwc"])
@pytest.mark.parametrize(
    ("dtype", "size", "stride", "more"),
    [
        ("f32", (3, 3), (1, 1), {}),
        ("f32", (3, 3), (2, 2), {}),
        ("f16", (3, 3), (2, 1), {}),
        ("qasymm8", (3, 3), (1, 2), {}),
        ("f32", (5, 5), (1, 1), {}),
        ("f16", (1, 4), (1, 3), {}),
        ("f32", (3, 2), (1, 2), {"dilation": (2, 9)}),
        ("qasymm8_signed", (5, 5), (2, 2), {"per_channel": True}),
        ("f32", (5, 5), (2, 1), {"method": "im2col"}),
        ("f16", (3, 3), (1, 3), {"method": "im2col"}),
        ("qasymm8", (5, 7), (1, 1), {"method": "im2col"}),
        ("qasymm8_signed", (2, 3), (1, 1), {"method": "im2col", "dilation": (3, 2), "per_channel": True}),
    ],
    ids=str,
)
@settings(max_examples=20)
@given(
    shape=st.tuples(st.integers(1, 3), st.sampled_from([1, 3, 4, 8]), SIDES, SIDES),
    pads=PADS,
    multiplier=st.sampled_from([1, 1, 2, 3]),
    bias=st.booleans(),
)
def test_matches_numpy(queue, fixed_size, layout, dtype, size, stride, more, shape, pads, multiplier, bias):
    spans = np.subtract(size, 1) * more.get("dilation", 1) + 1
    height, width = max(shape[2], spans[0] - sum(pads[:2])), max(shape[3], spans[1] - sum(pads[2:]))
    settings = {"size": size, "stride": stride, "pads": pads, "multiplier": multiplier, "bias": bias}
    check(queue, (*shape[:2], height, width), DTYPES[dtype], layout, **settings, **more)


@pytest.mark.parametrize("layout", ["nchw", "nhwc"])
@pytest.mark.parametrize(
    ("dtype", "size"), [("f32", (5, 5)), ("f32", (31, 31)), ("qasymm8", (2, 11))], ids=str
)
def test_a_wide_image_matches_numpy(queue, fixed_size, layout, dtype, size):
    pads = (0, 1, size[1] // 2, size[1] // 2)
    check(queue, (1, 4, size[0] + 4, 132), DTYPES[dtype], layout, size=size, pads=pads)


@pytest.mark.parametrize("dtype", ["f32", "f16"])
@pytest.mark.parametrize("plane", [(3, 3), (7, 7), (14, 14), (4, 15)], ids=str)
@settings(max_examples=10)
@given(planes=st.tuples(st.integers(1, 4), st.integers(1, 5)))
def test_runs_that_cross_rows_and_planes_match_numpy(queue, fixed_size, dtype, plane, planes):
    shape = planes + plane
    with ops.trace() as made:
        check(queue, shape, DTYPES[dtype], "nchw", target="generic", bias=shape[0] > 1)
    assert made[0].global_size == (-(-np.prod(shape) // 4), 1, 1)


@pytest.mark.parametrize("layout", ["nchw", "nhwc"])
def test_channels_with_scales_of_their_own_need_not_fill_a_run(queue, layout):
    """At the heuristics' own size, since Intel's compiler fails only where it vectorises."""
    check(queue, (1, 3, 64, 63), np.int8, layout, size=(5, 5), pads=(2, 2, 2, 2), per_channel=True)


def test_a_nan_stays_in_its_own_rows_and_plane(queue, fixed_size):
    x = np.zeros((2, 4, 7, 7), "f4")
    x[0, 2, 6, 6] = x[1, 1, 0, 0] = x[1, 2, 3, 6] = np.nan
    weights = np.ones((4, 3, 3), "f4")
    actual = ops.depthwise_conv2d(*upload(queue, x, weights), padding=1, target="generic").get()
    assert np.isnan(actual).sum(axis=(2, 3)).tolist() == [[0, 0, 4, 0], [0, 4, 6, 0]]


@pytest.mark.parametrize("layout", ["nchw", "nhwc"])
@settings(max_examples=30)
@given(
    shape=st.tuples(st.just(2), st.sampled_from([3, 4, 8]), SIDES, st.sampled_from([4, 7, 8, 16])),
    pads=st.sampled_from([(1, 1, 1, 1), (1, 1, 2, 0), (2, 1, 0, 1)]),
    out_scale=st.sampled_from([2.0, 0.005]),
)
def test_a_gpus_large_tile_matches_numpy_on_both_its_paths(queue, fixed_size, layout, shape, pads, out_scale):
    """The small scale gives a multiplier of 1, which the regular path does not take."""
    x, weights = sample(shape, np.uint8), sample((shape[1], 3, 3), np.uint8, 1) % 3 + 130
    quants = QUANTS | {"out_quant": (out_scale, 100)}
    arrays = upload(queue, to_layout(x, layout), weights)
    actual = ops.depthwise_conv2d(*arrays, padding=pads, layout=layout, target="generic", **quants)
    expected = reference.quantized_depthwise(x, weights, None, (1, 1), pads, (1, 1), **quants)
    np.testing.assert_array_equal(actual.get(), to_layout(expected, layout))


@pytest.mark.parametrize("layout", ["nchw", "nhwc"])
def test_an_infinity_reaches_only_the_outputs_whose_filter_covers_it(queue, fixed_size, layout):
    x, weights = np.zeros((1, 4, 31, 40), "f4"), np.ones((4, 31, 31), "f4")
    x[..., 35] = np.inf
    actual = ops.depthwise_conv2d(*upload(queue, to_layout(x, layout), weights), layout=layout).get()
    np.testing.assert_array_equal(actual, to_layout(np.tile([0] * 5 + [np.inf] * 5, (1, 4, 1, 1)), layout))


@pytest.mark.parametrize(
    ("sides", "size", "stride", "dilation", "pads"),
    [
        ((8, 7), (3, 3), (1, 1), (1, 1), (1, 1, 1, 1)),
        ((8, 7), (3, 3), (2, 2), (1, 1), (0, 1, 1, 1)),
        ((2, 1), (5, 5), (1, 1), (1, 1), (2, 2, 2, 2)),
        ((6, 8), (3, 2), (1, 2), (2, 9), (2, 2, 4, 4)),
        ((6, 7), (3, 2), (1, 2), (2, 9), (2, 2, 4, 5)),
        ((9, 9), (1, 2), (4, 5), (1, 1), (0, 0, 0, 0)),
    ],
)
def test_same_padding_follows_tensorflows_rule(queue, fixed_size, sides, size, stride, dilation, pads):
    geometry = {"size": size, "stride": stride, "dilation": dilation, "pads": pads}
    with ops.trace() as made:
        output = check(queue, (1, 2, *sides), np.float32, "nchw", **geometry, padding="same")
        check(queue, (1, 2, *sides), np.float32, "nchw", **geometry)
    assert output.shape[2:] == tuple(np.ceil(np.divide(sides, stride)))
    assert made[0].config_id == made[1].config_id


@pytest.mark.parametrize("layout", ["nchw", "nhwc"])
def test_a_stride_longer_than_the_image_gives_one_output(queue, layout):
    assert check(queue, (2, 4, 9, 11), np.float32, layout, stride=(4, 10**9)).shape == (2, 4, 3, 1)


@pytest.mark.parametrize("method", ["direct", "im2col"])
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
def test_requantization_rounds_twice_as_gemmlowp_does(queue, fixed_size, method, multiplier, sums, results):
    x, weights = np.full((1, len(sums), 3, 3), 7, np.uint8), np.ones((len(sums), 3, 3), np.uint8)
    quants = {"x_quant": (multiplier, 7), "weights_quant": (1, 0), "out_quant": ops.Quantization(1, 100)}
    output = ops.depthwise_conv2d(
        *upload(queue, x, weights, np.array(sums, np.int32)), stride=(1, 2), method=method, **quants
    )
    assert (output.get().ravel().astype(int) - 100).tolist() == results


@pytest.mark.parametrize("layout", ["nchw", "nhwc"])
def test_every_shift_is_exact_at_ties_and_at_the_largest_sums(queue, fixed_size, layout):
    """Each channel has one sum, its bias. Runs of four channels share a multiplier and a size of sum."""
    cases = [
        (fraction * 2.0**-shift, int(np.clip(sign * centre + step, -(2**31), 2**31 - 1)))
        for shift in range(-2, 26)
        for fraction in (0.5, 0.8125, 1 - 2**-24)
        for centre in (0, *(round(tie * 2**shift / fraction) for tie in (0.5, 37.5)), 2**28 - 3, 2**29, 2**31)
        for sign in (1, -1)
        for step in (-2, -1, 0, 1)
    ]
    scales, sums = zip(*cases, strict=True)
    x, weights = np.full((1, len(sums), 5, 5), -7, "i1"), np.ones((len(sums), 5, 5), "i1")
    quants = {"x_quant": (1, -7), "weights_quant": (scales, 0), "out_quant": (1, 27)}
    arrays = upload(queue, to_layout(x, layout), weights, np.array(sums, "i4"))
    output = ops.depthwise_conv2d(*arrays, stride=2, layout=layout, **quants)
    expected = [min(max(reference.requantize(total, scale) + 27, -128), 127) for scale, total in cases]
    assert output.get().ravel().tolist() == expected


def test_calls_that_differ_only_in_their_scales_do_not_share_them(queue, fixed_size):
    arrays = upload(queue, np.ones((1, 2, 5, 5), "i1"), np.ones((2, 5, 5), "i1"))
    for scales, expected in [([1, 2], [25, 50]), ([3, 0.2], [75, 5])]:
        quants = {"x_quant": (1, 0), "weights_quant": (scales, 0), "out_quant": (1, 0)}
        assert ops.depthwise_conv2d(*arrays, stride=2, **quants).get().ravel().tolist() == expected


@pytest.mark.parametrize(("scales", "expected"), [([1, 2], [21, 46]), ([2], [46, 46])])
def test_quantization_may_come_in_arrays_as_tensorflow_lite_gives_it(queue, fixed_size, scales, expected):
    def pair(scales, zero_point):
        return np.array(scales, "f4"), np.full(len(scales), zero_point, "i4")

    arrays = upload(queue, np.full((1, 2, 5, 5), 3, "i1"), np.zeros((2, 5, 5), "i1"))
    quants = {"x_quant": pair([1], 2), "weights_quant": pair(scales, -1), "out_quant": pair([1], -4)}
    with ops.trace() as made:
        assert ops.depthwise_conv2d(*arrays, stride=2, **quants).get().ravel().tolist() == expected
    assert made[0].config_id.endswith("_perchannel") == (len(scales) > 1)


def test_quantized_outputs_of_the_tests_are_not_all_saturated(queue, fixed_size):
    expected = check(queue, (1, 4, 8, 8), np.uint8, "nchw", stride=(1, 2))
    assert len(np.unique(expected)) > 50


@pytest.mark.parametrize(("more", "launches"), [({}, 1), ({"size": (5, 5)}, 1), ({"method": "im2col"}, 4)])
@pytest.mark.parametrize("layout", ["nchw", "nhwc"])
def test_enqueues_do_not_grow_with_the_batch(queue, fixed_size, more, launches, layout):
    for batch in (1, 9):
        with ops.trace() as made:
            check(queue, (batch, 4, 8, 8), np.float32, layout, **more)
        assert len(made) == launches


def test_an_empty_batch_gives_an_empty_result_with_no_launch(queue):
    with ops.trace() as made:
        output = ops.depthwise_conv2d(*upload(queue, np.ones((0, 2, 8, 8), "f4"), np.ones((4, 5, 5), "f4")))
    assert (output.shape, made) == ((0, 4, 4, 4), [])


def ones(*shape, dtype="f4"):
    return np.ones(shape, dtype)


BYTES = ones(1, 2, 5, 5, dtype="u1"), ones(2, 3, 3, dtype="u1")
SIGNED = ones(1, 2, 5, 5, dtype="i1"), ones(2, 3, 3, dtype="i1")
FLOATS = ones(1, 2, 5, 5), ones(2, 3, 3)


@pytest.mark.parametrize(
    ("arrays", "keywords", "complaint"),
    [
        ((ones(2, 5, 5), ones(2, 3, 3)), {}, "4 axes"),
        ((ones(1, 2, 5, 5), ones(2, 1, 3, 3)), {}, "weights must be"),
        ((ones(1, 2, 5, 5), ones(1, 3, 3, 2), ones(2)), {}, "weights must be"),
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
        (FLOATS, {"padding": "full"}, "same, valid, an integer"),
        (FLOATS, {"padding": b"SAME"}, "padding must be"),
        (FLOATS, {"stride": {2, 1}}, "stride must be"),
        (FLOATS, {"dilation": 0}, "dilation must be at least 1"),
        (FLOATS, {"dilation": (1, 3), "padding": "valid"}, "dilated to 3x7, is larger"),
        (FLOATS, {"dilation": 2**30, "padding": "same"}, "32-bit indices.*dilate less"),
        (FLOATS, {"method": "fft"}, "direct or im2col"),
        (FLOATS, {"padding": -1}, "at least 0"),
        (FLOATS, {"padding": 40_000}, "32-bit indices"),
        (FLOATS, {"layout": "chwn"}, "nchw or nhwc"),
        (FLOATS, QUANTS, "applies to uint8"),
        (BYTES, {}, "needs x_quant"),
        (BYTES, QUANTS | {"out_quant": (0.0, 3)}, "positive"),
        (BYTES, QUANTS | {"x_quant": (1.0, 256)}, "0 to 255"),
        (SIGNED, {}, "int8 data needs x_quant"),
        (SIGNED, QUANTS, "-128 to 127"),
        ((SIGNED[0], BYTES[1]), QUANTS, "like x"),
        (BYTES, QUANTS | {"weights_quant": ([1.0] * 3, 0)}, "each of the 2 filters"),
        (BYTES, QUANTS | {"weights_quant": ([1.0, np.nan], 0)}, "positive"),
        (BYTES, QUANTS | {"weights_quant": ([1.0, "a"], 0)}, "list of numbers"),
        (BYTES, QUANTS | {"weights_quant": ([1.0, 1.0], [0, 1])}, "share one zero point"),
        (BYTES, QUANTS | {"x_quant": (10**400, 0)}, "needs x_quant"),
        (BYTES, QUANTS | {"x_quant": ([1.0, 1.0], 0)}, "needs x_quant"),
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
