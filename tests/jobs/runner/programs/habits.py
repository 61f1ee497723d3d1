"""Habits of Python programs that rank 0 has to keep from the other ranks."""

import enum
import gc
import os
import signal
import tempfile
import unittest
import weakref

import numpy as np
from checks import attempt, show, spread
from scipy import special


class Part(enum.IntEnum):
    START, STOP = 5, 900


class Seeds(np.random.SeedSequence):
    pass


class Cycle:
    def __init__(self):
        self.x, self.itself = np.arange(999.0) * 2, self

    def __del__(self):
        show(self.x.sum())


# Only rank 0 has the script's classes.
spread(x := np.arange(1000.0))
x[Part.START : Part.STOP] += 1
show(x.sum(), np.random.default_rng(Seeds(1)).random(999)[-1])

spread(x := np.arange(1000.0))
unittest.TestCase().assertIsInstance(x, np.ndarray)
spread(x)

# A view stays the same when its array moves, whatever has become of its bounds.
start, rows = np.array(10), np.array(20)
tail, table = x[start:], x.reshape((rows, -1))
start += 5
rows += 5
x.tobytes()
show(tail.shape, table.shape)

spread(x := np.arange(1000.0))
x.view("f8,f8")[-1]["f0"] = -1
show(x.min())

# A slice that is taken again shows the array as it is now, wherever that has been meanwhile.
spread(x := np.arange(1200.0).reshape(30, 40))
for turn in range(6):
    x[1:] += x[:-1] / 8
    first, second = x[1:, ::2], x[1:, ::2]
    first[0] = turn
    show(first is second, second.sum(), x[1].shape, x[True].shape, x[:, 1].sum(), x[:, 1:].sum())
    if turn == 2:
        np.asarray(x)[-1] = 7
        del first, second
        for _ in range(300):
            x *= 1
        spread(x)
attempt(lambda: x[1.0:, ::2])
second.shape = (*second.shape, 1)
show(first.shape, x[1:, ::2].shape)

# A loop keeps no more than a few of its views.
x, views = np.arange(1200.0).reshape(30, 40), []
for _ in range(101):
    x = x.T[::-1]
    x += 1
    views.append(weakref.ref(x))
spread(x)
show(sum(view() is not None for view in views) < 9, np.asarray(x)[:2, :3])

# The errors of one call come in NumPy's order, whichever ranks meet them.
spread(x := np.arange(1000.0) + 1)
x[0], x[-1] = -1, 0
with np.errstate(all="raise"):
    attempt(lambda: np.log(x))
with np.errstate(all="call", call=show):
    np.log(x)
spread(x := np.arange(999.0, -1, -1))
with special.errstate(singular="raise"):
    attempt(lambda: special.gammaln(x))

# A file that exists is refilled, not replaced.
with tempfile.NamedTemporaryFile(suffix=".npy", dir=os.curdir) as file:
    spread(x := np.arange(1000.0))
    np.save(file.name, x)
    show(np.load(file).sum())

spread(Cycle().x)
gc.collect()


def interrupt(*_):
    raise TimeoutError


# What a handler raises is never lost, wherever the signal arrives.
signal.signal(signal.SIGALRM, interrupt)
spread(x := np.arange(1000.0))
for k in range(200):
    try:
        signal.setitimer(signal.ITIMER_REAL, 1e-3 + 1e-5 * k)
        for _ in range(100_000):
            x[1:]
        show("lost")
    except TimeoutError:
        pass
show(x.sum(), gc.isenabled())
