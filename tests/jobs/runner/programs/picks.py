import random
import zlib

import numpy as np
from checks import STAYS_HOME, UNDER_RUNNER, at_home, large, show, spread

STEPS = [
    "v[i, j] = v[j, i] + 1",
    "v[i][j] += 2",
    "v[i, :j] -= v[j, :j]",
    "v[:, j] = v[:, i] % 5",
    "v[i, 1:] = v[i, :-1]",
    "v[i : i + 2, j : j + 3] = k",
    "v[i, :2] = k, 3",
    "seen = v[i, :j] @ v[:j, j], np.dot(v[i], v[j]), v[i].max(), np.abs(v[:, j]).sum()",
    "seen = list(v[i]), v[-i, -j], v[np.int64(i), j], v[..., j][i], v[None, i][0, j]",
    "row = v[i]",
    "row[j] = k",
    "row += 1",
    "seen = row[j], (row - 1).tolist()",
]
BULK = [
    "seen = v.sum(), a.sum(0).tolist()",
    "a %= 7",
    "v[::2] = 1",
    "v[v > 5] = 0",
    "v[[i, j]] += 1",
    "np.negative(row, out=row)",
    "later = a + 1; a[i, j] = k; seen = later[i, j]",
    "a.reshape(-1)[k] = 4",
    "a.sort(0)",
    "seen = (v[i][:, None] * v[j]).sum()",
]
choices = random.Random(0)
for order in "CF":
    for turn in range(6):
        a = np.array(np.arange(2400.0).reshape(60, 40) % 11, order=order)
        views = [a, a.T, a[7:, 3:], a[::-2, ::-1], a[20:55:2]]
        large(a)
        row, log = a[0], []
        for k in range(150):
            v, i, j, seen = choices.choice(views), choices.randrange(15), choices.randrange(15), 0
            exec(choices.choice(BULK if choices.random() < turn / 40 else STEPS))
            log.append((k, seen))
        show(zlib.crc32(repr(log).replace("-0.", "0.").encode()), zlib.crc32((a + 0).tobytes()))

# An array goes home once a loop picks through it, and is spread again when that pays.
u = np.arange(3000.0)
inner = u[1:-1]
spread(u, inner)
for i in range(1, 2999):
    u[i] = (u[i - 1 : i + 2] * [1, 2, 1]).sum() / 4
at_home(u, inner)
memory = np.asarray(memoryview(u))
for _ in range(300):
    inner += 1
at_home(u)
show(memory[5])
del memory
for _ in range(300):
    inner += 1
spread(u, inner)
show(u.max(), u[2998], sum(u))

# Rows that would lie on one rank each are split.
history = np.zeros((40, 600))
history[0] = np.arange(600)
for t in range(39):
    history[t + 1] = np.roll(history[t], 1) + history[t] % 3
assert not UNDER_RUNNER or STAYS_HOME or history._array.placements[0].axis == 1
show(history[-1, :3], history.sum())

for attempt in (
    "u[3000]",
    "u[0, 0] = 1",
    "u[:3] = 1, 2",
    "np.broadcast_to(u, (2, 3000))[0, 1] = 1",
):
    try:
        exec(attempt)
    except (IndexError, ValueError) as error:
        show(type(error), error)
