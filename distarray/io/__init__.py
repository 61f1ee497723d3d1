"""Files and checkpoints. Each rank reads and writes its own part."""

from distarray.io.errors import FileFormatError
from distarray.io.formats import load, save
from distarray.io.npz import savez, savez_compressed

__all__ = ["FileFormatError", "load", "save", "savez", "savez_compressed"]
