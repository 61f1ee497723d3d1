"""``%load_ext distarray``: run a notebook's cells on ipyparallel's engines, with one output."""

import atexit
import os
import sys
from typing import Any

from distarray.backends.threads import own_affinity
from distarray.errors import LaunchError
from distarray.supervision.launchers import launcher

_STAYING = ("%%local", "%load_ext", "%unload_ext", "%reload_ext", "%%px", "%px", "%pip", "!")
"""Cells that begin like this run in the notebook's own process."""


class RankError(Exception):
    """A cell has raised on the ranks."""

    def __init__(self, name: str, value: str, lines: list[str]) -> None:
        super().__init__(f"{name}: {value}")
        self._lines = lines

    def _render_traceback_(self) -> list[str]:
        """IPython shows this in place of a traceback through the extension."""
        return self._lines


def _client(shell: Any) -> Any:
    """The notebook's own client if it has one; else one of a running cluster, or of a new one."""
    try:
        import ipyparallel
    except ImportError as error:
        raise LaunchError(
            "%load_ext distarray needs ipyparallel: pip install ipyparallel"
        ) from error
    for value in reversed(list(shell.user_ns.values())):
        if isinstance(value, ipyparallel.Client) and not value._closed:
            return value
    if not (ranks := os.environ.get("DISTARRAY_RANKS")):
        try:
            return ipyparallel.Client(timeout=1)
        except OSError:
            pass  # No cluster is running.
    cluster = ipyparallel.Cluster(
        engines="mpi", n=int(ranks or len(own_affinity().cores)), log_level=40
    )
    cluster.config.MPIEngineSetLauncher.mpi_cmd = launcher()
    cluster.engine_timeout = 120
    os.environ.setdefault("PYTHONHASHSEED", "1")
    client = cluster.start_and_connect_sync()
    atexit.register(cluster.stop_cluster_sync)
    return client


class Session:
    """The ranks of one notebook."""

    def __init__(self, shell: Any) -> None:
        from distarray.runner import engine

        self._shell, self._client = shell, _client(shell)
        self._view = self._client[:]
        places = self._view.apply_sync(engine.start)
        if sorted(places) != [(rank, len(places)) for rank in range(len(places))]:
            raise LaunchError(
                f"the cluster's {len(places)} engines are not the ranks of one MPI job; start it "
                'with Cluster(engines="mpi", n=...) or `ipcluster start --engines=mpi`'
            )
        self._view = self._client[[k for _, k in sorted(zip(places, self._view.targets))]]
        self._announce = engine.announce_cell

    def redirect(self, lines: list[str]) -> list[str]:
        """Turn a cell into a call of `run`."""
        text = "".join(lines)
        if not text.strip() or text.lstrip().startswith((*_STAYING, "%%ranks")):
            return lines
        return ["%%ranks\n", *lines]

    def run(self, _: str, cell: str) -> None:
        """Run `cell` on all ranks, and show what the first one shows."""
        self._view.apply_sync(self._announce)
        pending = self._view.execute(cell, silent=False, block=False)
        shown = {"stdout": 0, "stderr": 0, "outputs": 0}
        while not pending.ready():
            try:
                pending.wait(0.05)
            except KeyboardInterrupt:
                print("the ranks cannot be interrupted in step; the cell goes on", file=sys.stderr)
            self._relay(pending.metadata[0], shown)
        pending.wait_for_output(5)
        first = pending.metadata[0]
        self._relay(first, shown)
        self._raise_first_cause(pending)
        if result := first["execute_result"]:
            self._shell.display_pub.publish(result["data"], result["metadata"])

    def _relay(self, output: Any, shown: dict[str, int]) -> None:
        for name in ("stdout", "stderr"):
            text = output[name][shown[name] :]
            shown[name] += len(text)
            print(text, end="", file=getattr(sys, name), flush=True)
        for item in output["outputs"][shown["outputs"] :]:
            shown["outputs"] += 1
            self._shell.display_pub.publish(item["data"], item["metadata"])

    def _raise_first_cause(self, pending: Any) -> None:
        """A rank that has missed another says so, but that one's own error is the cause."""
        results = pending.get(return_exceptions=True)
        errors = {rank: e for rank, e in enumerate(results) if isinstance(e, Exception)}
        if not errors:
            return
        names = {rank: getattr(e, "ename", type(e).__name__) for rank, e in errors.items()}
        rank = min(errors, key=lambda rank: names[rank] == "MismatchError")
        error = errors[rank]
        lines = (getattr(error, "traceback", None) or str(error)).splitlines()
        if list(names.values()) != [names[rank]] * len(results):
            lines.append(f"distarray: raised on rank {rank} of {len(results)}")
        raise RankError(names[rank], getattr(error, "evalue", str(error)), lines) from None


_sessions: dict[Any, Session] = {}


def load(shell: Any) -> None:
    """Run the cells of `shell` on the ranks from now on."""
    session = _sessions[shell] = Session(shell)
    shell.register_magic_function(session.run, "cell", "ranks")
    shell.register_magic_function(lambda _, cell: _run_here(shell, cell), "cell", "local")
    shell.input_transformers_cleanup.append(session.redirect)


def _run_here(shell: Any, cell: str) -> None:
    shell.input_transformers_cleanup.remove(_sessions[shell].redirect)
    try:
        shell.run_cell(cell)
    finally:
        shell.input_transformers_cleanup.append(_sessions[shell].redirect)


def unload(shell: Any) -> None:
    """Run the cells of `shell` in its own process again. The ranks keep their variables."""
    shell.input_transformers_cleanup.remove(_sessions.pop(shell).redirect)
