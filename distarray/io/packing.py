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
_DECODING = (*FACTORS, *_MARKERS, *_LIMITS, "_Unsigned", "dtype")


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


def described(attributes: Mapping[str, Any]) -> str:
    """Those of the conventional `attributes` that change values, for a message."""
    shown = [(k, np.squeeze(attributes[k]).tolist()) for k in _DECODING if k in attributes]
    return ", ".join([f"{k}={value!r}" for k, value in shown]) or "netCDF's default fill value"


class Decoder:
    """Unpacks numbers that are stored as `dtype`, and gives NaN for the missing ones.

    Integers that declare missing values become floats, whether or not any is missing. Where that
    would lose digits, a call raises `LostDigits`; with `exact`, 64-bit integers stay as they are.
    """

    def __init__(
        self, name: str, dtype: DType, declared: Mapping[str, Any], unwritten: Any, exact: bool
    ) -> None:
        self.name, self.attributes, self._signed = name, declared, dtype.kind == "i"
        self._stored = self.dtype = dtype.newbyteorder("=")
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
            self._markers += [] if unwritten is None else [self._as_stored(unwritten)]
        bounds = self._declared("valid_range")
        self._least = bounds[:1] if len(bounds) == 2 else self._declared("valid_min")[:1]
        self._most = bounds[1:] if len(bounds) == 2 else self._declared("valid_max")[:1]

    @property
    def alters(self) -> bool:
        """Whether any stored number would come out as another."""
        marked = any([marker == marker for marker in self._markers]) or self._least or self._most
        retyped = self.dtype.kind == "b" or (self._signed and self._stored.kind == "u")
        return bool(marked or retyped or self._factors)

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
        if self._signed and self._stored.kind == "u" and value.dtype.kind == "i" and value < 0:
            return value.astype(self._stored)
        return value

    def __call__(self, raw: Any) -> Any:
        """The values of `raw`, which is in the machine's byte order, and may be overwritten."""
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
        return values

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


class Decoded(Source):
    """The values of a source; see `Decoder`."""

    def __init__(self, source: Source, decoder: Decoder) -> None:
        self._source, self.attributes, self.files = source, source.attributes, source.files
        self.name, self.shape, self.chunk = source.name, source.shape, source.chunk
        self._decode, self.dtype = decoder, decoder.dtype

    def read(self, region: Region, out: Any) -> None:
        stored = self._source.dtype.newbyteorder("=")
        raw = out if out.dtype == self.dtype == stored else np.empty(out.shape, stored)
        self._source.read(region, raw)
        values = self._decode(raw)
        if raw is not out:
            out[...] = values


def decoded(source: Source, exact: bool = False) -> Source:
    """`source` with its packing undone, if it has any."""
    if source.dtype.kind not in "iuf" or not (source.attributes or source.unwritten):
        return source
    decoder = Decoder(source.name, source.dtype, source.attributes, source.unwritten, exact)
    if decoder.alters or decoder.dtype != source.dtype:
        return Decoded(source, decoder)
    return source


def inherited(
    attributes: Mapping[str, Any], old: DType, new: DType, decoded: bool | None = None
) -> dict[str, Any]:
    """The attributes that pass on when an array of dtype `new` replaces one stored as `old`.

    If it is `decoded`, none that would change it do. If that is not known, a packed array's pass on
    only to integers of the stored type, since anything else must be the values themselves.
    """
    if decoded:
        return {k: value for k, value in attributes.items() if k not in _DECODING}
    same = old.newbyteorder("=") == new.newbyteorder("=")
    packed = is_packed(conventional(attributes))
    if same and (new.kind in "iu" or not packed or decoded is False):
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
