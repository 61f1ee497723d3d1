"""``repr`` and ``str``, which never communicate."""

import textwrap

from distarray.graph.sharded import Sharded, placed_blocks
from distarray.layout.boxes import describe, extents

_BLOCKS_SHOWN = 4


def as_text(x: Sharded, show: type[str] | None = None) -> str:
    """A replicated array as NumPy shows it (by `show`, else ``repr``); any other, labelled."""
    mesh, layout = x._mesh, x._layout
    delay = x._storage.pending and x._storage.pending.delay()
    if layout.replicated and not delay:
        host = mesh._backend.to_host(x._block)
        return (show or repr)(host[()] if x._scalar else host)
    boxes = layout.boxes(mesh._rank)
    local = ", ".join([str(extents(box)) for box in boxes[:_BLOCKS_SHOWN]]) or "nothing"
    placed = layout.placements or f"{len(layout.holders)} boxes"  # type: ignore[union-attr]
    lines = [
        f"DistArray(global shape={x.shape}, dtype={x.dtype}, placements={placed},",
        f"          mesh={mesh!r}, local shape={local} on rank {mesh._rank})",
    ]
    if delay:
        return "\n".join([*lines, f"<{delay}; wait() completes it>"])
    what = f"part (to be reduced by {layout.partial.op})" if layout.partial else "block"
    for box, block in placed_blocks(x)[:_BLOCKS_SHOWN]:
        lines.append(f"local {what} {describe(box)}:")
        lines.append(textwrap.indent(str(mesh._backend.to_host(block)), "  "))
    if len(boxes) > _BLOCKS_SHOWN:
        lines.append(f"... and {len(boxes) - _BLOCKS_SHOWN} more local blocks")
    return "\n".join(lines)
