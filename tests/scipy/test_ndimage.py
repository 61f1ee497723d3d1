import numpy as np
import pytest
import scipy.ndimage

import distarray as da
from distarray.scipy import ndimage
from tests.harness import assert_same, cases, line, place, sample
from tests.reasons import SEAMS, SEVERAL
from tests.scipy.oracle import Call

X, CUBE = sample(26, 19), sample(9, 8, 7)
B = X > -1
LABELS = abs(sample(26, 19, dtype=int)) % 5
DISTINCT = np.random.default_rng(0).permutation(X.size).reshape(X.shape) / 8
MODES = "reflect constant nearest mirror wrap grid-wrap grid-constant grid-mirror".split()  # noqa: SIM905


def halo(source, *arrays, **options):
    return Call(f"ndimage.{source}", *arrays, **{"moves": 2, **options})


def measure(source, *arrays, moves=2):
    return Call(source, *arrays, moves=moves, small=True)


@cases(
    halo("gaussian_filter(a, (1, 0.5), (0, 1), mode=('wrap', 'nearest'))", X, layouts=None),
    halo("gaussian_filter(a, 9, axes=0, radius=30, mode='mirror')", X, moves=SEAMS(5)),
    halo("gaussian_filter1d(a, 1, 0, truncate=2, output='f4')", X),
    halo("gaussian_laplace(a, 0.7, mode=('wrap', 'reflect'), truncate=6)", X),
    halo("gaussian_gradient_magnitude(a, 1)", X),
    halo("gaussian_gradient_magnitude(a, 1, axes=(1,))", X),
    halo("convolve(a, np.arange(12).reshape(4, 3) * 1j, origin=(1, -1))", X),
    halo("correlate(a, np.arange(10.0).reshape(2, 5), axes=(2, 0))", CUBE),
    halo("convolve1d(a, [1, 2, 3, 4], 0, origin=-2, mode='wrap')", X),
    halo("correlate1d(a, [1, 2, 3], 0, origin=1)", X.astype(int)),
    halo("laplace(a), ndimage.sobel(a), ndimage.prewitt(a, 0)", CUBE, moves=2.8),
    halo("uniform_filter(a, (4, 3), origin=1), ndimage.uniform_filter1d(a, 5, 0)", X),
    halo("maximum_filter(a, (5, 2)), ndimage.minimum_filter(a, footprint=np.eye(4))", X),
    halo("maximum_filter1d(a, 4, 0), ndimage.minimum_filter1d(a, 3, 0, origin=-1)", X),
    halo("median_filter(a, 5, mode='wrap')", X.ravel()),
    halo("rank_filter(a, 2, 3), ndimage.percentile_filter(a, 30, (4, 1))", X),
    halo("generic_filter(a, np.ptp, (3, 1))", X[:, :2]),
    halo("grey_erosion(a, 4), ndimage.grey_dilation(a, structure=np.eye(4), origin=1)", X),
    halo("grey_opening(a, 3, mode='wrap'), ndimage.grey_closing(a, (4, 2))", X, moves=2.8),
    halo("white_tophat(a, 3), ndimage.black_tophat(a, 3)", X),
    halo("morphological_gradient(a, 3), ndimage.morphological_laplace(a, 3)", X),
    halo("binary_erosion(a, border_value=1), ndimage.binary_dilation(~a, None, 2, b)", B, X < 3),
    halo("binary_opening(a), ndimage.binary_closing(~a, np.ones((2, 3)), 2)", B),
    halo("binary_hit_or_miss(a, [[1], [1]], [[0, 1]], origin2=(0, -1))", B),
    halo("binary_fill_holes(a), ndimage.binary_propagation(b, mask=a)", B, X > 4.8, moves=2),
    halo("binary_erosion(a, [[1], [0], [0]], -1, b)", B, X < 4.5, moves=SEAMS(10)),
    halo(
        "spline_filter(a, 5), ndimage.spline_filter1d(a, 3, 0, mode='grid-wrap')",
        sample(230, 3),
        moves=SEVERAL(4),
    ),
    halo("sobel(a, output=b) is b", X, X.astype("f4")),
    halo("uniform_filter(a, output=a) is a", X),
    halo("binary_fill_holes(a, output=b)", B, B, moves=1),
    halo("label(a)", B, layouts=None, moves=SEAMS(24)),
    halo("label(a, np.ones((3, 3, 3)), 'u2')", CUBE > 3, moves=SEAMS(24)),
    halo("label(a, output=b), ndimage.label(a < 0)", B, LABELS, moves=SEAMS(4)),
    *[
        measure(
            f"[ndimage.{name}(a, *r) for r in ((), (b,), (b, 2), (b, [3, 1, 3]))]",
            DISTINCT,
            LABELS,
            moves=SEAMS(6),
        )
        for name in ("sum_labels", "standard_deviation", "median", "extrema", "center_of_mass")
    ],
    measure("[f(a, b, [9, 1]) for f in (ndimage.sum, ndimage.mean, ndimage.variance)]", X, LABELS),
    measure("(ndimage.minimum(a, b, [9, 1]), ndimage.maximum(a, b, 1))", X.astype(int), LABELS),
    measure("(ndimage.minimum_position(a), ndimage.maximum_position(a, b, 2))", X, LABELS),
    measure("ndimage.extrema(a, b, [1, 2])[:2]", np.where(X > 4.9, np.nan, X), LABELS),
    measure("ndimage.histogram(a, -2, 4, 5, 0 * b)", X, LABELS),
    measure("list(ndimage.histogram(a, -2, 4, 5, b, [1, 9, 4]))", X, LABELS),
    measure("ndimage.find_objects(a * (a != 2))", scipy.ndimage.label(X > 3)[0], moves=SEAMS(7)),
)
def test_against_scipy(case):
    case.check()


@pytest.mark.parametrize("mode", MODES)
def test_every_mode_and_origin(mode):
    weights = sample(4, 5)
    for a, layout in (X, "grid"), (X[:3], "uneven"):
        for origin in (-2, 2), (1, -2):
            options = {"mode": mode, "cval": 2.5, "origin": origin}
            expected = scipy.ndimage.correlate(a, weights, **options)
            assert_same(ndimage.correlate(place(a, layout), weights, **options), expected, rtol=0)


@pytest.mark.parametrize("mode", MODES)
def test_map_coordinates(mode):
    a, points = sample(150, 6), sample(2, 30, 10) * [[[90]], [[2]]]
    points[0, 0] = [-149, -150, -0.5, -1.5, 149.5, 149.2, 298, 300, 74.5, -0.2]
    pairs = ("rows", "rows"), ("uneven", "columns"), ("grid", "replicated"), ("replicated", "boxes")
    for order, (grid, spots) in zip((0, 3, 1, 5), pairs):
        options = {"order": order, "mode": mode, "cval": -1.0}
        result = ndimage.map_coordinates(place(a, grid), place(points, spots), **options)
        assert_same(result, scipy.ndimage.map_coordinates(a, points, **options), rtol=1e-11)


def test_only_halos_move():
    x = place(sample(200, 50), "rows")
    with da.trace_communication() as trace:
        result = ndimage.gaussian_filter(x, 1, mode="wrap")
    assert result.spec == x.spec
    assert trace.bytes_received <= 2 * 4 * 50 * 8 + 8


def test_a_spiral_is_one_component():
    a = np.zeros((40, 21), bool)
    a[:, ::2] = a[0, 1::4] = a[-1, 3::4] = True
    assert_same(ndimage.label(place(a, "grid")), scipy.ndimage.label(a))


def test_mistakes_raise_on_every_rank():
    x = place(X, "owner")
    with pytest.raises(RuntimeError, match="shape"):
        ndimage.sobel(x, output=da.zeros(3, mesh=line()))
    with pytest.raises(ValueError, match="origin"):
        ndimage.correlate1d(x, [1, 2], origin=4)
    with pytest.raises(ZeroDivisionError):
        ndimage.generic_filter(x, lambda values: 1 / 0, 3)
    with pytest.raises(RuntimeError, match="bit-depth"):
        ndimage.label(place(np.arange(600) % 2, "rows"), output=np.uint8)


def test_labelling_moves_only_seams_and_names():
    a = np.kron(sample(50, 4) > 1, np.ones((41, 10), bool))
    x = place(a, "rows")
    with da.trace_communication() as trace:
        result = ndimage.label(x)
    assert trace.bytes_received < a.nbytes / 20
    assert_same(result, scipy.ndimage.label(a))


def test_a_centre_of_mass_keeps_its_imaginary_part():
    a = np.arange(24.0).reshape(6, 4) + 1j * np.arange(4)
    ours, scipys = ndimage.center_of_mass(da.distribute(a)), scipy.ndimage.center_of_mass(a)
    assert_same(np.array(ours), np.array(scipys))
