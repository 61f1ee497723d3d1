import pickle
import warnings

import numpy as np
import pytest

import distarray as da
from tests.harness import LAYOUTS, Case, assert_same, cases, place, sample
from tests.reasons import SEVERAL, WHOLE

A, NUMBERS = sample(6, 5), np.array([29, -1, 0, 17, 17, 3])
FEW = ("rows", "columns", "uneven", "grid")


@cases(
    Case(
        "(a.flat[3::4], a.flat[b], a.flat[::-1], a.flat[a.ravel() > 0])",
        A,
        NUMBERS,
        moves=SEVERAL(8),
    ),
    Case("(a.flat[-7], list(a[:2, :2].flat), len(a.flat))", A, moves=1, small=True, layouts=FEW),
    Case("(a.flat.copy(), a.flat > 0)", A, moves=1, layouts=FEW),
    Case("a.flat[::6] = 1; a.flat[b] = [7, 8]; a.flat[4] = 9", A, NUMBERS, moves=1),
    Case("a.flat = [1, 2, 3, 4]; a[1:].T.flat = b", A, NUMBERS, moves=2, layouts=FEW),
    Case("a.flat = a[::-1].copy().flat; a.flat[1:3] += 1", A, moves=SEVERAL(8), layouts=FEW),
    Case("a.flat[30]", A, moves=0, layouts=["rows"], raises=IndexError),
    Case("a.flat[1, 2]", A, moves=0, layouts=["rows"], raises=IndexError),
    Case("a.flat[1] = [1, 2]", A, moves=0, layouts=["rows"], raises=ValueError),
    Case("(a.byteswap(), a.copy().byteswap(True))", sample(6, 5, dtype="i4"), moves=0),
    Case("a.setfield(a.getfield('i2', 2), 'i2')", sample(6, dtype="i4"), moves=0, layouts=FEW),
    Case("(a.tobytes('A'), a.T.tobytes('A'), a.T[1:].tobytes('A'))", A, moves=WHOLE(7)),
    Case(
        "a.setflags(align=True); a.setflags(uic=True)",
        A,
        moves=0,
        layouts=["rows"],
        raises=ValueError,
    ),
    Case("a.sum().hex()", A, moves=1, layouts=["rows"]),
    Case("a[0] = b.sum() * np.nan", NUMBERS, A, moves=1, raises=ValueError),
    Case("a.fill(np.float32('inf'))", NUMBERS, moves=0, layouts=FEW, raises=OverflowError),
    Case(
        "a[1:] = b.max() * 100",
        NUMBERS.astype("i1"),
        NUMBERS,
        moves=1,
        layouts=FEW,
        raises=OverflowError,
    ),
    Case("a[1:] = b.max() / 2", NUMBERS.astype("i1"), NUMBERS, moves=1, layouts=FEW),
    Case("a.astype('i1', casting='same_value')", NUMBERS, moves=1, since="2.4"),
    Case("(a * 5).astype('i1', casting='same_value')", NUMBERS, moves=1, raises=ValueError),
    Case("del a[0]", A, moves=0, layouts=["rows"], raises=ValueError),
)
def test_against_numpy(case):
    case.check()


@pytest.mark.filterwarnings("ignore:Setting the shape:DeprecationWarning")
@pytest.mark.parametrize("layout", sorted(set(LAYOUTS) - {"reversed", "transposed"}))
def test_assigning_a_shape_keeps_views_in_step(layout):
    def program(x):
        before = x[1:]
        x.shape = (-1, 2)
        after = x[::2]
        before[0] = 1
        after[-1] = 2
        x.shape = 30
        x[7] = 3
        return x, before, after

    assert_same(program(place(A, layout)), program(A.copy()))


def test_a_shape_that_takes_a_copy_cannot_be_assigned():
    with pytest.raises(AttributeError, match="in-place"):
        place(A, "transposed").shape = 30
    with pytest.raises(ValueError, match="cannot reshape"):
        place(A, "rows").shape = 31


@pytest.mark.parametrize("shapes", [[(3, 10)], [(7, 7), (2, 3)]])
def test_resizing(shapes):
    x, expected = place(A, "columns"), A.copy()
    for shape in shapes:
        x.resize(*shape)
        expected.resize(shape, refcheck=False)
        assert_same(x, expected)


def test_whole_arrays_in_files(mpi_tmp_path):
    x = place(A, "columns")
    x.tofile(mpi_tmp_path / "raw")
    x.dump(mpi_tmp_path / "pickled")
    assert_same(np.fromfile(mpi_tmp_path / "raw"), A.ravel())
    assert_same(pickle.loads((mpi_tmp_path / "pickled").read_bytes()), A)
    assert_same(pickle.loads(x.dumps()), A)


@pytest.mark.parametrize("name", ["data", "ctypes"])
def test_there_is_no_buffer(name):
    with pytest.raises(AttributeError, match="to_local"):
        getattr(place(A, "rows"), name)


def test_a_scalar_is_formatted_as_numpys():
    a = np.arange(5, dtype="f4") / 7
    assert f"{place(a, 'rows')[3]}" == f"{a[3]}"


@pytest.mark.host_only
@pytest.mark.parametrize("dtype", ["i1", "u2", "i8"])
def test_integer_scalars_warn_of_overflow(dtype):
    def warned(x):
        low, high = x[0], x[1]
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            values = [high + 1, low - x.dtype.type(1), 2 * high, high * high, np.add(high, 1), -low]
            values.append(x.dtype.type(2) * high)
            high += high
        return list(map(int, [*values, high])), [(str(w.message), w.lineno) for w in caught]

    a = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max], dtype)
    assert warned(place(a, "rows")) == warned(a)
    assert len(warned(a)[1]) >= 5


@pytest.mark.host_only
def test_scalars_have_the_bits_of_numpys_scalars():
    a = np.random.default_rng(0).random((40, 2)) * 9
    for values in (a, a.astype("f4"), a.view(complex)):
        for ours, theirs in zip(place(values.ravel(), "rows"), values.ravel()):
            results = [[s**1.7, 1.3**s, s * s, abs(s), 3 / s] for s in (ours, theirs)]
            assert [x.tobytes() for x in results[0]] == [x.tobytes() for x in results[1]]


def test_a_scalar_repeats_sequences_and_is_not_filled():
    count, shared = da.arange(4)[2], [1]
    alias = shared
    alias *= count
    assert (shared, count * b"a", "b" * count, count * (1,)) == ([1, 1], b"aa", "bb", (1, 1))
    count.fill(7)
    assert count == 2
    count *= [5]
    assert count == [5, 5]


@pytest.mark.host_only
@pytest.mark.parametrize("dtype", ["f2", "f8", "c16"])
@pytest.mark.parametrize("exponent", [2, -1, 0.5, 2.0, -1.0])
def test_powers_take_the_shortcuts_of_numpys_operators(dtype, exponent):
    a = np.append(sample(200, dtype=dtype) / 3, [np.inf, -np.inf, -0.0, -4]).astype(dtype)
    x = place(a, "rows")
    with np.errstate(all="ignore"):
        assert_same(x**exponent, a**exponent, rtol=0)
        x **= exponent
        a **= exponent
    assert_same(x, a, rtol=0)


def test_bytearray_takes_no_element_for_a_byte():
    x = da.arange(1, 4)
    for convert in (bytearray, type("Packet", (bytearray,), {})):
        with pytest.raises(BufferError, match="tobytes"):
            convert(x)
    with pytest.raises(TypeError):
        (lambda y: range(y))(x)
    assert (lambda y: sum(y))(x) == 6
    assert np.zeros(x).shape == np.zeros(6).reshape(x).shape == (1, 2, 3)
    assert np.lib.array_utils.normalize_axis_tuple(x, 4) == (1, 2, 3)
    assert bytearray(x.astype("u1")) == bytearray(list(x)) == b"\1\2\3"
    assert np.random.default_rng(0).random(x).shape == (1, 2, 3)


@pytest.mark.host_only
@pytest.mark.parametrize("layout", ["rows", "replicated"])
@pytest.mark.parametrize("dtype", [">f8", ">i2", ">M8[s]"])
def test_scalars_have_the_native_byte_order(dtype, layout):
    a = np.arange(5).astype(dtype)
    x = place(a, layout)
    for take in (lambda v: v[3], lambda v: next(iter(v)), lambda v: v.flat[3], lambda v: v.max()):
        assert (take(x).dtype, take(x).tobytes()) == (take(a).dtype, take(a).tobytes())
