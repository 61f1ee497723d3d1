"""Have xarray encode a distributed variable: its attributes from a sample, its values by tiles."""

from collections.abc import Callable, Hashable
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from distarray.backends.host import DType
from distarray.io.fidelity import holds_exactly
from distarray.io.netcdf_filling import without_prefill

_UNITS = {"D": "days", "h": "hours", "m": "minutes", "s": "seconds"}
_UNITS |= {"ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}
_REMEDY = "give another dtype or packing in encoding=, or call drop_encoding() first"


@dataclass(frozen=True)
class Encoder:
    """Encodes tiles of the variable `name` as xarray did a `sample` of it, to be stored as `dtype`.

    Where xarray would wrap or cut numbers that do not fit, this raises.
    """

    name: Hashable
    sample: xr.Variable
    encode: Callable[[xr.Variable], xr.Variable]
    dtype: DType
    rounds: bool
    """Whether the caller has asked for the dtype, and so for any rounding to it."""

    def __call__(self, part: Any) -> Any:
        sample = self.sample
        if part.dtype.kind in "iuf" and self.dtype.kind in "iu":
            self._check_integers(part)
        tile = self.encode(xr.Variable(sample.dims, part, sample.attrs, sample.encoding))
        values = tile.values
        if part.dtype.kind in "mM":
            if values.dtype.kind == "i" and self.dtype.kind == "f":  # A classic file has no int64.
                self._check_cast(values[~np.isnat(part)])
                values = np.where(np.isnat(part), np.nan, values)
            same_units = tile.attrs["units"] == self.encode(sample.copy()).attrs["units"]
            if not (same_units and holds_exactly(values, self.dtype)):
                raise ValueError(
                    f"the times of {self.name!r} do not fit the units {sample.encoding['units']!r} "
                    f"as {self.dtype}; give finer units or a float dtype in encoding="
                )
        elif values.dtype != self.dtype and (values.dtype.kind in "iu" or self.dtype.kind in "iu"):
            self._check_cast(values)
        return values

    def _check_cast(self, values: Any) -> None:
        if not holds_exactly(values, self.dtype):
            self._refuse("has values that it cannot hold")

    def _check_integers(self, part: Any) -> None:
        encoding = self.sample.encoding
        offset, scale = encoding.get("add_offset", 0), encoding.get("scale_factor", 1)
        fill = encoding.get("_FillValue", encoding.get("missing_value"))
        packed = (offset, scale) != (0, 1)
        if part.dtype == self.dtype and not packed:
            return
        exact = (part - np.float64(offset)) / scale if packed else part
        if not (present := exact == exact).all():
            if fill is None:
                self._refuse("has NaN, but no _FillValue")
            exact = exact[present]
        numbers = np.rint(exact) if exact.dtype.kind == "f" else exact
        signedness = {"true": "u", "false": "i"}.get(str(encoding.get("_Unsigned")).lower())
        limits = np.iinfo(f"{signedness or self.dtype.kind}{self.dtype.itemsize}")
        if numbers.size and (
            numbers.min().item() < limits.min or numbers.max().item() > limits.max
        ):
            self._refuse("has values beyond the range of that")
        if packed and fill is not None and (numbers == fill).any():
            self._refuse("has values that would be packed as its _FillValue")
        if not (packed or self.rounds) and (numbers != exact).any():
            self._refuse("has fractions")

    def _refuse(self, cause: str) -> None:
        raise ValueError(f"{self.name!r} is to be stored as {self.dtype}, and {cause}; {_REMEDY}")


class Outline:
    """Stands between xarray and a store, and keeps the distributed variables' values out of it."""

    def __init__(self, names: Any) -> None:
        self._names = names
        self.samples: dict[Hashable, xr.Variable] = {}
        self.places: dict[Hashable, tuple[Any, Any]] = {}
        self._blanks: dict[int, Hashable] = {}
        self._kept: list[Any] = []

    def attach(self, store: Any, netcdf: bool = False) -> Any:
        """`store`, which now encodes a sample in place of each distributed variable.

        With `netcdf`, that library is kept from first writing fill values into them.
        """
        kind: Any = type(store)

        def encode(own: Any, variables: dict[Hashable, Any], attributes: Any) -> Any:
            samples = {k: _sample(v) for k, v in variables.items() if k in self._names}
            self.samples |= {name: sample.copy() for name, sample in samples.items()}
            encoded, attributes = kind.encode(own, variables | samples, attributes)
            for name in samples:
                done, cell = encoded[name], np.zeros(1, encoded[name].dtype)
                blank = np.broadcast_to(cell, variables[name].shape)
                encoded[name] = xr.Variable(done.dims, blank, done.attrs, done.encoding, True)
                self._blanks[id(cell)] = name
                self._kept.append(cell)
            return encoded, attributes

        def prepare_variable(own: Any, name: Any, variable: Any, *args: Any, **kw: Any) -> Any:
            with without_prefill(own.ds, variable.dims) if name in self._names else nullcontext():
                return kind.prepare_variable(own, name, variable, *args, **kw)

        methods: dict[str, Any] = {"__slots__": (), "encode": encode}
        if netcdf:
            methods["prepare_variable"] = prepare_variable
        store.__class__ = type(kind.__name__, (kind,), methods)
        return store

    def add(self, source: Any, target: Any, region: Any = None) -> None:
        """What xarray calls to have a variable's values written."""
        if id(getattr(source, "base", None)) in self._blanks:
            self.places[self._blanks[id(source.base)]] = target, region
        else:
            target[region or ...] = source


def _sample(variable: xr.Variable) -> xr.Variable:
    """One element like those of `variable`. Times need units that do not depend on the values."""
    values, encoding = np.zeros((1,) * variable.ndim, variable.dtype), dict(variable.encoding)
    if values.dtype.kind in "mM" and "units" not in encoding:
        units = _UNITS[np.datetime_data(values.dtype)[0]]
        encoding["units"] = units + " since 1970-01-01" * (values.dtype.kind == "M")
        encoding.setdefault("dtype", "int64")
    if values.dtype.kind in "mM":
        values[...] = "NaT"
    elif values.dtype.kind == "f":
        values += encoding.get("add_offset", 0)
    return xr.Variable(variable.dims, values, variable.attrs, encoding)


def coarsest_units(times: Any) -> str:
    """Units in which `times` are small whole numbers, for a file without int64. Collective."""
    tick, known = np.datetime_data(times.dtype)[0], ~np.isnat(times)
    ticks, start, since = times.astype(np.int64), 0, ""

    def length(unit: Any) -> int:
        return int(np.timedelta64(1, unit) // np.timedelta64(1, tick))  # type: ignore[call-overload]

    if times.dtype.kind == "M":
        day = int(np.where(known, ticks, 2**63 - 1).min()) // length("D") if known.any() else 0
        start, since = day * length("D"), f" since {np.datetime64(day, 'D')}"
    offsets = np.where(known, ticks, start) - start
    return next(_UNITS[unit] + since for unit in _UNITS if not (offsets % length(unit)).any())
