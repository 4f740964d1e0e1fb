"""Concatenation, col2im and border fill."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.ops.reference import DTYPES, sample, to_layout, upload
from tuner import TunerError, ops

pytestmark = pytest.mark.usefixtures("fixed_size")
each_dtype = pytest.mark.parametrize("dtype", DTYPES.values())
SIDES = st.sampled_from([1, 2, 3, 4, 7, 16, 17, 37])


@st.composite
def concatenations(draw):
    shape = draw(st.lists(st.sampled_from([1, 2, 3, 5, 8]), min_size=1, max_size=5))
    axis = draw(st.integers(-len(shape), len(shape) - 1))
    sides = draw(st.lists(st.one_of(SIDES, st.just(0)), min_size=1, max_size=10))
    return [(*shape[: axis % len(shape)], side, *shape[axis % len(shape) + 1 :]) for side in sides], axis


@each_dtype
@given(concatenations())
def test_concatenate_matches_numpy(queue, dtype, case):
    shapes, axis = case
    arrays = [sample(shape, dtype, seed) for seed, shape in enumerate(shapes)]
    actual = ops.concatenate(upload(queue, *arrays), axis).get()
    np.testing.assert_array_equal(actual, np.concatenate(arrays, axis), strict=True)


@pytest.mark.parametrize(("dtype", "lowest"), [(np.uint8, 0), (np.int8, -128)])
@given(concatenations(), st.randoms())
def test_concatenate_requantizes_inputs_that_differ(queue, dtype, lowest, case, random):
    shapes, axis = case
    arrays = [sample(shape, dtype, seed) for seed, shape in enumerate(shapes)]
    quants = [random.choice([(0.5, 101), (0.25, 0), (0.5, 7), (0.731, 255)]) for _ in arrays]
    quants, out_zero = [(scale, zero + lowest) for scale, zero in quants], 101 + lowest
    expected = [
        np.clip(
            np.rint((array.astype("f4") - zero) * np.float32(scale / 0.5)) + out_zero, lowest, lowest + 255
        )
        for array, (scale, zero) in zip(arrays, quants, strict=True)
    ]
    actual = ops.concatenate(upload(queue, *arrays), axis, quants=quants, out_quant=(0.5, out_zero)).get()
    np.testing.assert_array_equal(actual, np.concatenate(expected, axis))


def test_the_output_takes_the_first_inputs_quantization_by_default(queue):
    arrays = upload(queue, np.array([3, 200], "u1"), np.array([10, 200], "u1"))
    assert ops.concatenate(arrays, quants=[(1, 0), (2, 5)]).get().tolist() == [3, 200, 10, 255]


@pytest.mark.parametrize(("count", "kernels"), [(2, ["x2"]), (4, ["x4"]), (6, ["x8"]), (10, ["x8", "x2"])])
@pytest.mark.parametrize("batch", [1, 7])
def test_inputs_are_fused_whatever_the_batch(queue, count, kernels, batch):
    with ops.trace() as made:
        ops.concatenate(upload(queue, *[sample((batch, 2, 3, 5), "f4")] * count), axis=-1)
    assert [launch.kernel for launch in made] == [f"concatenate_{kernel}" for kernel in kernels]


@each_dtype
@given(batch=st.integers(0, 3), groups=st.integers(1, 3), channels=SIDES, height=SIDES, width=SIDES)
def test_col2im_matches_numpy(queue, dtype, batch, groups, channels, height, width):
    columns = sample((batch, groups, height * width, channels), dtype)
    expected = columns.transpose(0, 1, 3, 2).reshape(batch, groups * channels, height, width)
    actual = ops.col2im(*upload(queue, columns[:, 0] if groups == 1 else columns), (height, width))
    np.testing.assert_array_equal(actual.get(), expected, strict=True)


@each_dtype
@pytest.mark.parametrize("mode", ["constant", "replicate"])
@given(
    shape=st.tuples(st.integers(1, 2), st.sampled_from([1, 3, 4]), SIDES, SIDES),
    border=st.tuples(*[st.integers(0, 3)] * 4),
    layout=st.sampled_from(["nchw", "nhwc"]),
)
def test_fill_border_matches_numpy_pad(queue, dtype, mode, shape, border, layout):
    inner, pads = sample(shape, dtype), ((0, 0), (0, 0), border[:2], border[2:])
    expected = np.pad(inner, pads, constant_values=9) if mode == "constant" else np.pad(inner, pads, "edge")
    (x,) = upload(queue, to_layout(np.pad(inner, pads, constant_values=77), layout))
    assert ops.fill_border(x, border, mode=mode, value=9, layout=layout) is x
    np.testing.assert_array_equal(x.get(), to_layout(expected, layout))


@pytest.mark.parametrize("dtype", ["f4", "f2"])
def test_fill_border_of_a_view_changes_only_that_view(queue, dtype):
    host = sample((3, 1, 5, 5), dtype)
    (x,) = upload(queue, host)
    # The step gives the view a stride that its copy does not have.
    ops.fill_border(x[1::2], 1, value=-np.inf)
    host[1, 0] = np.pad(host[1, 0, 1:-1, 1:-1], 1, constant_values=-np.inf)
    np.testing.assert_array_equal(x.get(), host)


@pytest.mark.parametrize(
    ("action", "complaint"),
    [
        (lambda x, _: ops.concatenate([]), "at least one"),
        (lambda x, _: ops.concatenate(x), "list of arrays"),
        (lambda x, _: ops.concatenate([x, x], 4), "out of range"),
        (lambda x, _: ops.concatenate([x, x], None), "axis must be an integer"),
        (lambda x, _: ops.concatenate([x, x.reshape(1, 2, 2, 8)], 3), "differ only on axis 3"),
        (lambda x, _: ops.concatenate([x, x.reshape(1, 2, 4 * 4)], 3), "differ only on axis 3"),
        (lambda x, q: ops.concatenate([x, q]), "one data type"),
        (lambda x, _: ops.concatenate([x, x], quants=[(1, 0)] * 2), "applies to uint8"),
        (lambda _, q: ops.concatenate([q, q], quants=[(1, 0)]), "each of the 2"),
        (lambda _, q: ops.concatenate([q, q], quants=0.5), "each of the 2"),
        (lambda x, _: ops.col2im(x, (3, 3)), "columns must be"),
        (lambda x, _: ops.fill_border(x, 3), "does not fit"),
        (lambda x, _: ops.fill_border(x, 2, mode="replicate"), "no pixel"),
        (lambda x, _: ops.fill_border(x, 1, mode="wrap"), "constant or replicate"),
        (lambda _, q: ops.fill_border(q, 1, value=256), "0 to 255"),
        (lambda _, q: ops.fill_border(q.view(np.int8), 1, value=128), "-128 to 127"),
    ],
)
def test_bad_arguments_are_named(queue, action, complaint):
    with pytest.raises(TunerError, match=complaint):
        action(*upload(queue, sample((1, 2, 4, 4), "f4"), sample((1, 2, 4, 4), np.uint8)))
