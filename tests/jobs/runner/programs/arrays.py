import collections
import copy
import functools
import importlib
import io
import json
import numpy.linalg
import numpy.random as npr
import pickle
import threading
import zlib
from numpy import linspace, zeros as nothing
from numpy.random import default_rng

import numpy as np
from checks import attempt, large, plain, show, spread

# Every spelling of an import.
large(nothing(999), numpy.ones(999), linspace(0, 1, 999), npr.rand(999), default_rng().random(999))
large(importlib.import_module("numpy").eye(40), __import__("numpy").arange(999))

# Small arrays and scalars are NumPy's.
x, big = np.linspace(1, 2, 64), np.arange(2400.0).reshape(60, 40)
plain(x, np.zeros((3, 3)), np.array([0.25, 0.5]), np.eye(3), np.mgrid[:3, :3], np.r_[1:4, 7])
plain(np.zeros_like(x), npr.rand(3), *np.meshgrid(x[:4], x[:4]))
plain(big.sum(0), big[0] + 1, big[big < 9], np.array(big[2]), np.zeros_like(big[0]), big @ x[:40])
plain(*np.nonzero(big == 7), *np.histogram(big), big[3].copy(), np.linalg.qr(big[:, :3])[1])
show(type(big.max()), type(big[1, 2]), type(np.argmax(big)), json.dumps(big.mean()), big.any())
show([type(value) for value in big[0, :2]], big.flat[77], {big[0, 1]: 2})
assert np.asarray(x) is x and np.asarray(big) is big

# A small view of a large array still writes through.
row = big[5]
row += 1
big[6][7] = -1
big[:2, :2].T[0] = 9
big[7].reshape(5, 8)[4] = 3
show(big[5, 0], big[6, 7], big[:2, :2], big[7, -1])


# Large results of small operands.
def distances(a, b):
    return abs(a - b)


column = x.reshape(-1, 1)
points = np.stack([x, x * x], axis=1)
left, right = np.ogrid[:50, :50]
results = [
    x[:, None] - x,
    x * x[:, np.newaxis] ** 2,
    column.T < column,
    distances(column, x),
    points[:, None, :] - points[None, :, :],
    left + right,
    np.hypot(column, x),
    np.where(column > 1.5, x, 0),
    np.outer(x, x),
    np.subtract.outer(x, x),
    np.kron(x, x),
    np.tile(x, (30, 2)),
    np.repeat(x, 30),
    points.round() @ points.round().T,
    np.dot(points.round(), points.round().T),
    np.vstack([x] * 30),
    np.diag(x),
    np.array([list(x)] * 30),
    np.mgrid[:40, :40],
    *np.meshgrid(x, x),
]
large(*results)
spread(*results[:14], np.mgrid[:40, :40], np.ones((40, 40)) > 3, np.array([np.ones(999)] * 2))
for result in results:
    assert isinstance(result, np.ndarray) and isinstance(result, (list, np.ndarray))
    show(result, repr(result), f"{result}", [result[..., 1]])


@functools.singledispatch
def kind(value):
    return "other"


kind.register(np.ndarray, lambda value: "array")
show(kind(big), kind(x), big.__class__.__name__, big.view(np.ndarray).shape)


show(type(big), type(big) is np.ndarray, np.ndarray.sum(big), big.to_device("cpu").shape)
show(np.asarray_chkfinite(big)[1, 1], list(map(np.ndarray.max, [big, -big])))


class Wrapper:
    def __init__(self, values, inner=None):
        self.values, self.inner = values, inner

    def __array__(self, dtype=None, copy=None):
        return self.values

    def depth(self, count):
        return self.inner.depth(count + 1) if self.inner else count

    def write(self, file):
        return file.write(self.values)


# A method's call counts once towards the limit of recursion. A namesake in a library gets memory.
chain = functools.reduce(lambda inner, _: Wrapper(big + 1, inner), range(800), None)
show(chain.depth(1), chain.write(io.BytesIO()), np.sum(chain), (big + chain)[1, 1])

# Whatever passes arrays on to a library passes on their memory.
filled, packed = np.zeros(999, np.uint8), bytearray()
reader = threading.Thread(target=io.BytesIO(b"abc").readinto, args=(filled,))
reader.start()
reader.join()
packed.extend(np.arange(999))
show(
    filled[:4], len(packed), list(map(zlib.crc32, [big + 1])), functools.partial(zlib.crc32, -big)()
)
Pair = collections.namedtuple("Pair", "head body")
show(len(b"".join(Pair(b"head", big + 2))))


# What cannot be distributed.
class Field(np.ndarray):
    pass


source = np.zeros((40, 40))
field = source.view(Field)
field[3] = 5
source[4] = 6
show(type(field * 2), source.sum(), field.sum(), type(np.zeros_like(field)))
source = np.zeros((40, 40))
earlier, part = source[5:], source[::-1, 2:].view(Field)
part[30] = 1
earlier[2] += 2
earlier *= 3
source[8] = 4
show(earlier[:5, 2], part[29:34, 0], source.sum(), earlier.sum(), earlier.view(Field).sum())
for share in (np.asmatrix, np.ma.array, lambda a: np.ma.masked_invalid(a, copy=False)):
    source = np.zeros((40, 40))
    share(source)[3, 4] = 5
    show(source.sum())
show(np.empty(999, object)[5], np.full(999, None)[0], big.astype(object)[9, 9])
show(np.array([{}] * 999).shape, np.ma.masked_less(big, 99).mean(), np.matrix(big).T.shape)
show(np.ma.array(big + 0, mask=big > 9).sum(), np.vectorize(lambda v: v % 7)(big).sum())
buffer = io.BytesIO()
np.save(buffer, big)
show(len(buffer.getvalue()), pickle.loads(pickle.dumps(big))[-1, -1], copy.deepcopy(big)[9, 9])
np.testing.assert_allclose(big, big + 1e-12, atol=1e-9)

# Loops that pick through a large array, between writes of every other kind.
line, half = np.zeros(1000), None
for turn in range(4):
    for i in range(1, 1000):
        line[i] = line[i - 1] / 2 + line[np.int64(i)] + big[i % 60, -(i % 40)]
    half = line[::2]
    half += turn
    big[::3] *= 2
    line[-1] = 5
    show(line[998], line[-1], half[7], line.max(), line[[0, 999]], sum(line))

# A function with side effects gets every element, in order.
np.random.seed(4)
calls = []
show(np.vectorize(lambda v: v + np.random.random())(big), np.random.random())
show(np.apply_along_axis(lambda row: calls.append(row[0]) or len(calls), 1, big), calls)

# Errors, and what changes an array in place.
for action in (
    lambda: np.ones(999) + np.ones(998),
    lambda: bool(np.ones(999)),
    lambda: float(np.ones(999)),
    lambda: np.ones(999).reshape(2, -1),
    lambda: np.ones(999)[999],
    lambda: (2 ** np.arange(997, -2, -1)).sum(),
    lambda: hash(np.ones(999)[:1].sum()),
    lambda: np.ones(999).astype(str)[:2],
    lambda: np.ones(999).view(np.int32)[:4],
    lambda: bytes(np.arange(999, dtype=np.uint8))[:4],
    lambda: (np.arange(999) % 3).argsort()[:9],
    lambda: np.partition(np.arange(999) * 7 % 31, 500)[:9],
    lambda: np.linalg.inv(np.zeros((40, 40))),
    lambda: [part[0] for part in np.split(np.arange(2000), 2)],
):
    attempt(action)
grid = np.arange(1200.0)
halves, shape = np.split(grid, 2), [30, 40]
table = grid.reshape(shape)
shape[0] = 0
halves[1][:] = table.T.T[3, 4]
grid.shape = (60, 20)
grid += 1
show(table[-1, -1], halves[1][0], grid.shape, table.shape)
grown = np.ones(999)
grown.resize(2000)
grown.flags.writeable = False
attempt(lambda: grown.fill(2))
show(
    (grown + grown).sum(),
    np.asfortranarray(big).strides,
    (np.ones((30, 40), order="F") * 2).strides,
)
field = np.random.default_rng(0).random((48, 40))
show(np.fft.ifft2(np.fft.fft2(field)).tobytes().hex()[-200:], np.fft.fft(field.ravel())[7])

# Seeded draws.
np.random.seed(5)
for rng in (np.random, default_rng(6), np.random.RandomState(7), npr.Generator(npr.MT19937(8))):
    drawn = [
        rng.normal(size=(600, 500)),
        rng.permutation(270_000),
        rng.choice(9, 999, p=[1 / 9] * 9),
    ]
    large(*drawn)
    plain(rng.normal(size=3), rng.choice(x, 4))
    rng.shuffle(big)
    show(*drawn, big, rng.random(), type(rng.random()))
show(default_rng(1), isinstance(pickle.loads(pickle.dumps(default_rng(1))), npr.Generator))
