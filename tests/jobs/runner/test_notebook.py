"""A real IPython shell, with real engines of ipyparallel."""

import json

import pytest

from tests import launcher

SHELL = """
import json, sys
from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.capture import capture_output

shell, seen = InteractiveShell.instance(colors="nocolor"), []
for cell in json.load(open("cells.json")):
    with capture_output() as captured:
        result = shell.run_cell(cell)
    shown = [output.data["text/plain"] for output in captured.outputs]
    seen.append([result.success, captured.stdout + captured.stderr + "".join(shown)])
json.dump(seen, open("seen.json", "w"))
"""

ONE_ENGINE = """%%local
import ipyparallel
from distarray.runner.notebook import _sessions
try:
    _sessions[get_ipython()]._client[0].execute("x.sum()", block=True)
except ipyparallel.RemoteError as error:
    print(error.ename)
"""

CELLS = [
    ("%load_ext distarray", True, ""),
    ("import numpy as np\nx = np.arange(999.0)\nprint('ranks', x.mesh.size)", True, "ranks 2\n"),
    ("x[-2:]", True, "array([997., 998.])"),
    ("v = np.ones(64)\ntype(v[:, None] - v).__name__", True, "DistArray"),
    ("x.sum() / 0 + missing", False, "name 'missing' is not"),
    ("if x.mesh.rank == 0:\n    x.sum()", False, "rank 1: has finished"),
    ("if x.mesh.rank:\n    raise KeyError('mine')\nx.sum()", False, "raised on rank 1 of 2"),
    ("x.max() if x.mesh.rank else x.sum()", False, "rank 1: enters all_reduce by max"),
    (ONE_ENGINE, True, "MismatchError"),
    (
        "with open('log', 'a') as f:\n    f.write('once')\nx.sum()\nprint(open('log').read())",
        True,
        "once",
    ),
    ("%matplotlib inline\nfrom matplotlib.pyplot import *\nplot(x)\nshow()", True, "<Figure"),
    ("%%time\nprint(x.sum())", True, "498501.0"),
    ("%unload_ext distarray", True, ""),
    ("x", False, "name 'x' is not"),
]


@pytest.mark.thorough
@pytest.mark.launches
def test_cells_run_on_the_ranks_which_outlive_mistakes(tmp_path):
    (tmp_path / "cells.json").write_text(json.dumps([cell for cell, *_ in CELLS]))
    env = {"DISTARRAY_RANKS": "2", "DISTARRAY_SMALL_BYTES": "4KiB", "IPYTHONDIR": str(tmp_path)}
    launcher.run_source(SHELL, tmp_path, ranks=None, env=env)
    seen = json.loads((tmp_path / "seen.json").read_text())
    for (cell, succeeds, text), (succeeded, output) in zip(CELLS, seen, strict=True):
        assert succeeded == succeeds and (not text or output.count(text) == 1), (cell, output)
