"""Explicit Runge-Kutta steps on a distributed state, with SciPy's tableaux and step control.

The methods and their control are those of Hairer, Norsett and Wanner, section II.4.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from distarray.arrays.operands import as_array
from distarray.arrays.tracing import is_traced, value_now

Interpolant = Callable[[Any], Any]


def _combined(weights: Any, stages: Sequence[Any]) -> Any:
    first, *rest = [float(w) * stage for w, stage in zip(weights, stages) if w] or [0.0]
    return sum(rest, first)


def _rms(x: Any) -> float:
    return float(np.linalg.norm(value_now(x)) / np.sqrt(x.size))


class Stepper:
    """Advances ``y' = fun(t, y)``. Collective.

    `settings` is SciPy's solver for a problem of one unknown: it has the tableau, the times and the
    checked options.
    """

    def __init__(self, fun: Any, y: Any, settings: Any, rtol: Any, atol: Any, first: Any) -> None:
        self._fun, self._method, self._rtol, self._atol = fun, settings, rtol, atol
        self.t, self.y, self.evaluations = float(settings.t), y, 0
        self._exponent = -1 / (settings.error_estimator_order + 1)
        self._slope = self._evaluate(self.t, y)
        self._size = self._first_size() if first is None else first

    def _evaluate(self, t: float, y: Any) -> Any:
        self.evaluations += 1
        slope = self._fun(t, y)
        slope = slope if is_traced(y) else as_array(slope, y._mesh)
        # A copy, since `fun` may return one buffer again and again.
        stage = np.empty_like(y)
        stage[...] = slope
        return stage

    def _first_size(self) -> float:
        method, scale = self._method, self._atol + abs(self.y) * self._rtol
        if not (span := abs(method.t_bound - self.t)):
            return 0.0
        state, slope = _rms(self.y / scale), _rms(self._slope / scale)
        trial = min(1e-6 if min(state, slope) < 1e-5 else 0.01 * state / slope, span)
        h = trial * float(method.direction)
        ahead = self._evaluate(self.t + h, self.y + h * self._slope)
        change = max(slope, _rms((ahead - self._slope) / scale) / trial)
        size = max(1e-6, trial * 1e-3) if change <= 1e-15 else (change / 0.01) ** self._exponent
        return float(min(100 * trial, size, span, method.max_step))

    def _add_stages(self, stages: list[Any], rows: Any, nodes: Any, start: Any, h: float) -> None:
        for row, node in zip(rows, nodes):
            y = start[1] + _combined(row * h, stages)
            stages.append(self._evaluate(start[0] + node * h, y))

    def _error(self, stages: list[Any], h: float, scale: Any) -> float:
        if not hasattr(self._method, "E5"):
            return abs(h) * _rms(_combined(self._method.E, stages) / scale)
        fifth, third = (
            _rms(_combined(e, stages) / scale) for e in (self._method.E5, self._method.E3)
        )
        return fifth and abs(h) * fifth**2 / float(np.hypot(fifth, 0.1 * third))

    def step(self) -> bool:
        """Take one step; False if it would have to be too small to advance the time."""
        method, direction = self._method, float(self._method.direction)
        least = 10 * abs(float(np.nextafter(self.t, direction * np.inf)) - self.t)
        size, most = min(max(self._size, least), method.max_step), 10.0
        while size >= least:
            t = self.t + size * direction
            t = method.t_bound if direction * (t - method.t_bound) > 0 else t
            h, stages = t - self.t, [self._slope]
            self._add_stages(stages, method.A[1:], method.C[1:], (self.t, self.y), h)
            y = self.y + _combined(method.B * h, stages)
            stages.append(self._evaluate(self.t + h, y))
            largest = np.maximum(abs(value_now(self.y)), abs(value_now(y)))
            error = self._error(list(map(value_now, stages)), h, self._atol + largest * self._rtol)
            factor = 0.9 * error**self._exponent if error else most
            if error < 1:
                self._start, self._stages = (self.t, self.y), stages
                self.t, self.y, self._slope = t, y, stages[-1]
                self._size = abs(h) * min(most, factor)
                return True
            size, most = abs(h) * max(0.2, factor), 1.0
        return False

    def interpolant(self) -> Interpolant:
        """The solution within the last step, at a time or, as columns, at a vector of times."""
        method, (start, before), stages = self._method, self._start, list(self._stages)
        h, alternating = self.t - start, hasattr(method, "E5")
        if alternating:
            self._add_stages(stages, method.A_EXTRA, method.C_EXTRA, self._start, h)
            rise = self.y - before
            terms = [rise, h * stages[0] - rise, 2 * rise - h * (stages[0] + self._slope)]
            terms += [_combined(h * row, stages) for row in method.D]
        else:
            terms = [_combined(h * column, stages) for column in method.P.T]

        def at(t: Any) -> Any:
            if np.ndim(t):
                return np.stack([at(each) for each in t], axis=1)
            s = (float(t) - start) / h
            factors = [1 - s if alternating and k % 2 else s for k in range(len(terms))]
            return before + _combined(np.cumprod(factors), terms)

        return at
