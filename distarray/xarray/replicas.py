"""Writing a dataset that every rank has whole, without knowing whether the other ranks do too.

As with ``np.save``, each rank that calls writes a draft. The first to finish puts it in place, and
the others leave it there, since a rank that has gone ahead may have opened it already.
"""

import fcntl
import filecmp
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from distarray.io import zarr_output
from distarray.io.drafts import Draft, blaming, descriptor_of, discarding, remove
from distarray.xarray.writing import make_parents, refuse_to_replace, sync_new_files


def write(path: Any, fill: Callable[[str], Any], store: bool = False, replace: bool = True) -> None:
    """Have `fill` write a file or a Zarr `store`, atomically. Local."""
    path = os.path.expanduser(os.fsdecode(path))
    with blaming(path):
        if store:
            make_parents(path)
        draft = Draft(path, store)
        with discarding(draft.path):
            fill(draft.path)
            sync_new_files(draft.path)
            with descriptor_of(os.path.dirname(draft.path)) as folder:
                with suppress(OSError):  # NFS cannot lock a directory.
                    fcntl.flock(folder, fcntl.LOCK_EX)
                if _same(Path(draft.path), Path(path)):
                    remove(draft.path)
                    return
                if store and zarr_output.holds_store(path) and not replace:
                    refuse_to_replace(path)
                draft.commit()


def _same(a: Path, b: Path) -> bool:
    if not (a.is_dir() and b.is_dir()):
        return b.exists() and filecmp.cmp(a, b, shallow=False)
    names = set(os.listdir(a))
    return names == set(os.listdir(b)) and all(_same(a / name, b / name) for name in names)
