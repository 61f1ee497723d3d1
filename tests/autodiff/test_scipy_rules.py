"""The rules for SciPy's functions of dense arrays, against finite differences."""

import numpy as np
import pytest
import scipy.ndimage

import distarray as da
from distarray.autodiff import grad
from distarray.scipy import fft, integrate, interpolate, linalg, ndimage, signal, special
from tests.autodiff.differences import check_derivative, function_of, noise
from tests.harness import assert_same, line, place

pytestmark = [pytest.mark.host_only, pytest.mark.filterwarnings("ignore::distarray.GatherWarning")]

A, Z, V, W = noise(14, 9), noise(14, 9, dtype=complex), noise(40), noise(3, 4)
SQUARE, SIDES = noise(6, 6) + 4 * np.eye(6), noise(6, 2)
COMPLEX, BANDS = SQUARE + 1j * noise(6, 6, seed=1), noise(4, 6) + 4 * np.eye(4)[:, 1:2]
POINTS, MODES = noise(2, 30) * 24 + 4, ["reflect", "constant", "nearest", "mirror", "wrap"]
NAMES = {
    "GRID": (np.arange(14.0) ** 1.5, -np.arange(9.0)),
    "SOS": scipy.signal.butter(3, 0.3, output="sos"),
    **{m.__name__.split(".")[-1]: m for m in (fft, integrate, interpolate, linalg, ndimage)},
    "signal": signal,
    "special": special,
}


def case(source, *arrays, moves=1):
    return pytest.param(source, arrays, moves, id=source)


@pytest.mark.parametrize(
    ("source", "arrays", "moves"),
    [
        case("fft.fft2(a), fft.ifft(a, 20, 0, 'ortho'), fft.hfftn(a), fft.fftshift(a)", Z),
        case("fft.irfftn(fft.rfftn(a, (12, 10)), (12, 10)), fft.ihfft(a)", A),
        case("[f(a, k) for f in (fft.dctn, fft.idstn) for k in (1, 2, 3, 4)]", A),
        case("[f(a, k, 11, 0, 'ortho') for f in (fft.idct, fft.dst) for k in (1, 2, 3)]", Z),
        case("fft.dct(a, 1, axis=0, norm='ortho', orthogonalize=False)", Z),
        case("fft.idct(a, 1, 45, norm='forward'), fft.dct(a, orthogonalize=True)", V),
        case("special.logsumexp(a), special.logsumexp(a, 0), special.softmax(a, 1)", A),
        case("special.log_softmax(a), special.logsumexp(a, 1, b, return_sign=True)[0]", A, A[::-1]),
        *[
            case(
                f"ndimage.correlate(a, b, mode='{mode}', cval=2, origin=(1, -1)), "
                f"ndimage.convolve1d(a, b[0], 0, mode='{mode}', origin=1), "
                f"ndimage.gaussian_filter(a, (0.6, 3), (1, 0), mode='{mode}')",
                A,
                W,
                moves=3,
            )
            for mode in MODES
        ],
        case("ndimage.convolve(a, b), ndimage.correlate1d(a, b[1])", Z, W * (1 + 1j), moves=2),
        case("ndimage.uniform_filter(a, 4, mode=['wrap', 'mirror']), ndimage.sobel(a, 0)", A),
        case("ndimage.laplace(a), ndimage.prewitt(a), ndimage.uniform_filter1d(a, 2, 0)", A),
        case("ndimage.gaussian_laplace(a, 0.5, mode=['wrap', 'nearest'])", A),
        case("ndimage.gaussian_gradient_magnitude(a, 0.5)", A),
        case("y = np.zeros_like(a); ndimage.gaussian_filter1d(a, 1, output=y); y", A),
        *[
            case(
                f"ndimage.map_coordinates(a, b, order={k}, mode='{mode}', cval=2)",
                A,
                POINTS,
                moves=9,
            )
            for k, mode in zip(
                [3, 1, 3, 2, 3, 5, 4, 1, 0],
                [*MODES, "grid-wrap", "grid-constant", "nearest", "wrap"],
            )
        ],
        case("interpolate.interpn(GRID, a, b.T, 'linear', False, None)", A, POINTS - 9, moves=6),
        case("interpolate.interpn(GRID, a, tuple(b), 'nearest', False, 0)", A, POINTS - 9, moves=6),
        case(
            "interpolate.RegularGridInterpolator(GRID[:1], a, 'linear', False, 1)(b[0])",
            A,
            POINTS,
            moves=6,
        ),
        *[
            case(
                f"signal.convolve(a, b, '{mode}'), signal.correlate(b, a, '{mode}', 'fft'), "
                f"signal.convolve2d(a, b, '{mode}', 'symm'), signal.correlate2d(a, b, '{mode}')",
                A,
                W + 1j,
                moves=30,
            )
            for mode in ("full", "same", "valid")
        ],
        case("signal.fftconvolve(a, b, 'same', 0), signal.oaconvolve(a, b)", A, W[:, :1], moves=9),
        case("signal.convolve(a, b, 'same')", noise(300), V[:4]),
        case("signal.lfilter(b[0], b[1, :3] + [3, 0, 0], a, 0)", A, W),
        case(
            "signal.lfilter(b[0], [3, 1], a, 0, c), signal.lfilter(b[0], 2, a[:2], 0, c)",
            A,
            W,
            A[:3],
            moves=3,
        ),
        case("signal.sosfilt(SOS * (1 + b * [1, 1, 1, 0, 1, 1] / 9), a)", V, SIDES.T),
        case(
            "signal.filtfilt(b[0], b[1] + [4, 0, 0, 0], a), signal.sosfiltfilt(SOS, a)",
            V,
            W,
            moves=3,
        ),
        case("b = a * a; signal.detrend(b, 0, overwrite_data=True); b * a", A, moves=2),
        case("signal.detrend(a, 0), signal.savgol_filter(a, 5, 2, 1, axis=0)", A, moves=2),
        case("linalg.solve(a, b), linalg.solve(a, b[:, 0], assume_a='sym')", COMPLEX, SIDES),
        case(
            "linalg.solve(a, b, True, assume_a='pos'), linalg.solve(a, b, transposed=True)",
            SQUARE,
            SIDES,
        ),
        case(
            "linalg.solve(np.stack([a, a.T]), b[:, 0]), linalg.inv(a), linalg.det(a)", SQUARE, SIDES
        ),
        case(
            "[linalg.solve_triangular(a, b, k, k == 1, k == 2) for k in (0, 1, 2)]",
            COMPLEX,
            SIDES,
            moves=3,
        ),
        case(
            "linalg.cho_solve(linalg.cho_factor(a), b), linalg.cholesky(a, True)",
            SQUARE,
            SIDES,
            moves=30,
        ),
        case("linalg.cho_solve((a, True), b[:, 0])", COMPLEX, SIDES, moves=3),
        case(
            "[linalg.lu_solve(linalg.lu_factor(a[::-1]), b, k) for k in (0, 2)]",
            COMPLEX,
            SIDES,
            moves=30,
        ),
        case(
            "linalg.solve_banded((2, 1), a, b), linalg.solve_banded((2, 1), a, b[:, 0])",
            BANDS,
            SIDES,
            moves=3,
        ),
        case(
            "linalg.solveh_banded(a[:2], b), linalg.solveh_banded(a[1:], b, lower=True)",
            BANDS,
            SIDES,
            moves=3,
        ),
        case("linalg.cho_solve_banded((a[:2], False), b)", BANDS, SIDES),
        *[
            case(
                f"integrate.solve_ivp(lambda t, y: b * np.roll(y, 1) - t * y**3, (0, 0.3), a, "
                f"'{method}', [0.1, 0.3], first_step=0.1, max_step=0.1, atol=1).y",
                V,
                V[::-1],
            )
            for method in ("RK23", "RK45", "DOP853")
        ],
    ],
)
@pytest.mark.thorough
def test_against_differences(source, arrays, moves):
    check_derivative(function_of(source, **NAMES), *arrays, moves=moves)


def test_the_adjoint_of_a_filter_moves_only_halos():
    x = place(noise(64 * line().size, 50), "rows")
    with da.trace_communication() as trace:
        grad(lambda x: (ndimage.gaussian_filter(x, 1) ** 2).sum())(x)
    assert trace.bytes_received <= 4 * 2 * 4 * 50 * 8 + 64


def test_a_parameter_of_an_adaptive_integration():
    def final(rate):
        solved = integrate.solve_ivp(
            lambda t, y, k: [-k * y[0]], (0, 2), [3], args=(rate,), rtol=1e-9
        )
        return solved.y[0, -1]

    assert grad(final)(0.5) == pytest.approx(-6 * np.exp(-1), 1e-5)


def test_second_derivatives_of_a_solve():
    def f(t):
        return (linalg.solve(SQUARE + t * SQUARE.T, SIDES * t) ** 2).sum()

    change = (grad(f)(0.5 + 1e-6) - grad(f)(0.5 - 1e-6)) / 2e-6
    assert grad(grad(f))(0.5) == pytest.approx(change, 1e-6)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("ndimage.median_filter(a, 3)", "scipy.ndimage.median_filter has no .* custom_vjp"),
        ("ndimage.gaussian_filter(a, a[0, 0])", "with respect to sigma.* custom_vjp"),
        ("own.gaussian_filter(a, 1)", "own gaussian_filter has no .* distarray.scipy"),
        ("integrate.quad(lambda t: a[0, 0] * t, 0, 1)[0]", "custom_vjp|stop_gradient"),
        ("integrate.solve_ivp(lambda t, y: y, (0, 1), a[0], 'BDF').y", "method BDF.* custom_vjp"),
        (
            "integrate.solve_ivp(lambda t, y: a[0] * y, (0, 1), V[:9], events=lambda t, y: 1).y",
            "with events",
        ),
    ],
)
def test_what_has_no_rule_says_so(source, message):
    f = function_of(source, own=scipy.ndimage, V=V, **NAMES)
    with pytest.raises(da.UnsupportedError, match=message):
        grad(lambda a: f(a).sum())(place(A, "rows"))


def test_constants_need_no_rule():
    def f(a, mask):
        return (a * ndimage.median_filter(mask, 3)).sum()

    assert_same(grad(f)(A, place(A, "rows")), scipy.ndimage.median_filter(A, 3))
