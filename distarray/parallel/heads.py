"""Cut the features of a projection so that attention heads stay whole."""

from distarray import LayoutError
from distarray.layout.boxes import Interval, split_evenly


def assign_heads(heads: int, kv_heads: int, ranks: int) -> list[tuple[Interval, Interval]]:
    """For each rank its query heads, and the key/value heads that those attend to.

    Ranks take whole groups while there are enough. Beyond that the ranks of a group share out its
    query heads, and each that gets any holds a replica of its key/value head.
    """
    group = heads // kv_heads
    if ranks <= kv_heads:
        return [((a * group, b * group), (a, b)) for a, b in split_evenly((0, kv_heads), ranks)]
    return [
        ((k * group + a, k * group + b), (k, k + (a < b)))
        for k, (first, last) in enumerate(split_evenly((0, ranks), kv_heads))
        for a, b in split_evenly((0, group), last - first)
    ]


def cut_features(
    features: int, ranks: int, parts: str, heads: int | None, kv_heads: int | None
) -> list[list[Interval]]:
    """For each rank its intervals of `features`, which are the `parts` laid end to end.

    A part "q" has `heads` heads, and "k" or "v" has `kv_heads`. Without heads, the parts are equal
    and may be cut anywhere.
    """
    if heads is None:
        heads = max(features // len(parts), 1)
    kv_heads = kv_heads or heads
    counts = [heads if part == "q" else kv_heads for part in parts]
    width, left = divmod(features, sum(counts))
    if left or not width:
        raise LayoutError(f"{features} features do not divide into {counts} equal heads or columns")
    cuts: list[list[Interval]] = []
    for query, shared in assign_heads(heads, kv_heads, ranks):
        own: list[Interval] = []
        offset = 0
        for part, count in zip(parts, counts):
            start, stop = ((offset + head) * width for head in (query if part == "q" else shared))
            if start < stop:
                own.append((start, stop))
            offset += count
        cuts.append(own)
    return cuts if ranks > 1 else [[(0, features)]]
