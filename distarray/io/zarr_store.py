"""The store through which Zarr is read and written. Importing this module imports zarr."""

import json
import os
import secrets
from functools import cached_property
from pathlib import Path
from typing import Any

from zarr.abc.store import RangeByteRequest
from zarr.storage import LocalStore

from distarray.io.drafts import discarding
from distarray.io.errors import FileFormatError

_BLOSC_LENGTH = slice(12, 16)
"""Where the header of a chunk that Blosc has compressed gives its length."""


def _ends_with_blosc(folder: Path) -> bool | None:
    """Whether Blosc is the last codec of the array in `folder`; None if it is not one's folder."""
    for file in filter(Path.exists, [folder / ".zarray", folder / "zarr.json"]):
        metadata = json.loads(file.read_bytes())
        last = (metadata.get("codecs") or [metadata.get("compressor")])[-1] or {}
        return "blosc" in last.get("name", last.get("id", ""))
    return None


class Store(LocalStore):
    """A directory in which truncated files are noticed, and none is ever written over."""

    async def get(self, key: str, prototype: Any = None, byte_range: Any = None) -> Any:
        """The bytes under `key`. zarr takes an empty shard for fill values, and Blosc reads on."""
        value = await super().get(key, prototype, byte_range)
        if value is None:
            return None
        path, start = self.root / key, value[: _BLOSC_LENGTH.stop].to_bytes()
        if byte_range is not None:
            cut = isinstance(byte_range, RangeByteRequest)
            cut = cut and len(value) < byte_range.end - byte_range.start
        else:
            claimed = int.from_bytes(start[_BLOSC_LENGTH], "little")
            is_chunk = path.name != "zarr.json" and not path.name.startswith(".")
            cut = is_chunk and claimed != len(value) and self._is_blosc(path)
        if cut or not len(value):
            raise FileFormatError(f"{path} is truncated")
        return value

    def _is_blosc(self, chunk: Path) -> bool:
        for folder in chunk.parents:
            if folder not in self._blosc:
                self._blosc[folder] = _ends_with_blosc(folder)
            if (answer := self._blosc[folder]) is not None:
                return answer
        return False

    @cached_property
    def _blosc(self) -> dict[Path, bool | None]:
        return {}

    async def set(self, key: str, value: Any) -> None:
        """Store `value` under `key`, by a rename if there is a file already.

        A draft shares files with its original, and an append rewrites a chunk that holds earlier
        steps. Neither may be written over, and zarr does not promise that.
        """
        if not (self.root / key).exists():
            return await super().set(key, value)
        draft = f"{key}.{secrets.token_hex(4)}.draft"
        with discarding(str(self.root / draft)):
            await super().set(draft, value)
            os.replace(self.root / draft, self.root / key)
