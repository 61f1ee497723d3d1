"""Let Pillow's ``Image.fromarray`` take a distributed array, which is gathered.

It would ask for the address of the elements. This is imported once ``PIL.Image`` has been.
"""

from functools import wraps
from importlib import import_module
from typing import Any

from distarray.arrays.foreign import gathered

_image: Any = import_module("PIL.Image")
_original = _image.fromarray


@wraps(_original)
def _fromarray(obj: Any, *args: Any, **kwargs: Any) -> Any:
    return _original(gathered(obj), *args, **kwargs)


_image.fromarray = _fromarray
