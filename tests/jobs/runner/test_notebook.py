"""A real IPython shell, which starts real ranks."""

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

CELLS = [
    ("%load_ext distarray", True, ""),
    ("import numpy as np\nx = np.arange(999.0)\nprint('ranks', x.mesh.size)", True, "ranks 2\n"),
    ("x[-2:]", True, "array([997., 998.])"),
    ("v = np.ones(64)\ntype(v[:, None] - v).__name__", True, "DistArray"),
    ("x.sum() / 0 + missing", False, "name 'missing' is not"),
    ("x.mesh.rank", False, "mpirun -n N python"),
    ("x + x[1:]", False, "could not be broadcast"),
    ("%%local\nprint(type(np.ones(999)).__name__)", True, "ndarray"),
    (
        "with open('log', 'a') as f:\n    f.write('once')\nx.sum()\nprint(open('log').read())",
        True,
        "once",
    ),
    ("from matplotlib.figure import Figure\nFigure().gca().plot(x)", True, "Line2D"),
    ("%%time\nprint(x.sum())", True, "498501.0"),
    ("%unload_ext distarray", True, ""),
    ("print(x.sum(), type(np.ones(999)).__name__)", True, "498501.0 ndarray"),
]


@pytest.mark.thorough
@pytest.mark.launches
def test_cells_use_the_ranks_which_outlive_mistakes(tmp_path):
    (tmp_path / "cells.json").write_text(json.dumps([cell for cell, *_ in CELLS]))
    env = {"DISTARRAY_RANKS": "2", "DISTARRAY_SMALL_BYTES": "4KiB", "IPYTHONDIR": str(tmp_path)}
    launcher.run_source(SHELL, tmp_path, ranks=None, env=env)
    seen = json.loads((tmp_path / "seen.json").read_text())
    for (cell, succeeds, text), (succeeded, output) in zip(CELLS, seen, strict=True):
        assert succeeded == succeeds and (not text or output.count(text) == 1), (cell, output)
