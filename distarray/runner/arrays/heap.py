"""Have glibc's allocator keep the memory of NumPy's temporaries, and give it back on request.

NumPy reuses the memory of a temporary that nothing refers to, but a handle refers to each. So more
of them are allocated at home, and by default each would be fresh pages that the kernel has to zero.
"""

import ctypes
from itertools import count

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3
_LARGEST_KEPT, _MOST_KEPT = 32 << 20, 64 << 20

_requests = count(1)
_libc = ctypes.CDLL(None)
_is_glibc = hasattr(_libc, "gnu_get_libc_version")


def keep_freed_memory() -> None:
    """Set the limits at which glibc would arrive by itself once it had freed a large block."""
    if _is_glibc:
        _libc.mallopt(_MMAP_THRESHOLD, _LARGEST_KEPT)
        _libc.mallopt(_TRIM_THRESHOLD, _MOST_KEPT)


def release_freed_memory(is_large: bool) -> None:
    """Return it to the system, as the work leaves home and NumPy's last temporaries die.

    Unless an array that has left `is_large`, this is done ever less often: a loop may work on both
    sides, and would need the memory again at each step.
    """
    number = next(_requests)
    if _is_glibc and (is_large or not number & (number - 1)):
        _libc.malloc_trim(0)
