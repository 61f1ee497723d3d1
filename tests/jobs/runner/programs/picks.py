import random
import zlib

import numpy as np
from checks import large, nothing_sent, show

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

# Once a loop has picked for a while, it sends nothing.
u = np.arange(3000.0)
for i in range(40):
    u[i] += u[-i]
with nothing_sent():
    for i in range(1, 2999):
        u[i] = (u[i - 1 : i + 2] * [1, 2, 1]).sum() / 4
large(u, u + 1)
show(u.max(), u[2998])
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
