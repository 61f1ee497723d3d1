"""``solve_ivp``. Explicit steps are traced as they are taken. Their sizes count as constants."""

from typing import Any

from scipy import integrate

from distarray.autodiff.recomputing import current_tape
from distarray.autodiff.recording import as_operand
from distarray.autodiff.rules.scipy.table import depends, rule, untraced
from distarray.autodiff.tape import refuse
from distarray.scipy.calls import gather_and_call
from distarray.scipy.integrate import initial_values


@rule(integrate.solve_ivp, by="y0 args", always=True)
def _solve_ivp(function: Any, fun: Any, y0: Any, **options: Any) -> Any:
    tape, y0 = current_tape.get(), as_operand(y0)
    assert tape is not None
    name = getattr(options["method"], "__name__", options["method"])
    explicit = name in initial_values.EXPLICIT
    steps = explicit and y0.size and options["t_span"][0] != options["t_span"][1]
    lacking = f"the method {name}" if not explicit else None if steps else "nothing to integrate"
    lacking = "events" if options["events"] is not None else lacking
    if y0.dtype.kind not in "fc":
        y0 = y0.astype(float)
    if not tape.traces(y0):  # So that the slopes can be written to arrays like it.
        y0 = tape.wrap(y0.copy())

    def slope(t: float, y: Any, *args: Any) -> Any:
        found = as_operand(fun(t, y if tape.traces(y) else tape.wrap(y.copy()), *args))
        if lacking and depends([found, y0]):
            refuse(
                f"solve_ivp has no derivative rule with {lacking}; it has one for "
                f"{', '.join(initial_values.EXPLICIT)} without events. Give it one with custom_vjp"
            )
        return found if steps else untraced(found)

    if steps:
        return initial_values.stepped(slope, y0=y0, **options)
    return gather_and_call(function, (slope,), options | {"y0": untraced(y0)})
