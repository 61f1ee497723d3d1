"""Compile CUDA source for the CPU, with g++. All processes share one cache."""

import ctypes
import fcntl
import hashlib
import importlib.util
import os
import re
import subprocess
from functools import cache
from pathlib import Path

_HERE = Path(__file__).parent
_CUPY = Path(importlib.util.find_spec("cupy").origin).parent
_FLAGS = (
    *("-std=c++17", "-w", "-pipe", "-fPIC", "-fpermissive", "-fwrapv", "-ffp-contract=off"),
    *("-fno-exceptions", "-fno-asynchronous-unwind-tables", "-fvisibility=hidden"),
    *(f"-I{_HERE / 'include'}", f"-I{_CUPY / '_core' / 'include'}"),
)


def _digest(*texts):
    return hashlib.sha256(repr(texts).encode()).hexdigest()[:24]


@cache
def cache_folder():
    """It is beside CuPy, and changes with the simulator's own C++ and with the flags."""
    files = sorted([_HERE / "threads.cpp", *filter(Path.is_file, (_HERE / "include").rglob("*"))])
    folder = _CUPY.parent / "kernels" / _digest(_FLAGS[:-2], *[f.read_text() for f in files])
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def _make(name, *arguments, source=None):
    """The file `name` of the cache. Of several processes that lack it, one runs the compiler."""
    path = cache_folder() / name
    if not path.exists():
        with open(f"{path}.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not path.exists():
                command = ["g++", *_FLAGS, *arguments, "-o", f"{path}.new"]
                done = subprocess.run(command, input=source, capture_output=True, text=True)
                if done.returncode:
                    raise RuntimeError(
                        f"g++ says:\n{done.stderr[:3000]}\nof this source:\n{source}"
                    )
                os.replace(f"{path}.new", path)
    return path


@cache
def _prepare():
    """Load the scheduler of threads, and return the precompiled header."""
    flags = "-O2", "-U_FORTIFY_SOURCE", "-fvisibility=default", "-shared"
    ctypes.CDLL(_make("threads.so", *flags, _HERE / "threads.cpp"), ctypes.RTLD_GLOBAL)
    return _make("cuda.h.gch", "-xc++-header", _HERE / "include" / "cuda.h").with_suffix("")


def build(name, source, options):
    """Kernel `name` as a function of the launch's six dimensions and of its arguments."""
    defined = [option for option in options if option.startswith("-D")]
    meets = "true" if re.search(r"__sync|_sync\(", source) else "false"
    text = re.sub(r"extern __shared__ (.+?)\[\]", r"static \1[48 << 10]", source)
    # A kernel may share its name with a function that it calls.
    text, renamed = re.subn(rf"(?<=__global__ void ){re.escape(name)}(?=\()", "launched", text)
    text += f"\nSIMULATED_ENTRY({meets}, {'launched' if renamed else name})\n"
    flags = *defined, "-include", _prepare(), "-shared", "-nostartfiles", "-xc++", "-"
    file = f"{name.partition('<')[0][:60]}-{_digest(text, defined)}.so"
    return ctypes.PyDLL(_make(file, *flags, source=text)).entry
