"""The store through which Zarr is written. Importing this module imports zarr."""

import os
import secrets
from typing import Any

from zarr.storage import LocalStore

from distarray.io.drafts import discarding


class Store(LocalStore):
    """A directory in which a file is replaced by a rename, and never written over.

    A draft shares files with its original, and an append rewrites a chunk that holds earlier steps.
    Before version 3.1, zarr would write over both.
    """

    async def set(self, key: str, value: Any) -> None:
        """Store `value` under `key`."""
        if not (self.root / key).exists():
            return await super().set(key, value)
        draft = f"{key}.{secrets.token_hex(4)}.draft"
        with discarding(str(self.root / draft)):
            await super().set(draft, value)
            os.replace(self.root / draft, self.root / key)
