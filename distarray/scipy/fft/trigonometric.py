"""Cosine and sine transforms: SciPy's on whole axes, and a Fourier transform on a sharded one."""

from functools import partial
from typing import Any

import numpy as np
import scipy.fft

from distarray.arrays.array import DistArray
from distarray.backends import loops
from distarray.graph.sharded import assemble, blocks_of, grid_of
from distarray.layout.grid import even_split
from distarray.layout.plans.transposes import is_whole, plan_transpose
from distarray.primitives.movement.redistribution import arranged, gridded
from distarray.routines.creation.ranges import arange
from distarray.routines.fft.blocks import OPPOSITE_NORM
from distarray.scipy.calls import version
from distarray.scipy.fft.fourier import floating, kernel, lengths_and_axes

FORMS: dict[tuple[str, int], tuple[float, float, int, list[int], list[int]]] = {
    ("dct", 1): (0, 0, -1, [0, -1], [0, -1]),
    ("dct", 2): (0.5, 0, 0, [], [0]),
    ("dct", 3): (0, 0.5, 0, [0], []),
    ("dct", 4): (0.5, 0.5, 0, [], []),
    ("dst", 1): (1, 1, 1, [], []),
    ("dst", 2): (0.5, 1, 0, [], [-1]),
    ("dst", 3): (1, 0.5, 0, [-1], []),
    ("dst", 4): (0.5, 0.5, 0, [], []),
}
"""Each is ``y[k] = 2 * sum(x[j] * cos(pi * (j + a) * (k + b) / (n + c)))``, or that with sines.

Listed are a, b, c, the j whose terms count half, and the k that ``orthogonalize`` scales.
"""


def _transform(name: str, x: DistArray, overwrite_x: bool, **options: Any) -> DistArray:
    lengths, axes = lengths_and_axes(x, options)
    if x.dtype.kind == "c":  # SciPy ignores the keyword for complex numbers.
        options["orthogonalize"] = None
    left = {axis: x.shape[axis] if n is None else n for n, axis in zip(lengths, axes)}
    function = partial(getattr(scipy.fft, name), **options)
    for n in left.values():  # So that all ranks raise SciPy's errors before anything is sent.
        function(np.ones(2, x.dtype), n=min(n, 2))
    x, spare = gridded(floating(x)), False
    while left:
        layout = grid_of(x)
        axis = next((axis for axis in reversed(left) if is_whole(layout, axis)), None)
        if axis is not None:
            x = _on_blocks(function, x, axis, left.pop(axis), spare)
        elif turned := plan_transpose(layout, tuple(left), tuple(left)):
            x = arranged(x, turned)
            continue
        else:
            x = gridded(_on_sharded_axis(name, x, *left.popitem(), **options))
        spare = True
    return x


def _on_blocks(function: Any, x: DistArray, axis: int, n: int, spare: bool) -> DistArray:
    layout = grid_of(x)
    split = even_split(n, layout.splits[axis].dims, x._mesh._shape)
    local = partial(kernel, function, n=n)
    blocks = [loops.transform(local, b, axis, n, x.dtype, spare) for b in blocks_of(x) if b.size]
    blocks = list(map(np.ascontiguousarray, blocks))
    return assemble(DistArray, x._mesh, layout.with_axis(axis, n, split), blocks, x.dtype)


def _on_sharded_axis(name: str, x: Any, axis: int, n: int, **options: Any) -> Any:
    if x.dtype.kind == "c":
        real, imag = (_on_sharded_axis(name, part, axis, n, **options) for part in (x.real, x.imag))
        return real + 1j * imag
    kind, norm, orthogonalize = options["type"], options["norm"], options["orthogonalize"]
    if name.startswith("i"):
        name, kind, norm = name[1:], {2: 3, 3: 2}.get(kind, kind), OPPOSITE_NORM[norm]
    a, b, c, halved, scaled = FORMS[name, kind]
    root = np.sqrt(2.0) if orthogonalize or (orthogonalize is None and norm == "ortho") else 1.0
    real = np.result_type(x.dtype, np.float64).type
    period, index = 2 * (n + c), arange(n, dtype=real, mesh=x._mesh)
    turn = -8j * np.arctan(real(1)) / period

    lines = np.moveaxis(x, axis, -1)[..., :n]
    terms = lines * np.exp(turn * b * index[: lines.shape[-1]])
    for j in halved:
        terms[..., j % n : j % n + 1] *= root / 2
    sums = np.fft.fft(terms, period)[..., :n] * np.exp(turn * a * (index + b))
    scale = 2 / {"forward": real(period), "ortho": np.sqrt(real(period))}.get(norm, 1)
    result = sums.real * scale if name == "dct" else sums.imag * -scale
    for k in scaled:
        result[..., k] /= root
    return np.moveaxis(result, -1, axis).astype(x.dtype, order="C")


for _name in ("dct", "idct", "dst", "idst"):
    version(getattr(scipy.fft, _name), getattr(scipy.fft, f"{_name}n"))(partial(_transform, _name))
