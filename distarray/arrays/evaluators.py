"""Catch ``numpy.polynomial``'s evaluators when they ignore ``tensor=True`` for a `DistArray`.

They do not dispatch, and honour `tensor` only for an ndarray. So they would pair each point with
one polynomial, instead of evaluating all at each point. We can notice that only in the operation by
which they first combine the two.
"""

from types import FrameType

from distarray.errors import UnsupportedError

_COEFFICIENTS = ("polyval", "chebval", "legval", "lagval", "hermval", "hermeval")
_TABLES = {**dict.fromkeys(_COEFFICIENTS, ("c", 1)), "polyvalfromroots": ("r", 0)}
"""For each: the argument that `tensor` reshapes, and up to how many axes that changes nothing."""


def refuse_lost_tensor(caller: FrameType) -> None:
    """Raise if `caller` is an evaluator that has ignored ``tensor=True``, where it matters."""
    while caller.f_globals.get("__name__", "").startswith("distarray.") and caller.f_back:
        caller = caller.f_back
    name = caller.f_code.co_name
    if name not in _TABLES or caller.f_globals.get("__package__") != "numpy.polynomial":
        return
    (table, harmless), given = _TABLES[name], caller.f_locals
    x = given["x"]
    if given["tensor"] and given[table].ndim > harmless and hasattr(x, "mesh") and x.ndim:
        raise UnsupportedError(
            f"numpy.polynomial's {name} ignores tensor=True for a DistArray; for the same answer "
            f"call {name}(x, {table}[...{', None' * x.ndim}], tensor=False)"
        )
