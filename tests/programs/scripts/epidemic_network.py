"""An epidemic on a contact network, beside its mean-field equations."""

import numpy as np

rng, n = np.random.default_rng(8), 24
contacts = np.triu(rng.random((n, n)) < 0.2, 1)
contacts = contacts | contacts.T
degree = contacts.sum(1)
laplacian = np.diag(degree) - contacts

walk = contacts / np.maximum(degree, 1)
importance = np.full(n, 1 / n)
for _ in range(5):
    importance = 0.85 * walk @ importance + 0.15 / n

SUSCEPTIBLE, INFECTED, RECOVERED = range(3)
status = np.zeros(n, dtype=np.int8)
status[importance.argmax()] = INFECTED
census = np.zeros((0, 3), int)
while (status == INFECTED).any() and len(census) < 6:
    exposure = contacts[:, status == INFECTED].sum(axis=1)
    caught = (status == SUSCEPTIBLE) & (rng.random(n) < 1 - 0.6**exposure)
    status[np.logical_and(status == INFECTED, rng.random(n) < 0.3)] = RECOVERED
    np.putmask(status, caught, INFECTED)
    census = np.append(census, [np.bincount(status, minlength=3)], axis=0)


def rates(y):
    s, i, _ = y
    return np.array([-2 * s * i, 2 * s * i - 0.3 * i, 0.3 * i])


path = np.zeros((6, 3))
path[0] = [1 - 1 / n, 1 / n, 0]
for day in range(5):
    slope = rates(path[day])
    path[day + 1] = path[day] + rates(path[day] + slope / 2)

hops = np.where(contacts, 1.0, np.inf)
hops[np.diag_indices(n)] = 0
for via in range(n):
    np.minimum(hops, hops[:, via, None] + hops[via], out=hops)
diameter = int(hops[np.isfinite(hops)].max())
