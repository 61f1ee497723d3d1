"""Run a program under ``python`` and under ``distarray run``, and compare all that it leaves."""

import re
import shutil
import textwrap
from pathlib import Path

from tests import launcher

PROGRAMS = Path(__file__).parent / "programs"
RUN = ("-m", "distarray", "run")
SMALL = {"DISTARRAY_SMALL_BYTES": "4KiB", "MPLBACKEND": "agg"}
"""Arrays are large from 512 numbers on, which keeps the tests short."""


def start(folder, *arguments, typed="", env=None, ranks=None):
    """Start ``python *arguments`` in `folder`, with `typed` on its standard input."""
    (keys := folder.parent / f"{folder.name}.keys").write_text(typed)
    with open(keys) as stdin:
        options = {"ranks": ranks, "env": {**SMALL, **(env or {})}, "cwd": folder, "stdin": stdin}
        return launcher.start(*arguments, **options)


def run(source, folder, *options, count=2, **more):
    """The finished job of `source`, saved as job.py, under the runner."""
    (folder / "job.py").write_text(textwrap.dedent(source).lstrip("\n"))
    return launcher.finish(start(folder, *RUN, "-n", count, *options, "job.py", **more))


def files_of(folder):
    found = [path for path in sorted(folder.rglob("*")) if "__pycache__" not in path.parts]
    return {str(p.relative_to(folder)): p.read_bytes() if p.is_file() else None for p in found}


def assert_as_python(folder, *arguments, count=2, status=0, **more):
    """The program in `PROGRAMS` gives the same text, status and files. Returns its output."""
    places = [shutil.copytree(PROGRAMS, folder / name) for name in ("python", "runner")]
    jobs = [
        start(places[0], *arguments, **more),
        start(places[1], *RUN, "-n", count, *arguments, **more),
    ]
    expected, actual = map(launcher.finish, jobs)
    assert expected.returncode == status, expected.stderr
    errors = actual.stderr.replace(str(places[1]), str(places[0]))
    errors = re.sub(r"(?s)-{40,}\nprterun .*?-{40,}\n", "", errors)  # Open MPI's note of a status.
    assert errors == expected.stderr, errors
    assert (actual.stdout, actual.returncode) == (expected.stdout, status)
    wanted, got = map(files_of, places)
    assert list(got) == list(wanted)
    assert [name for name in wanted if got[name] != wanted[name]] == []
    return actual.stdout
