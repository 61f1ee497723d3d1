"""The engine ``"distarray"`` of xarray.

xarray imports the module of every installed engine as soon as a program opens any file. This one
lies outside the package, so that distarray is imported only by programs that name the engine.
"""

from typing import Any, NoReturn

from xarray import Dataset
from xarray.backends import BackendEntrypoint


class Backend(BackendEntrypoint):
    """``xarray.open_dataset(path, engine="distarray")``. It takes ``shard=`` and ``mesh=``."""

    description = "Open netCDF and Zarr as arrays that are distributed over MPI ranks"
    open_dataset_parameters = (
        "filename_or_obj",
        "drop_variables",
        "mask_and_scale",
        "decode_times",
        "decode_timedelta",
        "use_cftime",
        "concat_characters",
        "decode_coords",
    )

    def open_dataset(self, filename_or_obj: Any, **options: Any) -> Dataset:
        """The dataset, with its variables not read yet."""
        from distarray.xarray.opening import open_unread

        return open_unread(filename_or_obj, **options)

    def open_datatree(self, filename_or_obj: Any, **options: Any) -> NoReturn:
        """Refused."""
        from distarray.errors import UnsupportedError

        raise UnsupportedError(
            "a DataTree cannot be opened as distributed data; call distarray.xarray.open_dataset "
            "with group= for each group"
        )

    open_groups_as_dict = open_datatree
