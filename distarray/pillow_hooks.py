"""Let Pillow's ``Image.fromarray`` take a distributed array, which is gathered.

It would ask for the address of the elements. This is imported once ``PIL.Image`` has been.
"""

from importlib import import_module
from typing import Any

from distarray.arrays.foreign import gathering

_image: Any = import_module("PIL.Image")
_image.fromarray = gathering(_image.fromarray)
