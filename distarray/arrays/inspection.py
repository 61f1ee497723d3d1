"""What the array API standard lets a client ask of the ``distarray`` namespace."""

from typing import Any

import numpy as np

from distarray.comm.devices import check_device
from distarray.comm.mesh import default_mesh

_NUMPY: Any = np.__array_namespace_info__()


class NamespaceInfo:
    """``__array_namespace_info__``: NumPy's dtypes and capabilities, on our devices."""

    def capabilities(self) -> dict[str, Any]:
        """The optional features of the standard that are supported."""
        return dict(_NUMPY.capabilities())

    def default_device(self) -> str:
        """The device of the default mesh."""
        return default_mesh().device

    def devices(self) -> list[str]:
        """The host, and the default device if that is another."""
        return list(dict.fromkeys(["cpu", self.default_device()]))

    def default_dtypes(self, *, device: Any = None) -> dict[str, Any]:
        """The dtypes that creation functions choose. They are the same on all devices."""
        check_device(device or "cpu")
        return dict(_NUMPY.default_dtypes())

    def dtypes(self, *, device: Any = None, kind: Any = None) -> dict[str, Any]:
        """The standard's dtypes of one `kind`, or all. They are the same on all devices."""
        check_device(device or "cpu")
        return dict(_NUMPY.dtypes(kind=kind))
