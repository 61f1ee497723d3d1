"""Names for the axes of a saved array, which netCDF needs, and xarray needs of Zarr."""

import re
from collections.abc import Mapping, Sequence

from distarray.layout.boxes import Shape


def dimension_names(shape: Shape, taken: Mapping[str, int], old: Sequence[str] = ()) -> list[str]:
    """Names that do not clash with the lengths that are `taken`: the `old` ones where they fit.

    Arrays of one shape get the same names, so that xarray lines them up.
    """
    names = []
    for axis, n in enumerate(shape):
        wishes = [*(old[axis : axis + 1] if len(old) == len(shape) else ()), f"dim_{axis}"]
        fitting = (name for name in wishes if name and taken.get(name, n) == n)
        names.append(next(fitting, f"dim_{axis}_{n}"))
    return names


def growing_name(key: str, names: Sequence[str], axis: int) -> list[str]:
    """`names` for an array that grows along `axis`, which then shares no name of our making."""
    own = f"{key.rpartition('/')[2] or 'data'}_dim_{axis}"
    made_up = re.fullmatch(r"dim_\d+(_\d+)?", names[axis])
    return [own if k == axis and made_up else name for k, name in enumerate(names)]
