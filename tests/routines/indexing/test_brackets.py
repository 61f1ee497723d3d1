import numpy as np
import pytest

import distarray as da
from tests.harness import Case, cases, sample
from tests.reasons import SEVERAL

A, B, LINE = sample(7, 5), sample(7, 5, seed=1), np.arange(7)
RECORDS = np.zeros(6, [("n", "i4"), ("v", "f8", 2), ("s", "U2")])
RECORDS["n"], RECORDS["v"] = range(6), sample(6, 2)


@cases(
    Case("(a[1:], a[:, ::2], a[::-1, 3:0:-2], a[3], a[-1, 1:], a[:, 2], a[5:2])", A, moves=0),
    Case("(a[None], a[..., None, 1], a[...], a[()], a[2, 3, ...], a[3][None, 1:][0])", A, moves=0),
    Case("(a[0::-2], a[-9:2:-1], a[5::-2], a[100:], a[np.int8(2):])", LINE, moves=0),
    Case("(a[3, 4], a[-1][0], a[a[0, 0].astype(int) % 2, 1])", A, moves=0, small=True),
    Case("(a.item(3), a.item(1, 2), a[1:2, 1:2].item(), 2.0 in a, len(a))", A, moves=2),
    Case("list(a)", A, moves=0),
    Case("a[7]", A, moves=0, raises=IndexError),
    Case("a[0, -6]", A, moves=0, raises=IndexError),
    Case("a[0, 0, 0]", A, moves=0, raises=IndexError),
    Case("a[..., ...]", A, moves=0, raises=IndexError),
    Case("a[::0]", A, moves=0, raises=ValueError),
    Case("a[1.5:]", A, moves=0, raises=TypeError),
    Case("a[1:4] = 0; a[:, 1] = np.arange(7); a[5] = [1, 2, 3, 4, 5]; a[0, 0] = 9", A, moves=0),
    Case("v = a[1:4]; v[...] = 0; v[0][::2] = 7", A, moves=0),
    Case("a[2:6] = b", LINE, np.arange(1, 5), moves=1),
    Case("a[...] = b", A, B, moves=0),
    Case("a[::2] = b[3]", A, B, moves=1),
    Case("a[0] = b[None, None, 6]", A, B, moves=1),
    Case("a[...] = b", LINE, sample(7), moves=0),
    Case("a[1:] = a[:-1]", A, moves=1),
    Case("a[...] = a[::-1, ::-1]", A, moves=2),
    Case("a[0], a[-1] = a[-2], a[1]", A, moves=1),
    Case("a[0, 0], a[6, 4] = a[6, 4], a[0, 0]", A, moves=1),
    Case("a[2, 3] += a[1, 1]; a[2] *= 2", A, moves=1),
    Case("a[1:] = b", A, B, moves=0, raises=ValueError),
    Case("a[0, 0] = [1, 2]", A, moves=0, raises=ValueError),
    Case("a[0] = 'x'", A, moves=0, raises=ValueError),
    Case("a[6] = 1000", LINE.astype("i1"), moves=0, raises=OverflowError),
    Case("a.fill(3)", A, moves=0),
    Case("(a['n'], a['v'], a[['s', 'n']].shape, a[2:]['v'][:, 1])", RECORDS, moves=0),
    Case("a['n'] = 4; a['v'][1:] = 2; a[0] = (1, [2, 3], 'ab')", RECORDS, moves=0),
    Case(
        "(len(a[1]), a[1][0], [*a[2]][0], repr(a[0]), np.array([a[1], a[0]])['n'].tolist())",
        RECORDS,
        moves=1,
    ),
    Case("for r in a: r['n'] += 1; r[1] += r['n']", RECORDS, moves=SEVERAL(4)),
)
def test_against_numpy(case):
    case.check()


def test_overlapping_strides_read_before_they_write():
    x = da.arange(40)
    x[::2] = x[:20]
    assert x[::2].tolist() == list(range(20))


@pytest.mark.host_only
def test_every_rank_gets_the_elements_of_an_array_in_the_other_byte_order():
    x = da.distribute(np.arange(30.0).astype(np.dtype(float).newbyteorder()))
    assert [float(x[i]) for i in range(30)] == list(range(30))
