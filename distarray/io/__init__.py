"""Files and checkpoints. Each rank reads and writes its own part."""

from distarray.io.checkpoint import load_checkpoint, save_checkpoint
from distarray.io.errors import FileFormatError
from distarray.io.formats import load, save
from distarray.io.npz import savez, savez_compressed
from distarray.io.text_input import genfromtxt, loadtxt
from distarray.io.text_output import savetxt

__all__ = [
    "FileFormatError",
    "genfromtxt",
    "load",
    "load_checkpoint",
    "loadtxt",
    "save",
    "save_checkpoint",
    "savetxt",
    "savez",
    "savez_compressed",
]
