"""Which GPU this rank computes on. CUDA keeps that for each thread, and starts each on GPU 0."""

from cupy.cuda import runtime

_index = 0


def choose(index: int) -> None:
    """Make `index` this rank's GPU."""
    global _index
    _index = index
    runtime.setDevice(index)


def select() -> None:
    """Put the calling thread on this rank's GPU, before it allocates, launches or waits."""
    if runtime.getDevice() != _index:
        runtime.setDevice(_index)
