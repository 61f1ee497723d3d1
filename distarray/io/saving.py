"""`save`, which chooses a format and hands the work to it."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from distarray.arrays.array import DistArray
from distarray.arrays.operands import as_array, mesh_of
from distarray.arrays.registry import routine
from distarray.comm.agreement import from_root
from distarray.errors import UnsupportedError
from distarray.io import (
    detection,
    fidelity,
    hdf5_output,
    netcdf,
    netcdf_output,
    npy,
    npz,
    safetensors,
    stamps,
    zarr_output,
)
from distarray.io.appending import append
from distarray.io.arguments import (
    agree,
    agree_to_save,
    check_keys,
    is_ordinary,
    is_path,
    is_spread,
    name_of,
    on_host,
    without_objects,
)
from distarray.io.formats import READERS
from distarray.io.packing import conventional, inherited
from distarray.io.sources import Source
from distarray.io.streams import funnel, opened
from distarray.streaming.arrays import files_of

_APPENDABLE: dict[str | None, Any] = {
    "zarr": zarr_output,
    "hdf5": hdf5_output,
    "netcdf": netcdf_output,
}
_WRITERS = _APPENDABLE | {"safetensors": safetensors}
_DEFAULT_KEY = "data"


@routine(np.save, always=True)
def save(
    file: Any,
    arr: Any,
    allow_pickle: bool = True,
    *,
    key: str | None = None,
    append_axis: int | None = None,
    decoded: bool | None = None,
) -> None:
    """Write an array to a .npy, safetensors, HDF5, netCDF or Zarr file, atomically.

    Collective, and no rank holds more than its blocks and a few tiles. Only a ``.npy`` or ``.npz``
    file of replicated or plain arrays is written by each rank that calls, with no communication.

    Parameters
    ----------
    file : path or open file
        The suffix names the format. Any other gets ``.npy`` added.
    arr : array or dict of arrays
        A dict replaces the whole file, unless it is appended.
    allow_pickle : bool
        Has no effect: pickles are never written.
    key : str, optional
        The name of the array. The file's other arrays stay, and so do this one's attributes.
    append_axis : int, optional
        Add `arr` to the end of this axis of an HDF5, netCDF or Zarr array, which is made if need
        be. An `arr` with one axis fewer than the stored array is one step.
    decoded : bool, optional
        Whether `arr` holds values, as `load` gives them, or stored numbers, as it does with
        ``decode=False``. It is needed only if the stored array is packed or marks missing values,
        and that would change how `arr` is loaded.

    Examples
    --------
    >>> for step in range(3):
    ...     da.save("run.nc", da.full((1, 4), step), key="u", append_axis=0)
    >>> da.load("run.nc").shape
    (3, 4)
    """
    if is_path(arr) and not (is_path(file) or hasattr(file, "write")):
        raise TypeError("save takes the file first, and then the array")
    format = detection.by_suffix(file)
    if append_axis is not None and format not in _APPENDABLE:
        raise UnsupportedError(f"append_axis= is for .h5, .nc and .zarr, not {name_of(file)}")
    if format in _WRITERS:
        _save_named(name_of(file), arr, key, format, append_axis, decoded)
    elif format == "npz" and isinstance(arr, Mapping) and key is None:
        npz.write(file, arr)
    elif key is not None:
        raise ValueError(
            f"key= is for .safetensors, .h5, .nc and .zarr, not {name_of(file)}; "
            "for .npz, use savez"
        )
    elif is_path(file) and not name_of(file).endswith(".npy"):
        _save_npy(name_of(file) + ".npy", arr)
    else:
        _save_npy(file, arr)


def _save_npy(file: Any, value: Any) -> None:
    if not is_spread([value]):
        array = without_objects(on_host(value))
        with opened(file) as handle:
            np.save(handle, array)
        return
    x = as_array(value, mesh_of(value))
    group = x._mesh._transport
    agree_to_save(group, "save", file, x, lambda: {"arrays": (x.shape, x.dtype)})
    if from_root(group, lambda: is_ordinary(file)):
        npy.write(name_of(file), x)
    else:
        encoded = npy.Encoded(x)
        funnel(file, x._mesh, [(encoded.body, encoded.tiles)], encoded.stream)


def _save_named(
    path: str, value: Any, key: str | None, format: Any, axis: int | None, decoded: bool | None
) -> None:
    several = isinstance(value, Mapping)
    values = value if several else {key or ("" if format == "zarr" else _DEFAULT_KEY): value}
    mesh = mesh_of(*values.values())

    def request() -> dict[str, Any]:
        if not all([isinstance(k, str) for k in values]) or (several and (key or "" in values)):
            raise ValueError(
                "name arrays by strings: one by key=, or several by the keys of a dict"
            )
        check_keys(values)
        return {"keys": list(values), "append_axis=": axis, "decoded=": decoded}

    agree_to_save(mesh._transport, "save", path, values, request)
    keys = fidelity.places_of(values, path) if format in _APPENDABLE else values
    named = {k: as_array(each, mesh) for k, each in zip(keys, values.values())}
    agree(mesh._transport, "save", lambda: {repr(k): (x.shape, x.dtype) for k, x in named.items()})
    for inner, x in named.items() if axis is not None else ():
        target = f"{path}/{inner}" if format == "zarr" else path
        if stamps.overlaps(mesh._transport, target, files_of(x)):  # An append has no draft.
            named[inner] = x.copy().wait()
    with stamps.adding_to(mesh._transport, path) as replaced:
        if axis is not None:
            append(_APPENDABLE[format], path, mesh, named, axis, decoded)
            return
        if format in _APPENDABLE and not several:
            decoded = _settled(path, format, *next(iter(named.items())), decoded)
        _WRITERS[format].write(path, mesh, named, not several, decoded)
        replaced += [""] if several else named


def _settled(path: str, format: str, key: str, x: DistArray, decoded: bool | None) -> bool | None:
    """How `x` inherits from the array that it replaces; see `packing.inherited`. Collective."""

    def former() -> Source | None:
        with suppress(OSError, ValueError):  # There is none, or the writer says what is wrong.
            return READERS[format](path, key or None)
        return None

    old = from_root(x._mesh._transport, former)
    if old is None:
        return None
    name = f"{key!r} in {path}" if key else path
    if decoded is False:
        fidelity.check_stored_numbers(name, x, old.dtype, old.attributes)
        return False
    kept = conventional(inherited(old.attributes, old.dtype, x.dtype))
    # netCDF's default fill value counts for integers that have limits, and beside a missing_value.
    counts = format == "netcdf" and (x.dtype.kind != "f" or "missing_value" in kept)
    unwritten = netcdf.default_fill(x.dtype) if counts else None
    if fidelity.is_decoded_alike(name, x, x.dtype, kept, unwritten):
        return None
    if decoded is None:
        raise fidelity.misread(name, old.dtype, kept, "pass decoded=True to drop those attributes")
    return True
