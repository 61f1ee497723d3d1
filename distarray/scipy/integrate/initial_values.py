"""`solve_ivp` on a sharded state. Every rank takes the same steps, and sees the same events."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import integrate, optimize

from distarray.arrays.array import DistArray
from distarray.scipy.calls import is_sharded, version
from distarray.scipy.integrate.runge_kutta import Interpolant, Stepper

EXPLICIT = ("RK23", "RK45", "DOP853")
_EPSILON = float(np.finfo(float).eps)
_MESSAGES = {
    -1: "Required step size is less than spacing between numbers.",
    0: "The solver successfully reached the end of the integration interval.",
    1: "A termination event occurred.",
}


class _Event:
    """One of the user's event functions, and where it has crossed zero so far."""

    def __init__(self, function: Any, args: tuple[Any, ...], t: float, y: Any) -> None:
        self._function: Callable[[float, Any], float] = lambda t, y: float(function(t, y, *args))
        self._direction, self._value = getattr(function, "direction", 0), self._function(t, y)
        self.limit = getattr(function, "terminal", None) or 0
        if self.limit < 0 or self.limit != int(self.limit):
            raise ValueError(
                "The `terminal` attribute of each event must be a boolean or positive integer."
            )
        self.times: list[float] = []
        self.states: list[Any] = []

    def crossed(self, t: float, y: Any) -> bool:
        """Whether it has, in its direction, since the last call."""
        before, self._value = self._value, self._function(t, y)
        rose, fell = before <= 0 <= self._value, before >= 0 >= self._value
        return (rose and self._direction >= 0) or (fell and self._direction <= 0)

    def time(self, solution: Interpolant, start: float, stop: float) -> float:
        """When it crossed."""
        tolerances = {"xtol": 4 * _EPSILON, "rtol": 4 * _EPSILON}
        return float(
            optimize.brentq(lambda t: self._function(t, solution(t)), start, stop, **tolerances)
        )


def _record(events: list[_Event], solution: Interpolant, start: float, stop: float) -> float | None:
    """Note the `events` of a step in order, up to one that ends the run; return its time."""
    timed = [(event.time(solution, start, stop), event) for event in events]
    for t, event in sorted(timed, key=lambda pair: abs(pair[0] - start)):
        event.times.append(t)
        event.states.append(solution(t))
        if len(event.times) == event.limit:
            return t
    return None


def _stepper(fun: Any, y0: Any, method: Any, start: float, end: float, options: Any) -> Stepper:
    y = y0.astype(complex if y0.dtype.kind == "c" else float)
    if y.ndim != 1:
        raise ValueError("`y0` must be 1-dimensional.")
    if not np.isfinite(y).all():
        raise ValueError("All components of the initial state `y0` must be finite.")
    rtol, atol = (
        np.asarray(tolerance) if np.ndim(tolerance) and not is_sharded(tolerance) else tolerance
        for tolerance in (options.get("rtol", 1e-3), options.get("atol", 1e-6))
    )
    if np.shape(atol) not in ((), y.shape):
        raise ValueError("`atol` has wrong shape.")
    least = {"rtol": float(np.min(rtol)), "atol": float(np.min(atol))}
    settings = method(lambda _, y: y, start, [1.0], end, **options | least)
    rtol = np.maximum(rtol, 100 * _EPSILON)
    return Stepper(fun, y, settings, rtol, atol, options.get("first_step"))


def _output_times(t_eval: Any, start: float, end: float) -> Any:
    times = np.asarray(t_eval)
    if times.ndim != 1:
        raise ValueError("`t_eval` must be 1-dimensional.")
    if np.any((times < min(start, end)) | (times > max(start, end))):
        raise ValueError("Values in `t_eval` are not within `t_span`.")
    if np.any(np.diff(times) * (end - start) <= 0):
        raise ValueError("Values in `t_eval` are not properly sorted.")
    return times


@version(integrate.solve_ivp, on_host=False, gathers="the implicit methods")
def _solve_ivp(t_span: Any, y0: Any, method: Any, **rest: Any) -> Any:
    explicit = getattr(method, "__name__", method) in EXPLICIT
    if not explicit or not isinstance(y0, DistArray) or not y0.size or t_span[0] == t_span[1]:
        return NotImplemented
    return stepped(t_span=t_span, y0=y0, method=method, **rest)


def stepped(
    fun: Any,
    t_span: Any,
    y0: Any,
    method: Any,
    t_eval: Any,
    dense_output: bool,
    events: Any,
    vectorized: bool,
    args: Any,
    **options: Any,
) -> Any:
    """`solve_ivp` by an explicit method. The state may be distributed or traced."""
    name, (start, end) = getattr(method, "__name__", method), map(float, t_span)
    extra, direction = () if args is None else tuple(args), np.sign(end - start)

    def slope(t: float, y: Any) -> Any:
        return fun(t, y[:, None], *extra).ravel() if vectorized else fun(t, y, *extra)

    wanted = None if t_eval is None else _output_times(t_eval, start, end)
    stepper = _stepper(slope, y0, getattr(integrate, name), start, end, options)
    functions = [] if events is None else [events] if callable(events) else events
    watched = [_Event(function, extra, start, stepper.y) for function in functions]
    steps, states, status = [start], [stepper.y] * (wanted is None), None
    pieces: list[Interpolant] = []
    while status is None:
        if not stepper.step():
            status = -1
            break
        t, y, status = stepper.t, stepper.y, 0 if stepper.t == end else None
        crossed = [event for event in watched if event.crossed(t, y)]
        due = [] if wanted is None else wanted[direction * wanted <= direction * t][len(states) :]
        if dense_output or crossed or len(due):
            solution = stepper.interpolant()
            if (stop := _record(crossed, solution, steps[-1], t)) is not None:
                t, y, status = stop, solution(stop), 1
            states += [solution(each) for each in due if direction * each <= direction * t]
        if t != steps[-1] or not (dense_output and pieces):
            steps.append(t)
            pieces += [solution] if dense_output else []
            states += [y] * (wanted is None)
    met = [np.stack(event.states) if event.states else np.array([]) for event in watched]
    return optimize.OptimizeResult(
        t=np.array(steps) if wanted is None else wanted[: len(states)],
        y=np.stack(states, axis=1) if states else [],
        sol=integrate.OdeSolution(steps, pieces) if dense_output else None,
        t_events=None if events is None else [np.array(event.times) for event in watched],
        y_events=None if events is None else met,
        nfev=stepper.evaluations,
        njev=0,
        nlu=0,
        status=status,
        message=_MESSAGES[status],
        success=status >= 0,
    )
