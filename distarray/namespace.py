"""The names of the package. Importing this module loads the engine; the rest waits for its use."""

from importlib import import_module as _import_module
from typing import Any as _Any

import numpy as _np

from distarray.after_import import import_after as _import_after
from distarray.arrays.array import DistArray
from distarray.arrays.construction import broadcast_from_worker0, distribute, to_numpy
from distarray.arrays.inspection import NamespaceInfo as _NamespaceInfo
from distarray.arrays.lists import TAKE_LISTS as _TAKE_LISTS
from distarray.arrays.lists import Stacking as _Stacking
from distarray.arrays.mapping import map_blocks, map_overlap
from distarray.arrays.registry import CHAPTERS as _CHAPTERS
from distarray.arrays.registry import CREATORS as _CREATORS
from distarray.arrays.registry import implements
from distarray.arrays.specs import (
    ChunkShardingSpec,
    DevicePlacementSpec,
    EnumerableShardingSpec,
    PlacementSpec,
    ShardingSpec,
    ShardMetadata,
    infer_sharding_spec,
)
from distarray.backends.buffers import release_buffers
from distarray.comm.mesh import DeviceMesh, default_mesh, on_root
from distarray.comm.stopping import stop_flag
from distarray.errors import (
    CommunicationForbiddenError,
    DeviceError,
    DistArrayError,
    GatherLimitError,
    GatherWarning,
    LaunchError,
    LayoutError,
    MeshError,
    MismatchError,
    StaleViewError,
    UnsupportedError,
)
from distarray.graph.queue import synchronize
from distarray.layout.placements import Owner, Partial, Replicate, Shard
from distarray.primitives.reducing.reduction import keep_partial, keeping_partial
from distarray.routines.creation.sized import creator as _creator
from distarray.settings import config
from distarray.supervision.callers import locate_warnings as _locate_warnings
from distarray.supervision.failure import install_excepthook as _install_excepthook
from distarray.supervision.trace import forbid_communication, trace_communication

__array_api_version__ = _np.__array_api_version__
__array_namespace_info__ = _NamespaceInfo

ndarray = DistArray

_SUBMODULES = "fft io linalg random special testing autodiff nn parallel scipy torch xarray"
_FILES = "load loadtxt genfromtxt save savez savez_compressed savetxt"
_LATER = {
    **dict.fromkeys([*_FILES.split(), "load_checkpoint", "save_checkpoint"], "io"),
    **dict.fromkeys(["Collective", "FakeCollective", "MPICollective"], "comm.collective"),
    **dict.fromkeys(["MeshCollective", "build_collective"], "comm.mesh_collective"),
    "FileFormatError": "io",
    "print": "debug.printing",
    "profile": "debug.profiling",
    "visualize": "debug.visualizing",
}
"""The module of each name that is imported when it is asked for."""
_ROUTINES = "indexing mathematics manipulation creation linalg statistics ordering fft text"
_NAMING = (
    *("creation.basics", "creation.coordinates", "creation.matrices", "creation.ranges"),
    *("creation.sources", "creation.tapers", "creation.triangles", "callbacks"),
    *("indexing.index_expressions", "indexing.iteration", "creation.undispatched"),
)
"""The routines' modules that replace names of NumPy's, and so cannot wait for a call."""

__all__ = [
    "ChunkShardingSpec",
    "CommunicationForbiddenError",
    "DeviceError",
    "DeviceMesh",
    "DevicePlacementSpec",
    "DistArray",
    "DistArrayError",
    "EnumerableShardingSpec",
    "GatherLimitError",
    "GatherWarning",
    "LaunchError",
    "LayoutError",
    "MeshError",
    "MismatchError",
    "Owner",
    "Partial",
    "PlacementSpec",
    "Replicate",
    "Shard",
    "ShardMetadata",
    "ShardingSpec",
    "StaleViewError",
    "UnsupportedError",
    "broadcast_from_worker0",
    "config",
    "default_mesh",
    "distribute",
    "forbid_communication",
    "implements",
    "infer_sharding_spec",
    "keep_partial",
    "keeping_partial",
    "map_blocks",
    "map_overlap",
    "on_root",
    "release_buffers",
    "stop_flag",
    "synchronize",
    "to_numpy",
    "trace_communication",
]
__all__ = sorted({*__all__, *_LATER, *[n for n in _np.__all__ if n[0] != "_"]} - {"print"})


def look_up(name: str) -> _Any:
    """NumPy's own object, unless it would make a plain array where ours makes a distributed one."""
    if name in _SUBMODULES.split():
        return _import_module(f"distarray.{name}")
    if name in _LATER:
        return getattr(_import_module(f"distarray.{_LATER[name]}"), name)
    if name in ("sort", "argsort"):
        sorting = _import_module("distarray.routines.ordering.sorting")
        return sorting.with_descending(getattr(_np, name))
    if name in _CREATORS:
        value = _creator(name)
    elif name in _TAKE_LISTS:
        value = _Stacking(getattr(_np, name))
    elif name.startswith("_") or not hasattr(_np, name):
        raise AttributeError(f"module 'distarray' has no attribute {name!r}, and nor has NumPy")
    else:
        value = getattr(_np, name)
    return value


__getattr__ = look_up

_CHAPTERS.update({f"distarray.routines.{_name}": None for _name in _ROUTINES.split()})
for _name in ("saving", "npz", "text_input", "text_output"):  # The others need optional packages.
    _CHAPTERS[f"distarray.io.{_name}"] = None
for _name in (*_NAMING, "mathematics.narrow"):
    _import_module(f"distarray.routines.{_name}")
_install_excepthook()
_locate_warnings()
_import_after("numpy.polynomial", "distarray.polynomial_hooks")
_import_after("pandas", "distarray.pandas_hooks")
_import_after("PIL.Image", "distarray.pillow_hooks")
_import_after("scipy.sparse", "distarray.sparse_hooks")
_import_after("xarray", "distarray.xarray")
