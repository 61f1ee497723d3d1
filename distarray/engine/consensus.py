"""Errors that depend on the elements, which only some ranks see."""

from contextlib import AbstractContextManager

from distarray.runtime.agreement import together
from distarray.runtime.mesh import DeviceMesh


def raised_on_all(mesh: DeviceMesh) -> AbstractContextManager[None]:
    """Raise on every rank what the block raises on any, after its last message. Collective."""
    return together(mesh._transport)
