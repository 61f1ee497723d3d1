"""L-BFGS's model of the Hessian, in the compact form of Byrd, Nocedal and Schnabel.

It is ``theta * I - W.T @ inverse(middle) @ W``, where the rows of `W` are the latest steps and the
changes of the gradient. Each rank has its own columns of `W`, and all have the small matrices.
"""

from typing import Any

import numpy as np

from distarray.backends.host import HOST, Block
from distarray.comm.mesh import DeviceMesh


def summed(mesh: DeviceMesh, *parts: Any) -> list[Any]:
    """The sums over all ranks of some small arrays or numbers, by one all-reduce."""
    own = [np.asarray(mesh._backend.to_host(x) if hasattr(x, "shape") else x, float) for x in parts]
    flat = np.concatenate([x.ravel() for x in own])
    mesh._transport.all_reduce(flat, "sum", HOST)
    ends = np.cumsum([x.size for x in own])
    return [total.reshape(x.shape)[()] for x, total in zip(own, np.split(flat, ends[:-1]))]


class Curvature:
    """The `memory` latest pairs of a step and its change of the gradient. Collective."""

    def __init__(self, mesh: DeviceMesh, length: int, memory: int) -> None:
        self._mesh, self._memory, self.theta = mesh, memory, 1.0
        self._rows = mesh._backend.empty((2 * memory, length), np.dtype(float))
        """Rows 2k and 2k + 1 are the step and the change in slot k."""
        self._gram = np.zeros((2 * memory, 2 * memory))
        self.slots: list[int] = []
        """Those in use, the oldest first."""

    def forget(self) -> None:
        """Start again from the identity."""
        self.slots, self.theta = [], 1.0

    def learn(self, step: Block, change: Block) -> None:
        """Take in a pair, unless it would make the model indefinite."""
        held = self._rows[: 2 * len(self.slots)]
        products = held @ step, held @ change, step @ step, step @ change, change @ change
        by_step, by_change, ss, sy, yy = summed(self._mesh, *products)
        if not sy > np.finfo(float).eps * np.sqrt(ss) * np.sqrt(yy):
            return
        slot = self.slots.pop(0) if len(self.slots) == self._memory else len(self.slots)
        pair, old = slice(2 * slot, 2 * slot + 2), slice(len(held))
        self._rows[2 * slot], self._rows[2 * slot + 1] = step, change
        self._gram[pair, old] = by_step, by_change
        self._gram[old, pair] = np.transpose([by_step, by_change])
        self._gram[pair, pair] = [[ss, sy], [sy, yy]]
        self.slots.append(slot)
        self.theta = yy / sy

    def solve(self, g: Block, fixed: Block | None = None) -> Block:
        """Solve with the model's rows and columns that are not `fixed`, where `g` must be zero."""
        if not self.slots:
            return g.copy()
        count, theta = 2 * len(self.slots), self.theta
        rows, gram = self._rows[:count], self._gram[:count, :count]
        left_out = rows[:, :0] if fixed is None else rows[:, fixed]
        along, lost = summed(self._mesh, rows @ g, left_out @ left_out.T)
        age = np.argsort(self.slots)
        sy, middle = gram[::2, 1::2], np.empty((count, count))
        later = np.where(age[:, None] > age, sy, 0) / theta
        middle[::2, ::2], middle[1::2, 1::2] = gram[::2, ::2] / theta, -np.diag(np.diag(sy))
        middle[::2, 1::2], middle[1::2, ::2] = later, later.T
        # By Sherman, Morrison and Woodbury. The scaling evens out steps of very different lengths.
        scales = np.sqrt(np.diag(gram))
        system = (middle - (gram - lost) / theta) / scales / scales[:, None]
        weights = np.linalg.solve(system, along / scales) / scales
        result = g / theta + self._mesh._backend.adopt(weights / theta**2) @ rows
        return result if fixed is None else np.where(fixed, 0, result)
