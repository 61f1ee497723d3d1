"""What loads and saves do first: tell paths from files, and see that all ranks ask for the same."""

import hashlib
import os
import stat
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import numpy as np

from distarray.arrays.array import DistArray
from distarray.arrays.following import lineage_within
from distarray.arrays.nests import find_arrays
from distarray.arrays.operands import operand
from distarray.comm.agreement import from_all, require_same_lineage
from distarray.comm.shared_files import hosts_without, missing, spans_hosts
from distarray.comm.transport import Transport
from distarray.errors import UnsupportedError
from distarray.supervision.interruptions import refuse_if_interrupted

T = TypeVar("T")


def is_path(file: Any) -> bool:
    """Whether `file` is a path rather than something open."""
    return isinstance(file, (str, bytes, os.PathLike))


def is_ordinary(file: Any) -> bool:
    """Whether `file` is a path that a rename may replace, unlike a pipe or ``/dev/null``."""
    if not is_path(file) or os.fsdecode(file).startswith(("/dev/std", "/dev/fd/", "/proc/")):
        return False
    try:  # One look, since another rank's save may appear between two.
        return stat.S_IFMT(os.stat(file).st_mode) in (stat.S_IFREG, stat.S_IFDIR)
    except (OSError, ValueError):
        return True


def identity(file: Any) -> str:
    """What ranks compare to learn whether they mean the same file."""
    return os.path.abspath(os.fsdecode(file)) if is_path(file) else "an open file"


def name_of(file: Any) -> str:
    """What messages call `file`."""
    name = file if is_path(file) else getattr(file, "name", None)
    return os.fsdecode(name) if name and is_path(name) else f"the {type(file).__name__}"


def agree(group: Transport, operation: str, describe: Callable[[], dict[str, Any]]) -> None:
    """Raise on all ranks unless `describe` gives the same on all. Collective."""
    mine: dict[str, Any] = {}

    def digest() -> bytes:
        mine.update(describe())
        return hashlib.sha256(ascii(mine).encode()).digest()

    if len(set(from_all(group, digest))) == 1:
        return
    first, *others = group.all_gather_objects(mine)
    for rank, other in enumerate(others, 1):
        for what in {**first, **other}:
            if first.get(what) != other.get(what):
                raise ValueError(
                    f"{operation} is collective, but ranks pass different {what}: "
                    f"{first.get(what)} on rank 0 and {other.get(what)} on rank {rank}"
                )


def agree_to_save(
    group: Transport,
    operation: str,
    file: Any,
    arrays: Any,
    describe: Callable[[], dict[str, Any]] = dict,
) -> None:
    """As `agree`, for `file` too. Also raise if ranks have computed the `arrays` differently.

    They may be nested in dictionaries, lists and tuples.
    """
    refuse_if_interrupted(operation)
    require_same_lineage(group, operation, lineage_within(arrays, group))
    agree(group, operation, lambda: {"paths": identity(file)} | describe())
    if is_path(file) and spans_hosts(group):
        # Where rank 0 has the folder and others lack it, it depends on the format who writes.
        lacking = hosts_without(group, os.path.dirname(identity(file)))
        if group.affinities[0].host in lacking and {a.host for a in group.affinities} - {*lacking}:
            raise missing(lacking, "The folder", name_of(file))


def check_keys(keys: Iterable[Any]) -> None:
    """Refuse names that a file would cut short, so that one array could replace another."""
    names = list(map(str, keys))
    if len(set(names)) < len(names):
        raise ValueError(f"two arrays would be saved under one name, among {names}")
    for key in names:
        if "\0" in key:
            raise ValueError(f"an array cannot be saved as {key!r}, which has a null character")


def is_spread(values: Iterable[Any]) -> bool:
    """Whether any of `values` is more than this rank can save alone."""
    return not all([x._layout.replicated for x in find_arrays(values, [])])


def on_host(value: Any) -> Any:
    """A plain or replicated value as a NumPy array. Sends nothing."""
    if isinstance(value, (list, tuple)) and (inside := find_arrays(value, [])):
        value = operand(value, inside[0]._mesh)
    if isinstance(value, DistArray):
        return value._mesh._backend.to_host(value._block)
    return np.asanyarray(value)


def without_objects(array: T, name: str = "the array") -> T:
    """`array`, unless it could only be saved by pickling."""
    if getattr(array, "dtype", np.dtype(bool)).hasobject:
        raise _Pickled(
            f"{name} holds Python objects, which would have to be pickled, and pickles are never "
            "loaded; save_checkpoint stores nested dicts, lists and JSON values"
        )
    return array


class _Pickled(UnsupportedError, ValueError):
    pass
