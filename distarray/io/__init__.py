"""Files. Each rank reads and writes its own part."""

from distarray.io.npy import load, save

__all__ = ["load", "save"]
