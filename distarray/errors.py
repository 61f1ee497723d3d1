"""Exceptions for distarray's own conditions. NumPy's conditions raise NumPy's types."""


class DistArrayError(Exception):
    """Base class of distarray's own errors."""


class MeshError(DistArrayError, ValueError):
    """A mesh does not fit its ranks, or two meshes cannot be combined."""


class LayoutError(DistArrayError, ValueError):
    """Placements, a spec or local blocks do not describe the array."""


class UnsupportedError(DistArrayError, TypeError):
    """A dtype, operand or operation that a distributed array cannot support."""


class SubclassError(UnsupportedError):
    """A plain operand of a class or dtype that blocks lack. A routine that meets one gathers."""


class DeviceError(DistArrayError, ValueError):
    """A device is unknown or unavailable, or operands are on different devices."""


class LaunchError(DistArrayError, RuntimeError):
    """The job was started in a way that cannot work."""


class GatherLimitError(DistArrayError, RuntimeError):
    """An implicit gather would exceed ``config.gather_limit``."""


class CommunicationForbiddenError(DistArrayError, RuntimeError):
    """An operation had to communicate inside ``forbid_communication()``."""


class MismatchError(DistArrayError, RuntimeError):
    """``DISTARRAY_CHECK`` found ranks in different operations, or with different arguments."""


class StaleViewError(DistArrayError, RuntimeError):
    """An array that NumPy would share memory with has been written to, and this one lags."""


class GatherWarning(UserWarning):
    """A function with no distributed algorithm gathered its operands on every rank."""
