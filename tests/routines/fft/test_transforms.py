import numpy as np
import pytest

import distarray as da
from tests.harness import Case, assert_same, cases, line, place, plane, sample
from tests.reasons import PADDED, TRANSPOSES

A, Z, CUBE = sample(8, 12), sample(7, 5, dtype=complex), sample(8, 4, 6)
FEW = ["rows", "columns", "uneven", "grid"]


@cases(
    Case("(np.fft.fft(a), np.fft.ifft(a, 9, 0, 'ortho'))", Z, moves=2),
    Case("(np.fft.rfft(a, axis=0), np.fft.ihfft(a, 7))", A, moves=2, layouts=FEW),
    Case("(np.fft.irfft(a, axis=0), np.fft.hfft(a, 7, norm='forward'))", Z, moves=2, layouts=FEW),
    Case("np.fft.fft(a)", A, moves=0, layouts=["rows", "uneven", "reversed"]),
    Case("(np.fft.fft2(a), np.fft.ifft2(a, (4, 9)))", Z, moves=2.8, layouts=FEW),
    Case("np.fft.irfft2(np.fft.rfft2(a))", A, moves=TRANSPOSES(4), layouts=FEW),
    Case("np.fft.ifftn(np.fft.fftn(a))", CUBE, moves=TRANSPOSES(5)),
    Case(
        "np.fft.irfftn(np.fft.rfftn(a), a.shape, (0, 1, 2))", CUBE.astype("f4"), moves=TRANSPOSES(4)
    ),
    Case("np.fft.rfftn(a, (5, -1), (2, 0))", CUBE.astype(int), moves=2, layouts=FEW),
    Case("np.fft.fftn(a, (5, 9, 3), (0, 1, 0))", Z, moves=2, layouts=FEW),
    Case("np.fft.fftn(a, (3, 4))", CUBE, moves=2, layouts=FEW),
    Case("np.fft.fft2(a.T).ravel('K')", Z, moves=2, layouts=["rows", "transposed"]),
    Case("np.fft.fftn(a, axes=())", Z, moves=0, layouts=["rows"]),
    Case("np.fft.fft(a, axis=0, out=a)", Z, moves=2, layouts=FEW),
    Case("(np.fft.fft(a), np.fft.fft(a, 3, 0))", sample(0, 4), moves=1, layouts=FEW),
    *[
        Case(f"np.fft.{call}", Z, moves=0, layouts=["rows"], raises=error)
        for call, error in {
            "rfft(a)": TypeError,
            "fft(a, 0)": ValueError,
            "fft(a, axis=2)": IndexError,
            "fft(a, norm='x')": ValueError,
            "fft2(a, [3])": ValueError,
        }.items()
    ],
)
def test_against_numpy(case):
    case.check()


@cases(
    Case("np.fft.fft(a)", sample(144, dtype=complex), moves=TRANSPOSES(5)),
    Case("np.fft.ifft(a)", sample(101, dtype=complex), moves=PADDED(18)),
    Case("np.fft.rfft(a, axis=0)", sample(60, 1), moves=TRANSPOSES(9), layouts=FEW),
    Case("np.fft.irfft2(a)", sample(1, 31, dtype=complex), moves=TRANSPOSES(8), layouts=FEW),
)
def test_axis_that_stays_sharded(case):
    case.check()


@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"])
def test_vectors_of_any_length(name):
    function = getattr(np.fft, name)
    kinds = ["f8", "f4", "g", "i2"] if name in ("rfft", "ihfft") else ["c16", "c8", "G", "f8"]
    for k, n in enumerate([None, 1, 2, 3, 17, 36, 45, 74, 1009]):
        a, norm = sample(40, dtype=kinds[k % 4]), [None, "ortho", "forward"][k % 3]
        result = function(place(a, "rows"), n, norm=norm)
        assert result.spec == da.zeros(result.shape, mesh=line()).spec
        assert_same(result, function(a, n, norm=norm))


@pytest.mark.parametrize("n", [1 << 14, 16381])
def test_long_vector_is_never_gathered(n):
    a = sample(n, dtype=complex)
    with da.trace_communication() as trace:
        result = np.fft.fft(place(a, "rows"))
    assert {event.collective for event in trace.events} <= {"all_to_all", "send_receive"}
    assert n % 2 or sum(event.collective == "all_to_all" for event in trace.events) <= 3
    assert_same(result, np.fft.fft(a))


@pytest.mark.parametrize("mesh", [line, plane])
def test_round_trip_is_one_all_to_all_each_way(mesh):
    x = da.distribute(sample(12, 12, 22), mesh())
    with da.trace_communication() as trace:
        back = np.fft.irfftn(np.fft.rfftn(x))
    assert [event.collective for event in trace.events] == ["all_to_all"] * 2 * (line().size > 1)
    assert back.shards == x.shards
    assert_same(back, np.asarray(x))
