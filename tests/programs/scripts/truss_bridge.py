"""Finite elements: the deflection of a truss under load, and the force in each bar."""

import numpy as np

bays, stiffness = 3, 2.0e3
lower = np.c_[np.arange(bays + 1.0), np.zeros(bays + 1)]
nodes = np.concatenate((lower, lower[:-1] + np.array([0.5, 0.8])))
bars = [(i, i + 1) for i in range(bays)] + [(bays + i, bays + i + 1) for i in range(1, bays)]
bars = np.array(bars + [(i + side, bays + 1 + i) for i in range(bays) for side in (0, 1)])

K = np.zeros((nodes.size, nodes.size))
for start, end in bars:
    along = nodes[end] - nodes[start]
    length = np.sqrt(along.dot(along))
    part = np.outer(along, along) * stiffness / length**3
    freedoms = [2 * start, 2 * start + 1, 2 * end, 2 * end + 1]
    K[np.ix_(freedoms, freedoms)] += np.block([[part, -part], [-part, part]])
assert np.allclose(K, K.T)

load = np.zeros(len(K))
load[3 : 2 * bays : 2] = -10
free = np.setdiff1d(np.arange(len(K)), [0, 1, 2 * bays + 1])
shift = np.zeros_like(load)
shift[free] = np.linalg.solve(K[free][:, free], load[free])
reactions = np.delete(K @ shift - load, free)

spans = np.diff(nodes[bars], axis=1).squeeze()
stretch = np.diff(shift.reshape(-1, 2)[bars], axis=1)[:, 0]
forces = stiffness * np.sum(spans * stretch, axis=1) / np.sum(spans**2, axis=1)
verdict = np.select([forces > 1, forces < -1], ["tension", "compression"], "idle")
initials = np.array(["".join(word[0].upper() for word in verdict)])
