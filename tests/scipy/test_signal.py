import numpy as np
import pytest
import scipy.signal

import distarray as da
from distarray.scipy import signal
from distarray.scipy.signal import convolving
from tests.harness import assert_same, cases, place, sample
from tests.reasons import PADDED, SEVERAL
from tests.scipy.oracle import Call

V, X, TAPS, PAIR = sample(200), sample(30, 14), sample(4, 3), sample(90, 2)
MODES = "for mode in ('full', 'same', 'valid')]"
BA, SOS = "*signal.butter(3, 0.2)", "signal.butter(5, 0.2, output='sos')"


def call(source, *arrays, **options):
    return Call(source, *arrays, **{"moves": 2, "rtol": 1e-11, **options})


@cases(
    call(f"[signal.convolve(a, b, mode) {MODES}", X, TAPS, layouts=None, moves=2.8),
    call(f"[signal.convolve(b, a, mode, 'fft') {MODES}", V.astype(int), np.arange(6), small=True),
    call(f"[signal.correlate(a, b, mode) {MODES}", X, TAPS + 1j),
    call(f"[signal.correlate(b, a, mode) {MODES}", X, TAPS + 1j, small=True),
    call(f"[signal.fftconvolve(a, b, mode) {MODES}", X.astype("f4"), TAPS.astype("f4"), rtol=None),
    call(f"[signal.oaconvolve(a, b, mode, 0) {MODES}", X, TAPS[:, :1]),
    call(f"[signal.fftconvolve(a, b, mode, 1) {MODES}", X, X[:, :5], moves=1),
    call(f"[signal.convolve2d(a, b, mode, 'wrap') {MODES}", X, TAPS, moves=SEVERAL(5)),
    call(f"[signal.correlate2d(a, b, mode, 'symm') {MODES}", X, TAPS * 1j, moves=SEVERAL(6)),
    call(
        f"[signal.convolve2d(a, b, mode, fillvalue=2) {MODES}",
        X.astype(int),
        TAPS,
        moves=SEVERAL(4),
    ),
    call(f"[signal.correlate2d(b, a, mode) {MODES}", X, TAPS, small=True),
    call("signal.correlate2d(b, a, 'valid')", X, TAPS + 1j, small=True),
    call("signal.convolve(a, a.T, 'valid')", X, raises=ValueError),
    call("signal.hilbert(a), signal.resample(a, 9, axis=1)", X, moves=2.5),
    call("signal.decimate(a, 2, 2, axis=0), signal.resample_poly(a, 3, 2)", X, moves=2.5),
    call(f"signal.lfilter({BA}, a)", V, moves=0.1, layouts=None),
    call(f"signal.lfilter({BA}, a, 0, b)", X, sample(3, 14), small=True),
    call("signal.lfilter([1, 2, 3], 2.0, a, 0), signal.lfilter(2.0, 1, a)", X.astype(int)),
    call(f"signal.lfilter({BA}, a, zi=[1, 2])", V, raises=ValueError),
    call(f"signal.sosfilt({SOS}, a)", V, moves=0.1),
    call(f"signal.sosfilt({SOS}, a, 0, b)", X, sample(3, 2, 14), small=True),
    call(f"signal.filtfilt({BA}, a), signal.filtfilt({BA}, a, 0, 'even', 5)", V, moves=2.8),
    call(f"signal.filtfilt({BA}, a, 0, method='gust')", X),
    call(f"signal.filtfilt({BA}, a)", V[:9], raises=ValueError),
    call(
        f"[signal.sosfiltfilt({SOS}, a, 0, kind) for kind in ('odd', 'constant', None)]",
        PAIR,
        moves=SEVERAL(6),
    ),
    call("signal.welch(a, 10, nperseg=16), signal.welch(a, 1, np.ones(9), None, 2)", V, small=True),
    call("signal.welch(a, nperseg=8, axis=0, nfft=12, return_onesided=False)", X * 1j, small=True),
    call("signal.welch(a, nperseg=8, axis=0, average='median')", X, small=True),
    call("signal.detrend(a), signal.detrend(a, 0, bp=[4, 5]), signal.detrend(a, 0, 'c')", X),
    call("(lambda b: (signal.detrend(b, 0, overwrite_data=True), b))(a * 2)", X),
    call("signal.detrend(a)", np.where(V > 4, np.nan, V), raises=ValueError),
)
def test_against_scipy(case):
    case.check()


def test_lines_pass_through_the_ranks_in_batches(monkeypatch):
    monkeypatch.setattr("distarray.primitives.reducing.recurrence._LEAST_BATCH", 1)
    call(f"signal.lfilter({BA}, a, 0, b)", X, sample(3, 14), small=True, layouts=None).check()
    call(f"signal.sosfilt({SOS}, a, 0, b)", X, sample(3, 2, 14), small=True).check()
    call(f"signal.sosfilt({SOS}, a, 1)", sample(3, 40, 5), layouts=None).check()


def test_two_large_operands_are_transformed(monkeypatch):
    monkeypatch.setattr(convolving, "SMALL_BLOCK", 4)
    call(
        f"[signal.convolve(a, b, mode) {MODES}", V.astype(int), np.arange(50), moves=PADDED(80)
    ).check()
    call(f"[signal.correlate(a, b, mode) {MODES}", X, TAPS * 1j, moves=PADDED(18)).check()


@pytest.mark.parametrize("name", ["convolve", "fftconvolve"])
def test_only_the_overlap_moves(name):
    x = place(sample(5000), "rows")
    with da.trace_communication() as trace:
        result = getattr(signal, name)(x, V[:9], "same")
    assert trace.bytes_received <= 8 * 8 and result.spec == x.spec
    assert_same(result, scipy.signal.convolve(sample(5000), V[:9], "same"))


@pytest.mark.parametrize("method", ["direct", "auto"])
@pytest.mark.filterwarnings("ignore::distarray.GatherWarning")
def test_a_nan_reaches_what_it_does_in_scipy(method, monkeypatch):
    x, y = np.ones(60), np.ones(20)
    x[5] = np.nan
    for small in 1, 100:
        monkeypatch.setattr("distarray.scipy.signal.convolving.SMALL_BLOCK", small)
        result = da.scipy.signal.convolve(place(x, "rows"), place(y, "rows"), "valid", method)
        assert_same(np.isnan(result), np.isnan(scipy.signal.convolve(x, y, "valid", method)))
