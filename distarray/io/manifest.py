"""A checkpoint's directory and manifest, as docs/checkpoint-format.md specifies them."""

import errno
import json
import os
import re
import secrets
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

from distarray.io.drafts import Draft, discarding, remove
from distarray.io.errors import FileFormatError, reading

NAME = "manifest.json"
FORMAT = "distarray-checkpoint"
VERSION = 2
"""The newest that is read. A save has the oldest that can express its tree."""

_OWN_CHECKSUM = re.compile(rb'(?<="manifest_crc32": ")[0-9a-f]{8}')
_FOLDER = re.compile(r"arrays-[0-9a-f]{8}")


def hexadecimal(checksum: int) -> str:
    """A checksum as the manifest writes it."""
    return f"{checksum:08x}"


def _own_checksum(text: bytes) -> str:
    return hexadecimal(zlib.crc32(_OWN_CHECKSUM.sub(b"0" * 8, text, 1)))


def write(path: str, arrays: list[dict[str, Any]], tree: Any, version: int) -> None:
    """Replace the manifest of the directory `path`, which is what commits a checkpoint."""
    head = {"format": FORMAT, "version": version, "manifest_crc32": hexadecimal(0)}
    text = json.dumps({**head, "arrays": arrays, "tree": tree}, indent=1).encode() + b"\n"
    draft = Draft(os.path.join(path, NAME))
    with discarding(draft.path):
        Path(draft.path).write_bytes(_OWN_CHECKSUM.sub(_own_checksum(text).encode(), text, 1))
        draft.sweep()
        draft.commit()


def read(path: str) -> dict[str, Any]:
    """The manifest of the directory `path`, checked."""
    name = os.path.join(path, NAME)
    if not os.path.exists(name):
        raise FileNotFoundError(errno.ENOENT, f"No checkpoint at {path}: missing file", name)
    with open(name, "rb") as file, reading(name, "a checkpoint's manifest"):
        text = file.read()
        manifest: dict[str, Any] = json.loads(text)
        if manifest.get("format") != FORMAT:
            raise FileFormatError(f"{name} is not the manifest of a distarray checkpoint")
        if manifest["version"] > VERSION:
            raise FileFormatError(
                f"{name} has format version {manifest['version']}, which is newer than the "
                f"version {VERSION} that this release reads; upgrade distarray"
            )
        inside = os.path.join(os.path.realpath(path), "")
        for entry in manifest["arrays"]:
            target = os.path.realpath(os.path.join(path, entry["file"]))
            if os.path.isabs(entry["file"]) or not target.startswith(inside):
                raise FileFormatError(f"{name} points outside its directory, to {entry['file']!r}")
        if manifest["manifest_crc32"] != _own_checksum(text):
            raise FileFormatError(f"{name} is corrupt: its checksum does not match its content")
    return manifest


def check_replaceable(path: str) -> None:
    """Raise unless the directory `path` is empty or a checkpoint, if only a damaged one."""
    names = [name for name in os.listdir(path) if not name.startswith(".")]
    if names and not any(map(_FOLDER.fullmatch, names)):
        try:
            read(path)
        except (FileFormatError, OSError):
            message = "A directory that holds something other than a checkpoint is in the way"
            raise FileExistsError(errno.EEXIST, message, path) from None


def new_folder(path: str) -> str:
    """Make a folder for the arrays of a new save, and return its name."""
    name = f"arrays-{secrets.token_hex(4)}"
    os.mkdir(os.path.join(path, name))
    return name


def prune(path: str) -> None:
    """Remove the arrays of earlier and unfinished saves; none, if the manifest is unreadable."""
    with suppress(FileFormatError, OSError):
        names = os.listdir(path)
        entries = read(path)["arrays"] if NAME in names else []
        used = {entry["file"].split("/")[0] for entry in entries}
        for name in names:
            if _FOLDER.fullmatch(name) and name not in used:
                remove(os.path.join(path, name))
