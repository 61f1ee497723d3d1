"""Rotary position embeddings."""

from functools import lru_cache
from typing import Any

import numpy as np

from distarray.arrays.array import DistArray
from distarray.autodiff.recording import has_gradient
from distarray.autodiff.tape import refuse
from distarray.backends.host import DType
from distarray.nn.kernels import as_array, beside, float_type, rowwise, run_job, untraced, wide_type


def rotation(positions: Any, width: int, base: float, dtype: DType) -> tuple[Any, Any]:
    """The two tables that `rotate` takes, with a last axis added to that of `positions`."""
    if isinstance(positions, range):
        return _rotation_of_range(positions, width, base, dtype)
    rates = base ** (-np.arange(0, width, 2) / width)
    rates = rates if isinstance(positions, DistArray) else beside(rates, positions)
    angles = positions[..., None] * rates
    cos, sin = np.cos(angles).astype(dtype), np.sin(angles).astype(dtype)
    return np.concatenate([cos, cos], -1), np.concatenate([-sin, sin], -1)


@lru_cache(2)
def _rotation_of_range(positions: range, width: int, base: float, dtype: DType) -> tuple[Any, Any]:
    """Every layer of a model asks for the same one."""
    return rotation(np.arange(positions.start, positions.stop), width, base, dtype)


def rotate(x: Any, cos: Any, sin: Any) -> Any:
    """`x` turned by a `rotation`. With ``-sin`` it is turned back."""
    half = x.shape[-1] // 2
    return x * cos + np.concatenate([x[..., half:], x[..., :half]], axis=-1) * sin


def _rotate_back(g: Any, x: Any, cos: Any, sin: Any) -> list[Any]:
    return [rotate(g, cos, -sin), None, None]


def rotary_embedding(
    input: Any, offset: Any = 0, *, base: float = 10000.0, positions: Any = None
) -> Any:
    """`input` with its features rotated by position. It sends nothing unless those are sharded.

    Feature i is paired with feature ``i + features // 2``, as in the Llama of `transformers`.

    Parameters
    ----------
    input : array of shape (..., length, features)
        Plain or distributed.
    offset : int, or array with one for each entry of the first axis
        Is added to the positions.
    base : float
        The wavelengths range from 2 pi to nearly this times as much.
    positions : array of shape (length,) or (entries of the first axis, length), optional
        By default they count from 0.

    Examples
    --------
    >>> from distarray import nn
    >>> nn.rotary_embedding(np.ones((2, 4, 3, 8)), positions=[[0, 0, 1], [0, 1, 2]]).shape
    (2, 4, 3, 8)
    """
    x = as_array(input)
    if x.ndim < 2 or x.shape[-1] % 2:
        raise ValueError(
            f"rotary_embedding needs shape (..., positions, an even number), not {x.shape}"
        )
    if has_gradient(offset) or has_gradient(positions):
        refuse("rotary_embedding has no derivative with respect to positions")
    (length, width), dtype = x.shape[-2:], float_type(x)
    rows = [(), *[x.shape[:1], (1,)] * (x.ndim > 2)]
    steps = np.arange(length) if positions is None else untraced(as_array(positions))
    if np.shape(offset) not in rows:
        raise ValueError(f"offsets of shape {np.shape(offset)} are not one a row of {x.shape}")
    if steps.shape not in [(*row, length) for row in rows]:
        raise ValueError(f"positions of shape {steps.shape} do not fit an input of {x.shape}")
    steps = steps + (as_array(offset)[:, None] if np.ndim(offset) else offset)
    if steps.ndim > 1:
        steps = steps[(slice(None), *[None] * (x.ndim - 3))]
    tables = rotation(steps, width, base, wide_type(dtype))
    return run_job(rowwise, (rotate, _rotate_back, (-1,)), x, *tables).astype(dtype, copy=False)
