"""The user's words for what one mesh dimension does to an array."""

import operator
from dataclasses import dataclass

from distarray.errors import LayoutError

PARTIAL_OPS = ("sum", "prod", "min", "max", "avg")


@dataclass(frozen=True, repr=False)
class Shard:
    """The mesh dimension splits `axis`; by default as ``np.array_split`` does."""

    axis: int

    def __post_init__(self) -> None:
        object.__setattr__(self, "axis", operator.index(self.axis))

    def __repr__(self) -> str:
        return f"Shard({self.axis})"


@dataclass(frozen=True)
class Replicate:
    """Every coordinate of the mesh dimension holds the same data."""


@dataclass(frozen=True, repr=False)
class Partial:
    """Every coordinate holds one part; the array means the parts reduced by `op`."""

    op: str = "sum"

    def __post_init__(self) -> None:
        if self.op not in PARTIAL_OPS:
            raise LayoutError(f"Partial: op must be one of {PARTIAL_OPS}, not {self.op!r}")

    def __repr__(self) -> str:
        return f"Partial({self.op!r})"


@dataclass(frozen=True, repr=False)
class Owner:
    """One coordinate of the mesh dimension holds the data, and the others nothing."""

    coordinate: int

    def __post_init__(self) -> None:
        object.__setattr__(self, "coordinate", operator.index(self.coordinate))

    def __repr__(self) -> str:
        return f"Owner({self.coordinate})"


Placement = Shard | Replicate | Partial | Owner
