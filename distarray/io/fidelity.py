"""Make sure, before a save changes anything, that `load` would give back what is saved."""

import posixpath
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from distarray.arrays.array import DistArray
from distarray.backends.host import DType
from distarray.errors import UnsupportedError
from distarray.io.errors import FileFormatError
from distarray.io.packing import Decoder, LostDigits, described, is_packed
from distarray.io.transfer import write_tiles
from distarray.layout.boxes import Box


def places_of(keys: Iterable[str], path: str) -> list[str]:
    """The paths that `keys` name in a file that has groups. No two may name the same array."""
    places: dict[str, str] = {}
    for key in keys:
        place = posixpath.normpath(key.strip("/")) if key else ""
        if place == "." or ".." in key.split("/"):
            raise ValueError(f"key={key!r} names no place inside {path}")
        if places.setdefault(place, key) != key:
            raise ValueError(f"{places[place]!r} and {key!r} name the same array in {path}")
    return list(places)


def check_stored_dtype(key: str, given: DType, stored: DType) -> None:
    """Raise if a library that was asked for `given` has made an array of another dtype."""
    if not np.can_cast(given, stored, "equiv"):
        raise UnsupportedError(f"{key!r} of dtype {given} would be loaded as {stored}")


def holds_exactly(values: Any, dtype: DType) -> bool:
    """Whether the NumPy array `values` is the same after a cast to `dtype`."""
    if not values.size:
        return True
    if values.dtype.names:
        return all([holds_exactly(values[name], dtype[name].base) for name in values.dtype.names])
    with np.errstate(all="ignore"):
        try:
            cast = values.astype(dtype)
        except OverflowError:  # Of times, in some versions of NumPy.
            return False
        cast = cast.real if dtype.kind == "c" != values.dtype.kind else cast
        if values.dtype.kind in "iu" and cast.dtype.kind in "iuf":
            # A cast back could wrap or saturate, and so hide the change.
            limits = np.iinfo(values.dtype)
            if cast.min().item() < limits.min or cast.max().item() > limits.max:
                return False
        return _equal(cast.astype(values.dtype), values)


def _equal(a: Any, b: Any) -> bool:
    return bool(((a == b) | ((a != a) & (b != b))).all())


def _everywhere(x: DistArray, holds: Callable[[Any], bool]) -> bool:
    """Whether all tiles of `x` pass a test. Collective."""
    verdicts = [True]

    def look(box: Box, part: Any) -> None:
        verdicts.append(holds(np.atleast_1d(part)))

    write_tiles(x, look, "checking values")
    return all(x._mesh._transport.all_gather_objects(all(verdicts)))


def _same_meaning(given: DType, stored: DType) -> bool:
    """NumPy casts numbers to strings and to times, and records by the positions of their fields."""
    if given.names != stored.names:
        return False
    if given.names:
        return all([_same_meaning(given[k].base, stored[k].base) for k in given.names])
    return given.kind == stored.kind or {given.kind, stored.kind} <= set("biufc")


def check_fits(name: str, x: DistArray, dtype: DType) -> None:
    """Raise unless the array `name`, of `dtype`, can hold `x`. Collective."""
    fits = np.can_cast(x.dtype, dtype) and _same_meaning(x.dtype, dtype)
    # NumPy calls it safe to cast 64-bit integers to floats, and days to nanoseconds.
    doubtful = x.dtype != dtype and x.dtype.kind in "iumMV"
    if not fits or (doubtful and not _everywhere(x, lambda part: holds_exactly(part, dtype))):
        raise FileFormatError(
            f"{name} has dtype {dtype}, which cannot hold all values of {x.dtype}; "
            "convert them with astype() if that is meant"
        )


def is_decoded_alike(
    name: str, x: DistArray, dtype: DType, attributes: Mapping[str, Any], unwritten: Any
) -> bool:
    """Whether `x`, stored as `dtype` with `attributes`, would be loaded equal. Collective."""
    if dtype.kind not in "iuf":
        return True
    decoder = Decoder(name, dtype, attributes, unwritten, exact=True)

    def holds(part: Any) -> bool:
        with suppress(LostDigits):
            return _equal(decoder(part.astype(dtype.newbyteorder("="))), part)
        return False

    return not decoder.alters or _everywhere(x, holds)


def check_stored_numbers(name: str, x: DistArray, dtype: DType, attributes: Any) -> None:
    """Raise if `x`, which is said to be stored numbers, cannot be those of a packed array."""
    if is_packed(attributes) and x.dtype.newbyteorder("=") != dtype.newbyteorder("="):
        raise FileFormatError(
            f"{name} is packed as {dtype}, so an array of dtype {x.dtype} is not its stored numbers"
        )


def misread(name: str, dtype: DType, attributes: Mapping[str, Any], remedy: str) -> FileFormatError:
    """The error for values that `attributes` would change, with the `remedy` if they are values."""
    state = f"is packed as {dtype} with" if is_packed(attributes) else "has"
    return FileFormatError(
        f"{name} {state} {described(attributes)}, so some of these numbers would be loaded as "
        "others, or as missing. If they are stored numbers, as load(decode=False) gives them, "
        f"pass decoded=False; if they are values, {remedy}"
    )
