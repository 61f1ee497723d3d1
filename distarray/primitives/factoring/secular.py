"""The eigenproblem of ``diag(poles) + outer(z, z)``, which joins the halves of a tridiagonal one.

Deflation and the vectors follow Gu and Eisenstat (1995), and the roots Li's "middle way" (1994).
"""

from math import hypot

import numpy as np

from distarray.backends.host import HOST, Block
from distarray.comm.transport import Transport

_EPSILON = float(np.finfo(float).eps)
_TILE_ELEMENTS = 1 << 16
_MOST_STEPS = 200


class RankOneUpdate:
    """The eigenvalues, and any of the eigenvectors on demand. Ranks share out the root finding."""

    def __init__(self, poles: Block, z: Block, group: Transport) -> None:
        poles, z = poles.copy(), z.copy()
        self._rotations: list[tuple[int, int, float, float]] = []
        self._coupled = self._deflate(poles, z)
        self._poles, weights = poles[self._coupled], z[self._coupled] ** 2
        count = len(weights)
        step = max(_TILE_ELEMENTS // max(count, 1), 1)
        tiles = [np.arange(k, min(k + step, count)) for k in range(0, count, step)]
        roots, products = np.zeros((2, count)), np.ones(count)
        for tile in tiles[group.rank :: group.size]:
            roots[:, tile] = origins, shifts = _roots(self._poles, weights, tile)
            spans = self._poles - self._poles[tile, None]
            spans[np.arange(len(tile)), tile] = 1
            products *= (_gaps(self._poles, origins, shifts) / spans).prod(axis=0)
        group.all_reduce(roots, "sum", HOST)
        group.all_reduce(products, "prod", HOST)
        self._roots = roots
        # The z for which the roots are exact. It keeps close roots' vectors orthogonal.
        self._z = np.copysign(np.sqrt(abs(products)), z[self._coupled])
        self._numbers = np.full(len(poles), -1)
        self._numbers[self._coupled] = np.arange(count)
        poles[self._coupled] = roots.sum(axis=0)
        self.values = poles
        """The eigenvalues, in no order."""

    def _deflate(self, poles: Block, z: Block) -> Block:
        """Rotate the weights of nearly equal poles into one; return the poles with any left."""
        length = float(np.linalg.norm(z))
        tolerance = 2 * _EPSILON * max(abs(poles).max(), length**2, 1e-60)
        order, coupled = np.argsort(poles, kind="stable"), [-1]
        for j in order[abs(z[order]) * length > tolerance].tolist():
            i = coupled[-1]
            radius = hypot(z[i], z[j])
            cos, sin, gap = z[j] / radius, z[i] / radius, poles[j] - poles[i]
            if i >= 0 and abs(gap * cos * sin) <= tolerance:
                self._rotations.append((coupled.pop(), j, cos, sin))
                poles[i] += gap * sin**2
                poles[j] -= gap * sin**2
                z[j] = radius
            coupled.append(j)
        return np.array(coupled[1:], np.intp)

    def vectors(self, chosen: Block) -> Block:
        """The eigenvectors for ``values[chosen]``, as columns. Local."""
        vectors, numbers = np.zeros((len(self.values), len(chosen))), self._numbers[chosen]
        vectors[chosen[numbers < 0], np.flatnonzero(numbers < 0)] = 1
        mixed = self._z / _gaps(self._poles, *self._roots[:, numbers[numbers >= 0]])
        mixed /= np.linalg.norm(mixed, axis=1, keepdims=True)
        vectors[np.ix_(self._coupled, numbers >= 0)] = mixed.T
        for i, j, cos, sin in reversed(self._rotations):
            first, second = vectors[i], vectors[j]
            vectors[i], vectors[j] = cos * first + sin * second, cos * second - sin * first
        return vectors


def _gaps(poles: Block, origins: Block, shifts: Block) -> Block:
    """Each pole minus each root. A root is kept as a shift from a pole, so that nothing cancels."""
    gaps = poles - origins[:, None]
    gaps -= shifts[:, None]
    return gaps


@np.errstate(all="ignore")
def _roots(poles: Block, weights: Block, which: Block) -> tuple[Block, Block]:
    """The zeros of ``1 + sum(weights / (poles - x))`` that follow ``poles[which]``."""
    below = poles[which]
    width = np.append(np.diff(poles), 4 * weights.sum())[which]
    inner = which < len(poles) - 1
    upper = inner & (1 + (1 / _gaps(poles, below, width / 2)) @ weights < 0)
    origins = poles[which + upper]
    starts, ends = -width * upper, width * ~upper
    shifts, low, high = (starts + ends) / 2, starts.copy(), ends.copy()
    active = np.arange(len(which))
    for _ in range(_MOST_STEPS):
        shift = shifts[active]
        inverses = 1 / _gaps(poles, origins[active], shift)
        before = np.minimum(inverses, 0)
        after = np.subtract(inverses, before, out=inverses)
        falling, rising = before @ weights, after @ weights
        slopes = [np.square(side, out=side) @ weights for side in (before, after)]
        value = 1 + falling + rising
        lo = low[active] = np.where(value < 0, shift, low[active])
        hi = high[active] = np.where(value > 0, shift, high[active])
        # The root of the function that has just the two nearest poles, and this value and slope.
        left, right = starts[active] - shift, ends[active] - shift
        a = (left + right) * value - left * right * (slopes[0] + slopes[1])
        b, c = left * right * value, value - left * slopes[0] - right * slopes[1]
        root = np.sqrt(abs(a * a - 4 * b * c))
        guess = shift + np.where(a <= 0, (a - root) / (2 * c), 2 * b / (a + root))
        middle = (lo + hi) / np.where(lo * hi == 0, 16, 2)
        noise = _EPSILON * (1 + rising - falling + abs(shift) * (slopes[0] + slopes[1]))
        going = (abs(value) > 2 * noise) & (hi - lo > 2 * _EPSILON * abs(shift))
        active = active[going]
        shifts[active] = np.where((lo < guess) & (guess < hi), guess, middle)[going]
        if not active.size:
            break
    return origins, shifts
