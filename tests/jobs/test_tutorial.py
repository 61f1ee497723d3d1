"""Follow docs/tutorial.md: save its programs, make its edits, and run its commands."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests import launcher

PAGE = launcher.ROOT / "docs" / "tutorial.md"
BLOCKS = re.findall(r"^```(\w+)\n(.*?)^```", PAGE.read_text(), re.S | re.M)


def edited(source, diff):
    """A diff's lines each follow the last one that it has kept or removed."""
    lines, at = source.splitlines(), 0
    for change in diff.splitlines():
        sign, text = change[0], change[1:]
        if sign == "+":
            lines.insert(at, text)
        else:
            at = lines.index(text, at)
        if sign == "-":
            del lines[at]
        else:
            at += 1
    return "\n".join(lines) + "\n"


def shell(command, folder):
    """Run `command`, with this Python's mpirun, and with stand-ins for what only a cluster has."""
    setup = f"""
        set -e
        mpirun() {{ {shlex.join(launcher.mpirun())} "$@"; }}
        srun() {{ shift 2; mpirun -n 2 "$@"; }}
        module() {{ :; }}
    """
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    # With DISTARRAY_SMALL_BYTES, the runner starts its ranks even for these few steps.
    runner = {"DISTARRAY_SMALL_BYTES": "512KiB"} if "distarray run" in command else {}
    job = subprocess.Popen(
        ["bash", "-c", setup + command],
        cwd=folder,
        env=os.environ | runner | {"PATH": path, "PYTHONPATH": str(launcher.ROOT)},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )
    done = launcher.finish(job)
    assert done.returncode == 0 and "Warning" not in done.stderr, done.stderr
    return done


def profile_headings(text):
    return re.search(r"^line .*", text, re.M)[0].split()


@pytest.mark.thorough
def test_the_tutorial(tmp_path):
    printed, saved = [], []
    for language, text in BLOCKS:
        if language == "python":
            program = tmp_path / text.split()[1]
            program.write_text(text.replace("STEPS = 500", "STEPS = 20"))
        elif language == "diff":
            program.write_text(edited(program.read_text(), text))
        elif language == "sh":
            for command in text.splitlines():
                done = shell(command, tmp_path)
                printed.append(done.stdout)
                if "pattern.py" in command:
                    saved.append(np.load(tmp_path / "v.npy"))
                    (tmp_path / "v.npy").unlink()
        elif language == "text" and "--profile" in command:
            assert profile_headings(text) == profile_headings(done.stderr)
        elif language == "text":
            assert text.split() == done.stdout.split()
        elif "#SBATCH" in text:
            printed.append(shell(re.sub("source .*", "", text), tmp_path).stdout)

    mean = printed[0]
    assert printed[:4] == [mean] * 4
    assert len(saved) == 4 and all(np.array_equal(each, saved[0]) for each in saved)
    assert printed[-3].startswith("step 10, ") and printed[-2:] == [f"step 20, {mean}"] * 2
