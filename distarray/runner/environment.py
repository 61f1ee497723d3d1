"""Make this process one rank of a program that takes itself for a single process."""

import os
import warnings
from collections.abc import Callable
from typing import Any

from distarray.comm.mesh import default_mesh
from distarray.errors import GatherWarning
from distarray.runner import imports, step
from distarray.runner.arrays import disguise, picking
from distarray.runner.effects import files, folders, seeds
from distarray.runner.libraries import hdf, jit, plots, tables
from distarray.settings import config

SMALL_BYTES = 1 << 20
"""Below about this, NumPy on one core is done before the ranks have shared out the work."""


def enter() -> None:
    """Start MPI, and put all stand-ins in place. Collective."""
    if not os.environ.get("DISTARRAY_SMALL_BYTES"):
        config.small_bytes = SMALL_BYTES
    if not os.environ.get("DISTARRAY_EXACT_RANDOM"):
        config.exact_random = True
    # The program is not at fault, and its output is to be Python's. A profile shows the gathers.
    warnings.filterwarnings("ignore", category=GatherWarning, append=True)
    step.begin(default_mesh()._transport)
    disguise.install()
    picking.install()
    imports.install()
    adapters: dict[str, Callable[[Any], None]] = {**jit.ADAPTERS, **tables.ADAPTERS}
    adapters |= disguise.ADAPTERS
    if step.group().size > 1:
        seeds.install()
        files.install()
        folders.install()
        adapters |= {**hdf.ADAPTERS, **plots.ADAPTERS}
    for name, adapt in adapters.items():
        imports.when_imported(name, adapt)
