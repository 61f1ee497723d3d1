"""Jobs that mostly sleep, declared beside their tests so that many can run at once."""

import textwrap
from dataclasses import dataclass, field

import pytest

from tests import launcher

PRELUDE = """\
import os, sys, time
import numpy as np
import distarray as da
x = da.arange(12.0)
rank = x.mesh.rank
"""


@dataclass
class Job:
    """A script, of which the first line after `prelude` is line 1 for `at`."""

    source: str
    ranks: int = 2
    env: dict = field(default_factory=dict)
    prelude: str = PRELUDE
    python_flags: tuple = ()

    def at(self, line):
        """How messages name `line` of the source."""
        return f"job.py:{self.prelude.count(chr(10)) + line}"

    def start(self, folder, on=None):
        (folder / "job.py").write_text(self.prelude + textwrap.dedent(self.source).lstrip("\n"))
        # Ranks that wait would otherwise spin, and starve the other jobs.
        env = {"MPIR_CVAR_ENABLE_HEAVY_YIELD": "1", "OMP_NUM_THREADS": "1", **self.env}
        arguments = *self.python_flags, "job.py"
        return launcher.start(*arguments, ranks=self.ranks, env=env, cwd=folder, on=on)

    def run(self, folder):
        return launcher.finish(self.start(folder), timeout=120)


def job(*arguments, **options):
    """Mark a test with the `Job` whose outcome the `done` fixture gives it."""

    def mark(test):
        test.job = Job(*arguments, **options)
        return pytest.mark.launches(test)

    return mark
