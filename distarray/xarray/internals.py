"""The names that distarray takes from xarray's insides. `hooks` replaces some others."""

from xarray.backends.common import _find_absolute_paths as expand_paths
from xarray.backends.plugins import BACKEND_ENTRYPOINTS  # type: ignore[attr-defined]
from xarray.backends.writers import _sanitize_unlimited_dims as unlimited_dims_of
from xarray.backends.writers import _validate_attrs as validate_attrs
from xarray.backends.writers import _validate_dataset_names as validate_names
from xarray.backends.writers import dump_to_store, get_writable_zarr_store
from xarray.backends.zarr import encode_zarr_variable
from xarray.conventions import encode_cf_variable
from xarray.core import duck_array_ops
from xarray.core.common import _is_numeric_aggregatable_dtype as is_numeric
from xarray.core.indexing import ExplicitlyIndexedNDArrayMixin as LazyArray
from xarray.core.nputils import NumpyVIndexAdapter as PointwiseIndexing
from xarray.core.resample import RESAMPLE_DIM, Resample  # type: ignore[attr-defined]

__all__ = [
    "BACKEND_ENTRYPOINTS",
    "RESAMPLE_DIM",
    "LazyArray",
    "PointwiseIndexing",
    "Resample",
    "duck_array_ops",
    "dump_to_store",
    "encode_cf_variable",
    "encode_zarr_variable",
    "expand_paths",
    "get_writable_zarr_store",
    "is_numeric",
    "unlimited_dims_of",
    "validate_attrs",
    "validate_names",
]
