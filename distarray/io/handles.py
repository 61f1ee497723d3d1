"""Keep a file open from one tile to the next: opening costs a lock and a round of metadata."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from contextvars import ContextVar
from typing import Any

from distarray.settings import mode


class _Latest(ExitStack):
    """The one file that is open. Each may have a large cache of chunks."""

    key: Hashable = None
    handle: Any = None


_latest: ContextVar[_Latest | None] = ContextVar("latest", default=None)


@contextmanager
def keeping_open() -> Iterator[None]:
    """In here, a file that is `held` stays open until another is."""
    with closing(_Latest()) as latest, mode(_latest, latest):
        yield


@contextmanager
def held(key: Hashable, opener: Callable[[], AbstractContextManager[Any]]) -> Iterator[Any]:
    """What `opener` gives, or gave last time if that was for the same `key`."""
    latest = _latest.get()
    if latest is None:
        with opener() as handle:
            yield handle
        return
    if latest.key != key:
        latest.key = None
        latest.close()
        latest.handle, latest.key = latest.enter_context(opener()), key
    yield latest.handle
