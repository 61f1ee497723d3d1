"""``%load_ext distarray``: the notebook's own process becomes rank 0, and its cells the script."""

import os
from functools import cache
from typing import Any

from distarray.runner import face, job  # noqa: F401
from distarray.runner.source.rewriting import Rewriter


@cache
def _rewriter() -> Rewriter:
    job.begin(int(os.environ.get("DISTARRAY_RANKS") or job.default_ranks()))
    return Rewriter()


def load(shell: Any) -> None:
    """Let the large arrays of the following cells be spread."""
    shell.ast_transformers.append(_rewriter())

    def run_plainly(_: str, cell: str) -> None:
        unload(shell)
        try:
            shell.run_cell(cell)
        finally:
            shell.ast_transformers.append(_rewriter())

    shell.register_magic_function(run_plainly, "cell", "local")


def unload(shell: Any) -> None:
    """Leave the arrays of the following cells to NumPy. Those that exist stay as they are."""
    shell.ast_transformers.remove(_rewriter())
