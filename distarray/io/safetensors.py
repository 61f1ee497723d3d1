"""The safetensors format, and sets of such files with an index.

The ``safetensors`` package can neither give NumPy a BF16 slice nor write a file from several
processes, so the header, which is JSON, is handled here and the rest as plain bytes.
"""

import json
import operator
import os
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from distarray.arrays.array import DistArray
from distarray.backends.host import DType
from distarray.comm.agreement import from_root
from distarray.comm.mesh import DeviceMesh
from distarray.comm.shared_files import require_same, spans_hosts
from distarray.errors import UnsupportedError
from distarray.io.drafts import replacing_together
from distarray.io.errors import FileFormatError, library, reading
from distarray.io.raw import Raw, copy_stretches, write_raw
from distarray.io.sources import Source, choose

_MAX_HEADER_BYTES = 100_000_000
_METADATA = "__metadata__"
_DTYPES = {
    "BOOL": "bool",
    "C64": "complex64",
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}
_ML_DTYPES = {
    "BF16": "bfloat16",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E5M2": "float8_e5m2",
    "F8_E8M0": "float8_e8m0fnu",
}
_CODES = {name: code for code, name in (_DTYPES | _ML_DTYPES).items()}


def _read_header(path: str) -> tuple[dict[str, Any], Any, int]:
    """The entries of the tensors, the metadata, and where the data begins."""
    with open(path, "rb") as file, reading(path, "a safetensors file"):
        size = os.fstat(file.fileno()).st_size
        length = int.from_bytes(file.read(8), "little")
        if 8 + length > min(size, _MAX_HEADER_BYTES):
            raise FileFormatError(
                f"{path} is truncated, or is not a safetensors file: it has {size} bytes, and "
                f"claims a header of {length}"
            )
        entries = json.loads(file.read(length))
        metadata, edge = entries.pop(_METADATA, None), 0
        for (begin, end), key in sorted((e["data_offsets"], key) for key, e in entries.items()):
            if begin != edge or end < begin:
                raise FileFormatError(f"{path} is corrupt: {key!r} overlaps or follows a gap")
            edge = operator.index(end)
    if (claimed := 8 + length + edge) != size:
        cause = "truncated" if size < claimed else "corrupt"
        raise FileFormatError(f"{path} is {cause}: it has {size} bytes, but claims {claimed}")
    return entries, metadata, 8 + length


class _Tensor(Raw):
    def find_again(self) -> None:
        entries, _, start = _read_header(self.name)
        self.offset = start + entries[self.key]["data_offsets"][0]


def _tensor(path: str, key: str, entry: dict[str, Any], start: int) -> Raw:
    with reading(path, "a safetensors file"):
        code, (begin, end) = entry["dtype"], entry["data_offsets"]
        if code in _ML_DTYPES:
            dtype = np.dtype(getattr(library("ml_dtypes", f"reading {code}"), _ML_DTYPES[code]))
        elif code in _DTYPES:
            dtype = np.dtype(_DTYPES[code])
        else:
            raise FileFormatError(f"{key!r} in {path} has dtype {code}, which NumPy cannot hold")
        shape = tuple(map(operator.index, entry["shape"]))
        source = _Tensor(path, shape, _little_endian(dtype), start + operator.index(begin))
        source.files, source.key = (path,), key
    if source.end != start + end or min(shape, default=0) < 0:
        raise FileFormatError(
            f"{path} is corrupt: {key!r} has {end - begin} bytes for shape {shape} of {code}"
        )
    return source


def _little_endian(dtype: DType) -> DType:
    return dtype.newbyteorder("<") if dtype.str[0] == ">" else dtype


def _tensors(path: str) -> dict[str, Callable[[], Source]]:
    """What describes each tensor of a file."""
    entries, _, start = _read_header(path)
    return {key: partial(_tensor, path, key, entry, start) for key, entry in entries.items()}


def _indexed(path: str) -> dict[str, Callable[[], Source]]:
    """The same for the set of files that an index lists."""

    def follow(key: str, name: Any) -> Source:
        # Links may lead elsewhere: model caches keep their files that way.
        if not isinstance(name, str) or os.path.isabs(name) or ".." in name.split("/"):
            raise FileFormatError(f"{path} points outside its directory, to {name!r}")
        return describe(os.path.join(os.path.dirname(path), name), key)

    with open(path, "rb") as file, reading(path, "an index of safetensors files"):
        return {k: partial(follow, k, name) for k, name in json.load(file)["weight_map"].items()}


def describe(path: str, key: str | None) -> Source:
    """The tensor `key` of a file."""
    return choose(path, _tensors(path), key)


def describe_indexed(path: str, key: str | None) -> Source:
    """The tensor `key` of the set of files that a ``.safetensors.index.json`` lists."""
    return choose(path, _indexed(path), key)


def describe_all(path: str) -> dict[str, Source]:
    """Every tensor of a file, or of the set of files that an index lists."""
    tensors = _indexed(path) if path.endswith(".json") else _tensors(path)
    return {key: make() for key, make in tensors.items()}


def describe_all_together(path: str, mesh: DeviceMesh) -> dict[str, Source]:
    """As `describe_all`, of files that must be alike on all hosts. Collective, if on several."""
    group = mesh._transport
    if not spans_hosts(group):
        return describe_all(path)
    if len(set(group.all_gather_objects(os.path.abspath(path)))) > 1:
        return describe_all(path)  # Each rank has been given a file of its own.
    require_same(group, [path])
    sources = from_root(group, lambda: describe_all(path))
    require_same(group, [file for source in sources.values() for file in source.files])
    return sources


def write(
    path: str, mesh: DeviceMesh, named: Mapping[str, DistArray], keep: bool, decoded: bool | None
) -> None:
    """Replace `path` atomically; with `keep`, its other tensors stay. Collective."""
    for key, x in named.items():
        if x.dtype.name not in _CODES or key == _METADATA:
            raise UnsupportedError(f"a safetensors file cannot hold {key!r} of dtype {x.dtype}")
    with replacing_together(mesh._transport, path) as draft:
        offsets, kept = from_root(mesh._transport, lambda: _lay_out(path, draft, named, keep))
        copy_stretches(mesh._transport, path, draft, kept)
        for key, x in named.items():
            write_raw(x, draft, offsets[key], f"writing {key} to {path}", _little_endian(x.dtype))


def _lay_out(
    path: str, draft: str, named: Mapping[str, DistArray], keep: bool
) -> tuple[dict[str, int], list[tuple[int, int, int]]]:
    """Write the header. Gives where each tensor begins, and the stretches of those that stay."""
    old, metadata, old_start = _read_header(path) if keep and os.path.exists(path) else ({}, {}, 0)
    kept = {key: _tensor(path, key, e, old_start) for key, e in old.items() if key not in named}
    tensors = kept | {key: Raw(path, x.shape, x.dtype, 0) for key, x in named.items()}
    entries: dict[str, Any] = {_METADATA: metadata} if metadata else {}
    edge = 0
    # With the widest elements first, every tensor is aligned.
    for key, tensor in sorted(tensors.items(), key=lambda item: -item[1].dtype.itemsize):
        span = [edge, edge := edge + tensor.end - tensor.offset]
        code = _CODES[tensor.dtype.name]
        entries[key] = {"dtype": code, "shape": tensor.shape, "data_offsets": span}
    text = json.dumps(entries, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    if 8 + len(text) > _MAX_HEADER_BYTES:
        raise UnsupportedError(
            f"{path} is not saved, as it could not be loaded: its header would have over "
            f"{_MAX_HEADER_BYTES:,} bytes"
        )
    offsets = {key: 8 + len(text) + entries[key]["data_offsets"][0] for key in tensors}
    with open(draft, "wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        file.truncate(8 + len(text) + edge)
    return offsets, [(tensor.offset, tensor.end, offsets[key]) for key, tensor in kept.items()]
