"""SuperLU's factorisations. Every rank has them whole, so their solves gather."""

from functools import partial
from typing import Any

from scipy.sparse import linalg

from distarray.scipy.calls import any_size, call, family, gather_and_call


class Factors:
    """SciPy's ``SuperLU`` object, whose ``solve`` also takes distributed arrays."""

    def __init__(self, whole: Any) -> None:
        self._whole, self.solve = whole, partial(call, whole.solve)

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("_whole"), name)


@family(
    linalg.splu, linalg.spilu, linalg.factorized, creates=any_size, on_host=False, gathers="always"
)
def _factor(function: Any, **named: Any) -> Any:
    whole = gather_and_call(function, (), named)
    return partial(call, whole) if callable(whole) else Factors(whole)
