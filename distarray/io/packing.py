"""Packed and missing values, as the CF conventions declare them in attributes, in any format."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from distarray.backends.host import DType
from distarray.io.errors import FileFormatError
from distarray.io.sources import Region, Source

FACTORS = ("scale_factor", "add_offset")
_MARKERS = ("_FillValue", "missing_value")
_LIMITS = ("valid_min", "valid_max", "valid_range")
_WORDS = ("units", "calendar", "_Unsigned", "dtype")


class LostDigits(FileFormatError):
    """64-bit integers hold values that floats cannot."""


def conventional(attributes: Any) -> dict[str, Any]:
    """Those of `attributes` that say what the values mean: strings, and arrays of one axis."""
    found = {}
    for name in (*FACTORS, *_MARKERS, *_LIMITS, *_WORDS):
        if name in attributes and (value := np.ravel(attributes[name])).size:
            text = value[0].decode(errors="replace") if isinstance(value[0], bytes) else value[0]
            found[name] = " ".join(str(text).split()) if name in _WORDS else value
    return found


def is_packed(attributes: Mapping[str, Any]) -> bool:
    """Whether the stored numbers differ from the values by a scale or an offset."""
    factors = [(_numbers(attributes.get(name, same)), same) for name, same in zip(FACTORS, (1, 0))]
    return any([value.tolist() != [same] for value, same in factors])


def _numbers(value: Any) -> Any:
    """An attribute as numbers, even if it was written as text; none if it is not numbers."""
    value = np.ravel(value)
    try:
        return value if value.dtype.kind in "iuf" else value.astype(float)
    except (TypeError, ValueError):
        return np.empty(0)


class Decoded(Source):
    """A source unpacked, with NaN for its missing values.

    Integers that declare missing values become floats, whether or not any is missing. Where that
    would lose digits, reading raises `LostDigits`; with `exact`, 64-bit integers stay as they are.
    """

    def __init__(self, source: Source, exact: bool = False) -> None:
        self._source, self.attributes, self.files = source, source.attributes, source.files
        self.name, self.shape, self.chunk = source.name, source.shape, source.chunk
        declared = source.attributes
        self._stored = self.dtype = source.dtype.newbyteorder("=")
        if self.dtype.kind == "i" and declared.get("_Unsigned", "").lower() == "true":
            self._stored = self.dtype = np.dtype(f"u{self.dtype.itemsize}")
        self._factors = {name: self._factor(name) for name in FACTORS if name in declared}
        masked = any([name in declared for name in (*_MARKERS, *_LIMITS)])
        self._wide = self.dtype.kind in "iu" and self.dtype.itemsize == 8 and not self._factors
        if declared.get("dtype") == "bool" and self.dtype == np.int8 and not masked:
            self.dtype = np.dtype(bool)
        elif self._factors or (masked and not (exact and self._wide)):
            self.dtype = np.result_type(self.dtype, np.float32, *self._factors.values())
        self._markers = [value for name in _MARKERS for value in self._declared(name)]
        if "_FillValue" not in declared and (masked or self.dtype.kind == "f"):
            self._markers += [] if source.unwritten is None else [self._as_stored(source.unwritten)]
        bounds = self._declared("valid_range")
        self._least = bounds[:1] if len(bounds) == 2 else self._declared("valid_min")[:1]
        self._most = bounds[1:] if len(bounds) == 2 else self._declared("valid_max")[:1]

    def _factor(self, name: str) -> Any:
        value = _numbers(self.attributes[name])
        if value.size != 1:
            raise FileFormatError(
                f"{self.name} has {name}={self.attributes[name].tolist()}, which is not one "
                "number; pass decode=False for the stored values"
            )
        return value[0]

    def _declared(self, name: str) -> list[Any]:
        return [self._as_stored(value) for value in _numbers(self.attributes.get(name, ()))]

    def _as_stored(self, value: Any) -> Any:
        """An attribute's value as the data would hold it, if that is how it is meant."""
        if self._stored.kind == "f":
            with np.errstate(over="ignore"):
                return self._stored.type(value)
        if self._stored.kind != self._source.dtype.kind and value.dtype.kind == "i" and value < 0:
            return value.astype(self._stored)
        return value

    def read(self, region: Region, out: Any) -> None:
        direct = out.dtype == self.dtype == self._stored == self._source.dtype
        raw = out if direct else np.empty(out.shape, self._source.dtype.newbyteorder("="))
        self._source.read(region, raw)
        raw = raw.view(self._stored)
        missing = np.zeros(raw.shape, bool)
        for marker in self._markers:
            missing |= raw == marker
        # Limits that are floats, on packed integers, are in unpacked units.
        unpacked = bool(self._factors) and self._stored.kind != "f"
        self._mark_invalid(missing, raw, "iu" if unpacked else "iuf")
        if self._wide:
            self._check_digits(raw, missing)
        values = raw.astype(self.dtype, copy=False)
        if "scale_factor" in self._factors:
            values *= self._factors["scale_factor"]
        if "add_offset" in self._factors:
            values += self._factors["add_offset"]
        self._mark_invalid(missing, values, "f" if unpacked else "")
        if self.dtype.kind == "f":
            values[missing] = np.nan
        if not direct:
            out[...] = values

    def _mark_invalid(self, missing: Any, values: Any, kinds: str) -> None:
        for beyond, limits in ((np.less, self._least), (np.greater, self._most)):
            for limit in limits:
                if limit.dtype.kind in kinds:
                    missing |= beyond(values, limit)

    def _check_digits(self, raw: Any, missing: Any) -> None:
        if self.dtype.kind == "f":
            lossy = (((raw > 2**53) | (raw < -(2**53))) & ~missing).any()
        else:
            lossy = missing.any()
        if lossy:
            raise LostDigits(
                f"{self.name} has integers that a float cannot hold, and missing values, which "
                "need floats; pass decode=False for the stored integers with their fill value"
            )


def decoded(source: Source, exact: bool = False) -> Source:
    """`source` with its packing undone, if it holds numbers."""
    return Decoded(source, exact) if source.dtype.kind in "iuf" else source


def inherited(attributes: Mapping[str, Any], old: DType, new: DType) -> dict[str, Any]:
    """The attributes that still hold when an array of dtype `new` replaces one stored as `old`.

    Integers of the stored type are taken to be packed as before. Anything else is the values
    themselves, which the old packing would falsify.
    """
    same = old.newbyteorder("=") == new.newbyteorder("=")
    packed = is_packed(conventional(attributes))
    if same and (new.kind in "iu" or not packed):
        return dict(attributes)
    stale = {*FACTORS, *_MARKERS, "_Unsigned", "dtype"}
    if packed or "_Unsigned" in attributes or new.kind not in "iuf":
        return {k: value for k, value in attributes.items() if k not in {*stale, *_LIMITS}}
    kept = {k: value for k, value in attributes.items() if k not in stale}
    for name in _MARKERS:
        value = _numbers(attributes.get(name, ()))
        with np.errstate(all="ignore"):
            cast = value.astype(new)
        if value.size and (new.kind == "f" or (cast == value).all()):
            kept[name] = cast if cast.size > 1 else cast[0]
    return kept
