"""``groupby`` with labels that are too many to gather: each group is reduced through a mask."""

from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from distarray.errors import GatherLimitError

_REDUCTIONS = ("all", "any", "count", "max", "mean", "median", "min", "prod", "std", "sum", "var")
_NEUTRAL = {"sum": 0, "prod": 1, "any": False, "all": True}
_MOST_GROUPS = 1 << 12
"""Each takes a pass over the data."""


class GroupsByMask:
    """Stands for ``obj.groupby(labels)``. It has the reductions, and nothing that lists members."""

    def __init__(self, obj: Any, labels: xr.DataArray) -> None:
        self._obj, self._labels = xr.align(obj, labels, join="exact", copy=False)
        self._name = labels.name or "group"

    def __repr__(self) -> str:
        return f"<groups by the distributed labels {self._name!r}>"

    def __getattr__(self, name: str) -> Any:
        if name in _REDUCTIONS:
            return partial(self._reduce, name)
        if name.startswith("_"):
            raise AttributeError(name)
        raise self._refusal(f"has no {name}, only {', '.join(_REDUCTIONS)}")

    def __iter__(self) -> Any:
        raise self._refusal("cannot list its groups")

    def _refusal(self, what: str) -> GatherLimitError:
        return GatherLimitError(
            f"the labels {self._name!r} are larger than config.gather_limit, and groupby with "
            f"such labels {what}; raise the limit, or use where()"
        )

    def _reduce(self, name: str, dim: Any = None, **options: Any) -> Any:
        obj, labels = self._obj, self._labels.variable
        dims = labels.dims if dim is None else obj.dims if dim is ... else dim
        dims = list(dims) if isinstance(dims, (list, tuple, set)) or dim is ... else [dims]
        if not set(labels.dims) <= set(dims):
            raise self._refusal(f"reduces over all of {labels.dims}")
        distinct: Any = np.unique(labels.data)
        if len(distinct) > _MOST_GROUPS:
            raise self._refusal(f"takes up to {_MOST_GROUPS} groups, not {len(distinct)}")
        found = np.array([label for label in distinct.to_numpy() if label == label])

        def reduce(array: xr.DataArray) -> Any:
            own = [d for d in dims if d in array.dims or d in labels.dims]
            groups = [_masked(array.variable, labels == k, name, own, options) for k in found]
            result = xr.Variable.concat(groups, self._name)
            # xarray puts the labels' one dimension where it was, and those of a field last.
            order = [self._name if (d,) == labels.dims else d for d in array.dims]
            kept = [d for d in dict.fromkeys([*order, self._name]) if d in result.dims]
            return result.transpose(*kept) if isinstance(obj, xr.DataArray) else result

        coords = obj.coords.to_dataset().drop_dims(dims, errors="ignore").coords
        coords = coords.assign({self._name: (self._name, found, labels.attrs)})
        if isinstance(obj, xr.DataArray):
            return xr.DataArray(reduce(obj), coords, name=obj.name)
        names = [key for key in obj.data_vars if key != self._name]
        attrs = None if options.get("keep_attrs") is False else obj.attrs
        return xr.Dataset({key: reduce(obj[key]) for key in names}, coords, attrs)


def _masked(x: Any, mask: Any, name: str, dims: list[Any], options: dict[str, Any]) -> Any:
    """The reduction `name` of the elements of the variable `x` that `mask` marks."""
    if name in _NEUTRAL and not (options.get("min_count") and x.dtype.kind in "fc"):
        return getattr(x.where(mask, x.dtype.type(_NEUTRAL[name])), name)(dims, **options)
    if name in ("min", "max") and x.dtype.kind in "biu":
        beyond = x.max() if name == "min" else x.min()
        return getattr(x.where(mask, beyond), name)(dims, **options)
    inexact = x.astype(float) if x.dtype.kind in "biu" else x
    if name == "count":
        return inexact.where(mask).count(dims, **options)
    result = getattr(inexact.where(mask), name)(dims, **options | {"skipna": True})
    if options.get("skipna") is False:
        return result.where(~(x.isnull() & mask).any(dims))
    return result
