"""Calls on which CuPy and NumPy differ. They hold on any device, and are meant for a real GPU."""

import numpy as np
import pytest

import distarray as da
from tests.harness import Case, cases, place, sample
from tests.reasons import INDICES

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

NAN, INF = np.nan, np.inf
GAPS = np.array([[1, NAN, 5, NAN], [NAN, 7, NAN, 2], [3, 4, 9, 8], [0, NAN, NAN, 1]])
TOPS = np.array([1.0, -1.0, 1.0, 5.0, -5.0, 0.0, 7.5, -0.0, 3.0, INF])
BOTTOMS = np.array([0.1, 0.1, -0.1, INF, INF, -2.0, -2.5, 3.0, 0.0, 2.0])
SPIKED = np.where(np.arange(3000) == 7, NAN, sample(3000))
CUBE = sample(4, 4, 4)
BYTES = np.array([0, 7, 200, 255], np.uint8)
TIES = np.array([4.05, -1.55, -3.45, 0.15, 2.5, 1.005, 71.0, NAN])


def on_blocks(source, *arrays, **options):
    return Case(
        source, *arrays, small=True, layouts=["rows", "replicated"], **{"moves": 2, **options}
    )


@cases(
    on_blocks("a[1:] = a[:-1]", sample(4000)),
    on_blocks("np.copyto(a[3:], a[:-3])", sample(4000)),
    on_blocks("np.histogram(a, 3)", np.array([-120, -10, 10, 100, 120], np.int8)),
    on_blocks("np.add.reduceat(a, [0, 2, 4])", np.array([1e9, INF, 1, 2, 3, 4], "f4")),
    on_blocks("np.quantile(a, 0.25, axis=1), np.percentile(a, [10, 90], 0)", GAPS),
    on_blocks("a.argmax(), a.argmin(0), np.argmax(a, 1, keepdims=True)", GAPS),
    on_blocks("np.nanargmax(a, 1)", np.array([[NAN, -INF, -INF], [1, NAN, 2]]), gathers=True),
    on_blocks("np.clip(a, 2, 6), np.clip(a[2], a[0], 6), a[2].clip(0, a[1])", GAPS),
    on_blocks("np.maximum.at(a, [0, 0, 1, 2], b)", GAPS[0], GAPS[1]),
    on_blocks("np.lib.stride_tricks.sliding_window_view(a, (2, 3), (1, 0))", sample(8, 5)),
    on_blocks("np.lib.stride_tricks.sliding_window_view(a, (2, 3), (1, 1))", sample(8, 5)),
    on_blocks("a // b, a % b, np.divmod(a, b), a // 0.1, 1.0 % b", TOPS, BOTTOMS),
    on_blocks("a //= b", TOPS.astype("f4"), BOTTOMS.astype("f4")),
    on_blocks(
        "a << b, a >> b, a >> 70, 1 << b", np.array([-5, 5, -5, 5]), np.array([2, 64, 99, -1])
    ),
    on_blocks("np.digitize(a, [0, 3, 1])", TOPS, raises=ValueError),
    on_blocks("np.digitize(a, [4, 1, 0])", TOPS),
    on_blocks("a ** -1", np.arange(1, 5), raises=ValueError),
    on_blocks("np.add(a, b, casting='no')", TOPS, np.arange(10), raises=TypeError),
    on_blocks("np.clip(a, -1, 300)", BYTES),
    on_blocks("np.where(a > 7, a, 300)", BYTES, may_raise=OverflowError),  # From NumPy 2.5 on.
    on_blocks("a.put([1, 1, 1, 2, 2], [5, 6, 7, 8, 9])", np.arange(4)),
    on_blocks("np.put_along_axis(a, np.array([1, 1, 3, 3]), b, 0)", np.arange(4), np.arange(4) + 9),
    on_blocks("np.fmod(a, b), np.fmod(a, -1)", np.array([2**62 + 1, -(2**63)]), np.array([10, 7])),
    on_blocks("np.logical_and(a, b)", np.array([-1, 0, 1]), np.ones(3, np.uint64)),
    on_blocks("np.ldexp(a, b)", np.ones(2), np.array([2**32 + 1, -(2**32)])),
    on_blocks("np.floor_divide.outer(a, b)", TOPS, BOTTOMS, gathers=True),
    on_blocks("np.convolve(a, b), np.correlate(a, b, 'same')", SPIKED, sample(300)),
    on_blocks("np.convolve(b, a, 'same'), np.correlate(b, a, 'same')", TOPS, TOPS[:4]),
    on_blocks("np.correlate(b, a), np.correlate(a, b)", TOPS, TOPS[:4]),
    on_blocks("a.cumprod()", np.array([1e-200, 1e-100, 1, 1, 1e200, 1e200, 1e-200, 1e200])),
    on_blocks("a @ a, np.vdot(a, a), np.inner(a, a), np.vecdot(a, a)", np.full(3000, 0.75, "f2")),
    on_blocks("np.matmul(a, a.T, dtype='f4')", np.full((4, 3), 300, "f2"), gathers=True),
    on_blocks("np.matmul(a, a[0], dtype=int)", np.full((4, 3), 100, "i1")),
    on_blocks("np.histogram(a, 3, (0, 9)), np.histogram(a, [0, 4, np.inf])", GAPS),
    on_blocks("np.histogram(a, 2, weights=a)", np.array([1, 2, 4], "f4")),
    on_blocks("np.clip(a[2], a[0], None), np.clip(a[2], None, a[0])", GAPS),
    on_blocks("np.angle(a), np.sinc(a), np.angle(-0.0 * a, True)", GAPS),
    on_blocks("np.sinc(a), np.i0(a // 50), np.unravel_index(a, (16, 16))", BYTES),
    on_blocks("np.round(a, -1)", np.array([2**53 + 25, 15, 25], np.uint64)),
    *[
        on_blocks("a.round(1), a.round(2), np.round(a * 100, -1), a[0].round(1)", TIES.astype(code))
        for code in "efdF"
    ],
    *[
        on_blocks(f"np.{name}(a, dtype=float), np.{name}(a > 7, 0, 'f4')", BYTES)
        for name in ("var", "std", "nanvar", "nanstd")
    ],
    on_blocks("np.nanvar(a, 0, float), np.nanmean(a, 0, float)", GAPS[2:].astype("f4")),
    on_blocks("np.nanvar(a, 0, int)", GAPS, raises=TypeError),
    on_blocks("a.mean(dtype=int), a.var(dtype=int)", np.array([0.9, 0.9, 1.9, 4.9])),
    on_blocks("np.nanmedian(a, 1)", np.array([[1, INF, INF, NAN], [NAN, NAN, 2, INF]])),
    on_blocks("np.cov(a, fweights=[1, 5, 2, 0]), np.cov(a, aweights=a[0] ** 2)", CUBE[0]),
    on_blocks("np.cov(a, None, True, False, None, np.array([1, 5, 2, 0]))", CUBE[0]),
    on_blocks("np.interp(a, np.arange(4.0), b, 1.5, 0.5)", TOPS / 2, BYTES[::-1]),
    on_blocks("np.interp(a, b, b / 2)", BYTES.astype("u8"), np.array([-9, 1, 300])),
    on_blocks(
        "np.maximum.at(a, [0, 0, 1], b), np.minimum.at(a, [2, 3, 3], b)", TIES[:4], TIES[3:6]
    ),
    on_blocks("np.add.at(a, [0, 1, 1], b)", np.arange(1, 5), np.full(3, -0.5)),
    on_blocks("np.maximum.at(a, [0, 1, 1], b)", BYTES.astype("u4"), np.array([-1, 9, -3])),
    *[
        on_blocks(source, *pair, gathers=True)
        for source in (
            "np.searchsorted(a, b), np.digitize(b, a), np.isin(a, b)",
            "np.setdiff1d(a, b), np.intersect1d(a, b)",
        )
        for pair in [
            (np.array([-2, -1, 5], "i4"), np.array([3, 5, 2**32 - 1], "u4")),
            (np.array([-2, -1, 5]), np.array([3, 5, 2**64 - 1], "u8")),
            (np.array([0, 2**24 + 1, 2**25]), np.array([0, 2**24, 2**26], "f4")),
        ]
    ],
    on_blocks(
        "np.intersect1d(b, a, return_indices=True)",
        np.array([-7, 2**60 + 1024, 5, -(2**63)]),
        np.array([2**64 - 7, 5, 2**60 + 1024, 2**63], "u8"),
        gathers=True,
    ),
    on_blocks("np.polymul(a, b)", np.array([1, INF, 2, 3, 4]), TOPS[:3]),
    on_blocks("np.polyval(b, a)", np.array([1e200, 2, INF]), np.array([0.0, 0, 1, 1])),
    on_blocks("np.delete(a, [9])", BYTES, raises=IndexError),
    on_blocks("np.einsum('i,i', a, a, dtype=int)", TIES, raises=TypeError),
    on_blocks("np.fft.fftn(a, (-1, 3), (0, 1)), np.fft.rfft2(a, s=(-1, 2))", CUBE[0]),
    on_blocks("np.fft.rfft(a)", sample(8, dtype="c16"), raises=TypeError),
    on_blocks("np.unique_inverse(a).values", GAPS),
    on_blocks("np.add.at(a, [0, 0, 1], a[0])", sample(4, 6)),
    on_blocks("a[a] = a[::-1]", np.array([3, 0, 4, 1, 1, 2])),
    on_blocks(
        "[x.ravel('K') for x in (a.T + 1, *divmod(a.T, a[0, 0]), a.T**2)]", CUBE, gathers=True
    ),
    on_blocks("np.where(a.swapaxes(0, 1) > 0, 1, a[0, 0]).ravel('K')", CUBE, gathers=True),
    on_blocks("np.allclose(a, a), np.array_equal(a, -a), np.array_equiv(a, a[0])", CUBE),
    *[
        Case(source, BYTES, moves=8, layouts=["owner", "replicated"], raises=OverflowError)
        for source in ("a + 300", "a += 300", "np.clip(a, 300, 400)", "a.max(initial=300)")
    ],
    on_blocks("np.add(a, a, dtype=bool)", BYTES, raises=TypeError),
    on_blocks("np.i0(a)", np.array([INF, -INF, NAN, 1])),
    on_blocks("[np.fft.irfft(a, n) for n in (None, 1, 2, 4, 5, 7, 12)]", sample(4, 4, dtype="c16")),
    on_blocks("np.fft.hfft(a, axis=0), np.fft.irfftn(a)", sample(5, 4, dtype="c16")),
    on_blocks("np.multiply.at(a, ([0, 0, -1], slice(1, 3)), b)", CUBE[0], CUBE[1, :3, :2]),
    on_blocks("np.subtract.at(a.T, [1, 1, 3], 0.5), np.fmax.at(a, [0, 0], 4.0)", GAPS),
    on_blocks(
        "np.add.at(a, b % 3, b * 1j)",
        sample(4, dtype="c8"),
        np.arange(70_000) // 9000,
        moves=INDICES(4),
    ),
    on_blocks("np.bincount(a, b, 9)", abs(sample(900, dtype=int)) % 3, sample(900, dtype="f4")),
    on_blocks("np.histogram(a, 3, (1, 7), weights=np.ones(a.shape) / 2)", GAPS),
    on_blocks("np.histogram2d(a[0], a[1], 3, weights=a[2])", sample(3, 40)),
    on_blocks(
        "[x.ravel('K') for x in (np.concatenate([a.T, a.T]), np.pad(a.T, 1), np.copy(a.T))]",
        CUBE,
        gathers=True,
    ),
    on_blocks("np.diag(a, 1)", sample(5, 5)),
    on_blocks("np.cumsum(a, out=b) is b", sample(6), sample(6)),
)
def test_against_numpy(case):
    case.check()


def test_a_misaligned_view_is_refused_on_a_gpu():
    plain = np.arange(32, dtype=np.uint8)
    x = place(plain, "replicated")
    if x.device == "cpu":
        assert x[1:9].view("f8")[0] == plain[1:9].view("f8")[0]
    else:
        with pytest.raises(da.DeviceError, match="aligned"):
            x[1:9].view("f8")
