"""L-BFGS with simple bounds, on the blocks of the unknowns.

Unknowns that a step down the gradient would take to a bound go to that bound, and the others take
a quasi-Newton step (Bertsekas's projected Newton method). The line search follows the projection of
that direction on the box, so many bounds can be met in one iteration.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from distarray.backends.host import HOST, Block
from distarray.comm.mesh import DeviceMesh
from distarray.scipy.optimize.curvature import Curvature, summed

_DECREASE, _FLATTENING = 1e-3, 0.9
"""The constants of Wolfe's two conditions, as SciPy has them."""


class Point(NamedTuple):
    """This rank's unknowns, the function's value, and this rank's part of the gradient."""

    x: Block
    value: float
    gradient: Block


class Descent:
    """Goes downhill from `start`, within the bounds `box` if there are any. Collective."""

    def __init__(
        self,
        mesh: DeviceMesh,
        evaluate: Callable[[Block], Point],
        start: Block,
        box: tuple[Block, Block] | None,
        memory: int,
    ) -> None:
        self._mesh, self._evaluate, self._box = mesh, evaluate, box
        self.model = Curvature(mesh, len(start), memory)
        open_sides = 1 if box is None else sum([(~np.isfinite(side)).sum() for side in box])
        self._is_closed = not summed(mesh, open_sides)[0]
        """Whether all bounds are finite. As in SciPy, the first step is then not scaled."""
        self.point = evaluate(self._projected(start))

    def _projected(self, x: Block) -> Block:
        return x if self._box is None else np.clip(x, *self._box)

    def steepness(self) -> float:
        """The largest element of the projected gradient, or infinity if one is not finite."""
        x, _, g = self.point
        own = g if self._box is None else np.clip(g, x - self._box[1], x - self._box[0])
        largest = np.nan_to_num([float(abs(own).max()) if own.size else 0.0], nan=np.inf)
        self._mesh._transport.all_reduce(largest, "max", HOST)
        return float(largest[0])

    def step(self, trials: int) -> bool:
        """Move on, with at most `trials` evaluations in a line search. False if none helps."""
        while (found := self._search(trials)) is None:
            if not self.model.slots:
                return False
            self.model.forget()
        self.model.learn(found.x - self.point.x, found.gradient - self.point.gradient)
        self.point = found
        return True

    def _direction(self) -> Block:
        x, _, g = self.point
        if self._box is None:
            return -self.model.solve(g)
        target = x - g / self.model.theta
        fixed = (target <= self._box[0]) | (target >= self._box[1])
        free = self.model.solve(np.where(fixed, 0, g), fixed)
        return np.where(fixed, self._projected(target) - x, -free)

    def _slope(self, point: Point, direction: Block) -> Block:
        """This rank's part of the derivative along the projected path."""
        if self._box is not None:
            stuck = np.where(direction > 0, point.x >= self._box[1], point.x <= self._box[0])
            direction = np.where(stuck, 0, direction)
        return point.gradient @ direction

    def _search(self, trials: int) -> Point | None:
        """A point that meets Wolfe's conditions, or else at least the first of them."""
        try:
            direction, start = self._direction(), self.point
        except np.linalg.LinAlgError:
            return None
        first, square = summed(self._mesh, self._slope(start, direction), direction @ direction)
        if not first < 0:
            return None
        length = 1.0 if self.model.slots or self._is_closed else 1 / float(np.sqrt(square))
        low, high, best = (0.0, start.value, first), None, None
        rounding = 16 * np.spacing(abs(start.value)) if self.model.slots else -np.inf
        for _ in range(trials):
            point = self._evaluate(self._projected(start.x + length * direction))
            parts = self._slope(point, direction), start.gradient @ (point.x - start.x)
            slope, foreseen = summed(self._mesh, *parts)
            if high is None and abs(foreseen) + abs(point.value - start.value) <= rounding:
                return point  # The values can no longer tell whether a step is good.
            tried = length, point.value, slope
            if not (
                point.value <= start.value + _DECREASE * foreseen
                and foreseen < 0
                and np.isfinite(slope)
            ):
                high = tried
            elif slope >= _FLATTENING * first:
                return point
            else:
                low, best = tried, point
            length = 4 * length if high is None else _between(low, high)
        return best


def _between(low: tuple[float, float, float], high: tuple[float, float, float]) -> float:
    """The minimum of the cubic through two lengths, values and slopes, but not close to either."""
    (a, fa, da), (b, fb, db) = np.array([low, high])
    with np.errstate(all="ignore"):
        bend = da + db - 3 * (fb - fa) / (b - a)
        root = np.sqrt(bend**2 - da * db)
        share = 1 - (db + root - bend) / (db - da + 2 * root)
    return float(a + (b - a) * (np.clip(share, 0.02, 0.9) if np.isfinite(share) else 0.3))
