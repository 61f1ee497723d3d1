"""The user's words for what one mesh dimension does to an array."""

import operator
from dataclasses import dataclass

from distarray.errors import LayoutError

PARTIAL_OPS = ("sum", "prod", "min", "max", "avg")


@dataclass(frozen=True, repr=False)
class Shard:
    """The mesh dimension splits `axis`; by default as ``np.array_split`` does.

    Parameters
    ----------
    axis : int
        The axis of the array.

    Examples
    --------
    >>> columns = da.ones((3, 8), placements=[da.Shard(1)])
    >>> columns.local_shape[0]
    3
    """

    axis: int

    def __post_init__(self) -> None:
        object.__setattr__(self, "axis", operator.index(self.axis))

    def __repr__(self) -> str:
        return f"Shard({self.axis})"


@dataclass(frozen=True)
class Replicate:
    """Every coordinate of the mesh dimension holds the same data.

    Examples
    --------
    >>> da.ones((4, 2), placements=[da.Replicate()]).local_shape
    (4, 2)
    """


@dataclass(frozen=True, repr=False)
class Partial:
    """Every coordinate holds one part; the array means the parts reduced by `op`.

    Parameters
    ----------
    op : str
        "sum", "avg", "prod", "min" or "max".

    Examples
    --------
    >>> x = da.DistArray.from_local(np.ones(2), placements=[da.Partial("sum")])
    >>> x.tolist() == [x.mesh.size] * 2
    True
    """

    op: str = "sum"

    def __post_init__(self) -> None:
        if self.op not in PARTIAL_OPS:
            raise LayoutError(f"Partial: op must be one of {PARTIAL_OPS}, not {self.op!r}")

    def __repr__(self) -> str:
        return f"Partial({self.op!r})"


@dataclass(frozen=True, repr=False)
class Owner:
    """One coordinate of the mesh dimension holds the data, and the others nothing.

    Parameters
    ----------
    coordinate : int
        The holder's position along the mesh dimension.

    Examples
    --------
    >>> x = da.ones(4, placements=[da.Owner(0)])
    >>> [shard.rank for shard in x.shards]
    [0]
    """

    coordinate: int

    def __post_init__(self) -> None:
        object.__setattr__(self, "coordinate", operator.index(self.coordinate))

    def __repr__(self) -> str:
        return f"Owner({self.coordinate})"


Placement = Shard | Replicate | Partial | Owner
