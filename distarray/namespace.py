"""The names of the package. Importing this module loads the engine and the routines."""

from importlib import import_module as _import_module
from typing import Any as _Any

import numpy as _np

from distarray import fft as fft
from distarray import io as _io
from distarray import linalg as linalg
from distarray import random as random
from distarray import routines as _routines  # noqa: F401
from distarray import special as special
from distarray import testing as testing
from distarray.after_import import import_after as _import_after
from distarray.arrays.array import DistArray
from distarray.arrays.construction import broadcast_from_worker0, distribute, to_numpy
from distarray.arrays.inspection import NamespaceInfo as _NamespaceInfo
from distarray.arrays.mapping import map_blocks, map_overlap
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
from distarray.comm.collective import Collective, FakeCollective, MPICollective
from distarray.comm.mesh import DeviceMesh, default_mesh, on_root
from distarray.comm.mesh_collective import MeshCollective, build_collective
from distarray.comm.stopping import stop_flag
from distarray.debug.printing import print as print
from distarray.debug.profiling import profile
from distarray.debug.visualizing import visualize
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
from distarray.io import *  # noqa: F403
from distarray.layout.placements import Owner, Partial, Replicate, Shard
from distarray.primitives.reducing.reduction import keep_partial, keeping_partial
from distarray.routines.creation.sized import creator as _creator
from distarray.routines.ordering.sorting import with_descending as _with_descending
from distarray.settings import config
from distarray.supervision.failure import install_excepthook as _install_excepthook
from distarray.supervision.trace import forbid_communication, trace_communication

__array_api_version__ = _np.__array_api_version__
__array_namespace_info__ = _NamespaceInfo

ndarray = DistArray
sort, argsort = _with_descending(_np.sort), _with_descending(_np.argsort)

__all__ = [
    "ChunkShardingSpec",
    "Collective",
    "CommunicationForbiddenError",
    "DeviceError",
    "DeviceMesh",
    "DevicePlacementSpec",
    "DistArray",
    "DistArrayError",
    "EnumerableShardingSpec",
    "FakeCollective",
    "GatherLimitError",
    "GatherWarning",
    "LaunchError",
    "LayoutError",
    "MPICollective",
    "MeshCollective",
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
    "build_collective",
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
    "profile",
    "release_buffers",
    "stop_flag",
    "synchronize",
    "to_numpy",
    "trace_communication",
    "visualize",
]
__all__ = sorted({*__all__, *_io.__all__, *[n for n in _np.__all__ if not n.startswith("_")]})


def look_up(name: str) -> _Any:
    """NumPy's own object, unless it would make a plain array where ours makes a distributed one."""
    if name in ("autodiff", "nn", "parallel", "scipy", "torch", "xarray"):
        return _import_module(f"distarray.{name}")
    if name in _CREATORS:
        value = _creator(name)
    elif name.startswith("_") or not hasattr(_np, name):
        raise AttributeError(f"module 'distarray' has no attribute {name!r}, and nor has NumPy")
    else:
        value = getattr(_np, name)
    return value


_install_excepthook()
_import_after("xarray", "distarray.xarray")
