"""Files and checkpoints. Each rank reads and writes its own part."""

from distarray.arrays.checking import numbered
from distarray.arrays.registry import plain_when_alone
from distarray.io.checkpoint import load_checkpoint, save_checkpoint
from distarray.io.errors import FileFormatError
from distarray.io.formats import load
from distarray.io.npz import savez, savez_compressed
from distarray.io.saving import save
from distarray.io.text_input import genfromtxt, loadtxt
from distarray.io.text_output import savetxt

load = plain_when_alone(load, "load")
loadtxt = plain_when_alone(numbered(loadtxt), "loadtxt")
genfromtxt = plain_when_alone(numbered(genfromtxt), "genfromtxt")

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
