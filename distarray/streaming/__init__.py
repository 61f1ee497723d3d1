"""Arrays that stay in their files, and pass through the ranks a slab at a time."""

from distarray.streaming import (  # noqa: F401
    counting,
    differences,
    elementwise,
    lines,
    products,
    reductions,
    views,
)
