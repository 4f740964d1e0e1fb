import numpy as np
import pytest
from numpy.polynomial import polynomial

from tests.ops.reference import sample, to_layout, upload
from tuner import TunerError, ops

pytestmark = pytest.mark.usefixtures("fixed_size")
POINTS = [0, 1, -1, 2, -2, 0.5, -0.5]
FORMS = [
    (tile_sides, filter_sides)
    for tile, taps in [(2, 3), (4, 3), (4, 5), (2, 7)]
    for tile_sides, filter_sides in [
        ((tile, tile), (taps, taps)),
        ((1, tile), (1, taps)),
        ((tile, 1), (taps, 1)),
    ]
]


def transforms(tile, taps):
    """Cook and Toom's A^T and B^T for the points that the manual gives."""
    count = tile + taps - 1
    points = POINTS[: count - 1]
    a_t = np.array([[point**row for point in points] + [row == tile - 1] for row in range(tile)], float)
    b_t = np.zeros((count, count))
    for row, point in enumerate(points):
        b_t[row, :-1] = polynomial.polyfromroots([other for other in points if other != point])
    b_t[-1] = polynomial.polyfromroots(points)
    b_t[0] *= np.sign(b_t[0, 0])
    return a_t, b_t


@pytest.mark.parametrize(("tile", "size"), FORMS)
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_finishing_the_convolution_in_numpy_gives_the_direct_result(queue, tile, size, dtype):
    weights = sample((5, 3, *size), dtype)
    (a_y, b_y), (a_x, b_x) = transforms(tile[0], size[0]), transforms(tile[1], size[1])
    patch = sample((3, len(b_y), len(b_x)), np.float64, 1)
    windows = np.lib.stride_tricks.sliding_window_view(patch, size, axis=(1, 2))
    direct = np.einsum("ihwyx,oiyx->ohw", windows, weights.astype(float))
    for layout in ("nchw", "nhwc"):
        result = ops.winograd_filter_transform(
            *upload(queue, to_layout(weights, layout)), tile, layout=layout
        )
        assert result.dtype == dtype
        filters = result.get().astype(float).reshape(len(b_y), len(b_x), 3, 5)
        finished = a_y @ np.einsum("yxio,iyx->oyx", filters, b_y @ patch @ b_x.T) @ a_x.T
        np.testing.assert_allclose(finished, direct, atol=2e-5 if dtype == np.float32 else 5e-2)


@pytest.mark.parametrize(
    ("size", "tile", "points"), [((3, 3), None, 36), ((3, 3), 2, 16), ((1, 7), None, 8), ((5, 1), 4, 8)]
)
def test_a_single_number_or_none_picks_the_tile(queue, size, tile, points):
    assert ops.winograd_filter_transform(*upload(queue, sample((2, 3, *size), "f4")), tile).shape == (
        points,
        3,
        2,
    )


@pytest.mark.parametrize(
    ("size", "tile", "dtype", "complaint"),
    [
        ((3, 5), None, "f4", "NxN"),
        ((1, 1), None, "f4", "NxN"),
        ((5, 5), 2, "f4", r"must be \(4, 4\)"),
        ((1, 3), (4, 4), "f4", r"must be \(1, 4\) or \(1, 2\)"),
        ((3, 3), 4, np.uint8, "f32 or f16"),
    ],
)
def test_unsupported_forms_are_named(queue, size, tile, dtype, complaint):
    with pytest.raises(TunerError, match=complaint):
        ops.winograd_filter_transform(*upload(queue, sample((2, 3, *size), dtype)), tile)
