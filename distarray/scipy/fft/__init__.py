"""``scipy.fft``. The module is also a backend for SciPy's own: ``scipy.fft.set_backend(fft)``."""

from collections.abc import Mapping as _Mapping
from collections.abc import Sequence as _Sequence
from typing import Any as _Any

from distarray.scipy import calls as _calls
from distarray.scipy import mirrors as _mirrors
from distarray.scipy.fft import fourier as _fourier  # noqa: F401
from distarray.scipy.fft import trigonometric as _trigonometric  # noqa: F401

__ua_domain__ = "numpy.scipy.fft"


def __ua_function__(method: _Any, args: _Sequence[_Any], kwargs: _Mapping[str, _Any]) -> _Any:
    """Take the calls on sharded arrays, and leave the others to the next backend."""
    if not any(map(_calls.is_sharded, [*args, *kwargs.values()])):
        return NotImplemented
    return _calls.call(method, *args, **kwargs)


__getattr__ = _mirrors.mirror(__name__)
