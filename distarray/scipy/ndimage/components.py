"""Connected components: each rank labels its window, and those that two windows share are joined.

A component is known by the flat index of its first element, which is also SciPy's order for them.
"""

from typing import Any

import numpy as np
from scipy import ndimage, sparse
from scipy.sparse.csgraph import connected_components

from distarray.arrays.array import DistArray
from distarray.arrays.operands import as_array, mesh_of
from distarray.backends.host import Block
from distarray.graph.sharded import assemble
from distarray.primitives.movement.redistribution import arranged, gridded
from distarray.primitives.movement.windows import Window, window_of
from distarray.scipy.blocks import joined, miniature, plain
from distarray.scipy.calls import version
from distarray.scipy.ndimage.neighbourhoods import delivered, is_array


def _first_elements(local: Block, count: int, window: Window, shape: tuple[int, ...]) -> Block:
    """The flat index, in an array of `shape`, at which each label of a window first appears."""
    firsts = np.maximum.accumulate(local.ravel()).searchsorted(
        np.arange(1, count + 1, dtype=local.dtype)
    )
    index = np.unravel_index(firsts, local.shape)
    return np.ravel_multi_index([k + offset for k, offset in zip(index, window.offsets)], shape)


def _merged(names: Block, pairs: Block) -> Block:
    """`names`, each replaced by the least that a chain of `pairs` links it to."""
    if not len(pairs):
        return names
    nodes, edges = np.unique(pairs, return_inverse=True)
    graph = sparse.coo_array((np.ones(len(pairs)), tuple(edges.T)), shape=(len(nodes),) * 2)
    groups = connected_components(graph, directed=False)[1]
    least = nodes[np.unique(groups, return_index=True)[1]][groups]
    places = nodes.searchsorted(names).clip(max=len(nodes) - 1)
    return np.where(nodes[places] == names, least[places], names)


@version(ndimage.label)
def _label(input: Any, structure: Any, output: Any) -> Any:
    x, structure = gridded(as_array(input, mesh_of(input, structure, output))), plain(structure)
    mesh, depths = x._mesh, [1] * x.ndim
    ndimage.label(miniature(x), structure)
    if is_array(output) and output.shape != x.shape:
        raise ValueError("output shape not correct")
    default = np.int32 if x.size < 2**31 - 2 else np.intp
    dtype = np.dtype(output.dtype if is_array(output) else default if output is None else output)

    names, pairs, blocks = np.empty(0, np.intp), np.empty((0, 2), np.intp), []
    if window := window_of(x, depths):
        local, count = ndimage.label(window.block, structure)
        names = _first_elements(local, count, window, x.shape)
        mine = np.append(-1, names)[local]
        blocks = [mine[window.inner]]
    if theirs := window_of(assemble(DistArray, mesh, x._layout, blocks, names.dtype), depths):
        differ = mine != theirs.block
        pairs = np.unique(np.stack([mine[differ], theirs.block[differ]], axis=1), axis=0)

    roots = joined(mesh, _merged(names, joined(mesh, pairs).to_numpy()))
    distinct, numbers = np.unique(roots, return_inverse=True)
    total = len(distinct)
    if np.array(total).astype(dtype) != total:
        raise RuntimeError("insufficient bit-depth in requested output type")
    table = np.append(0, arranged(as_array(numbers, mesh), roots._layout)._block + 1).astype(dtype)
    blocks = [table[local[window.inner]]] if window else []
    result = delivered(output, assemble(DistArray, mesh, x._layout, blocks, dtype))
    return total if is_array(output) else (result, total)
