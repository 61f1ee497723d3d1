"""What ``DISTARRAY_CHECK`` does once each rank has said what it is about to do."""

from collections.abc import Sequence
from typing import NamedTuple

from distarray.errors import MismatchError
from distarray.supervision.deadlock import by_ranks

_SIDES_SHOWN = 4
_SETS = (
    "A loop over a set of strings, such as `a.keys() & b.keys()`, takes another order on each "
    "rank: loop over sorted(...), or give all ranks one PYTHONHASHSEED."
)


class Call(NamedTuple):
    """A rank's next step."""

    operation: str
    facts: dict[str, str]
    """Descriptions, by name, of all that must be the same on every rank."""
    location: str
    """The user's line, which may differ."""


def require_agreement(ranks: Sequence[int], intents: Sequence[Call]) -> None:
    """Raise, with each side, unless all `ranks` intend the same."""
    first = intents[0]
    if all([(operation, facts) == first[:2] for operation, facts, _ in intents]):
        return
    same_operation = all([intent.operation == first.operation for intent in intents])

    def side(intent: Call) -> str:
        shown = [
            f"{name} = {fact}"
            for name, fact in intent.facts.items()
            if not same_operation or any([other.facts.get(name) != fact for other in intents])
        ]
        return f"{intent.operation} at {intent.location}" + "".join([f"\n      {s}" for s in shown])

    sides = by_ranks(dict(zip(ranks, map(side, intents))))
    if len(sides) > _SIDES_SHOWN:
        sides[_SIDES_SHOWN:] = [f"and {len(sides) - _SIDES_SHOWN} more"]
    if same_operation:
        title = f"ranks call {first.operation} with different arguments"
        advice = (
            "Plain arrays and scalars must be the same on every rank: seed random generators, or "
            "make the value with on_root(). For each rank's own data use DistArray.from_local()."
        )
    else:
        title = "ranks are in different operations"
        advice = "Every rank of a mesh must make the same calls on sharded arrays, in order."
    raise MismatchError("\n".join([title, *[f"  {line}" for line in sides], advice, _SETS]))
