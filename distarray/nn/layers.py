"""Layers, with the names, arguments and weight shapes of ``torch.nn``. The default is float32."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from distarray.nn import functional
from distarray.nn.module import Module
from distarray.nn.normalization import as_shape
from distarray.nn.parameters import new_parameter


def _uniform(bound: float, rest: tuple[int, ...], rng: Any, rows: range) -> Any:
    return rng.uniform(-bound, bound, (len(rows), *rest))


def _normal(width: int, zero_row: int | None, rng: Any, rows: range) -> Any:
    table = rng.standard_normal((len(rows), width))
    if zero_row is not None and zero_row in rows:
        table[zero_row - rows.start] = 0
    return table


def _filled(value: float, rng: Any, rows: range) -> float:
    return value


class Linear(Module):
    """``input @ weight.T + bias``, with a `weight` of shape (out_features, in_features).

    Parameters
    ----------
    in_features, out_features : int
        The lengths of the last axis of the input and of the output.
    bias : bool
        Whether the layer has one.
    dtype : dtype, optional
        That of the parameters.

    Examples
    --------
    >>> da.nn.Linear(4, 3)(da.ones((8, 4))).shape
    (8, 3)
    """

    def __init__(
        self, in_features: int, out_features: int, bias: bool = True, *, dtype: Any = None
    ) -> None:
        bound = max(in_features, 1) ** -0.5

        def uniform(*shape: int) -> Any:
            return new_parameter(shape, dtype, partial(_uniform, bound, shape[1:]))

        self.in_features, self.out_features = in_features, out_features
        self.weight = uniform(out_features, in_features)
        self.bias = uniform(out_features) if bias else None

    def forward(self, input: Any) -> Any:
        return functional.linear(input, self.weight, self.bias)


class Embedding(Module):
    """A table whose rows integers look up.

    Parameters
    ----------
    num_embeddings, embedding_dim : int
        The number of rows, and their length.
    padding_idx : int, optional
        A row that starts as zeros, and gets no gradient.
    dtype : dtype, optional
        That of the parameters.

    Examples
    --------
    >>> da.nn.Embedding(10, 4)(da.array([1, 7, 1])).shape
    (3, 4)
    """

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        *,
        dtype: Any = None,
    ) -> None:
        if padding_idx is not None and not -num_embeddings <= padding_idx < num_embeddings:
            raise ValueError(f"padding_idx {padding_idx} is not one of {num_embeddings} rows")
        shape = self.num_embeddings, self.embedding_dim = num_embeddings, embedding_dim
        self.padding_idx = None if padding_idx is None else padding_idx % num_embeddings
        self.weight = new_parameter(shape, dtype, partial(_normal, embedding_dim, self.padding_idx))

    def forward(self, input: Any) -> Any:
        return functional.embedding(input, self.weight, self.padding_idx)


def _constant(value: float, shape: tuple[int, ...], dtype: Any, wanted: bool) -> Any:
    return new_parameter(shape, dtype, partial(_filled, value)) if wanted else None


class LayerNorm(Module):
    """`layer_norm` as a layer.

    Parameters
    ----------
    normalized_shape : int or tuple of int
        The lengths of the last axes, over which values are normalised.
    eps : float
        It is added to the variance.
    elementwise_affine : bool
        Whether the layer has parameters.
    bias : bool
        Whether those include a bias.
    dtype : dtype, optional
        That of the parameters.

    Examples
    --------
    >>> da.nn.LayerNorm(4)(da.ones((2, 4))).shape
    (2, 4)
    """

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        *,
        dtype: Any = None,
    ) -> None:
        self.normalized_shape, self.eps = as_shape(normalized_shape), eps
        self.weight = _constant(1, self.normalized_shape, dtype, elementwise_affine)
        self.bias = _constant(0, self.normalized_shape, dtype, elementwise_affine and bias)

    def forward(self, input: Any) -> Any:
        return functional.layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)


class RMSNorm(Module):
    """`rms_norm` as a layer.

    Parameters
    ----------
    normalized_shape : int or tuple of int
        The lengths of the last axes, over which values are normalised.
    eps : float, optional
        It is added to the mean square.
    elementwise_affine : bool
        Whether the layer has a weight.
    dtype : dtype, optional
        That of the parameters.

    Examples
    --------
    >>> da.nn.RMSNorm(4)(da.ones((2, 4))).shape
    (2, 4)
    """

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float | None = None,
        elementwise_affine: bool = True,
        *,
        dtype: Any = None,
    ) -> None:
        self.normalized_shape, self.eps = as_shape(normalized_shape), eps
        self.weight = _constant(1, self.normalized_shape, dtype, elementwise_affine)

    def forward(self, input: Any) -> Any:
        return functional.rms_norm(input, self.normalized_shape, self.weight, self.eps)


class ReLU(Module):
    """`relu` as a layer.

    Examples
    --------
    >>> da.nn.ReLU()(da.array([-1.0, 2.0])).tolist()
    [0.0, 2.0]
    """

    def forward(self, input: Any) -> Any:
        return functional.relu(input)


class GELU(Module):
    """`gelu` as a layer.

    Parameters
    ----------
    approximate : str
        "none", or "tanh" for GPT-2's approximation.

    Examples
    --------
    >>> da.nn.GELU()(da.zeros(2)).tolist()
    [0.0, 0.0]
    """

    def __init__(self, approximate: str = "none") -> None:
        self.approximate = approximate

    def forward(self, input: Any) -> Any:
        return functional.gelu(input, self.approximate)


class SiLU(Module):
    """`silu` as a layer.

    Examples
    --------
    >>> da.nn.SiLU()(da.zeros(2)).tolist()
    [0.0, 0.0]
    """

    def forward(self, input: Any) -> Any:
        return functional.silu(input)


class Dropout(Module):
    """`functional.dropout`, while the module is `training`.

    Parameters
    ----------
    p : float
        The probability that an element becomes zero.

    Examples
    --------
    >>> from distarray import nn
    >>> nn.Dropout(0.5).eval()(np.ones(2))
    array([1., 1.])
    """

    def __init__(self, p: float = 0.5) -> None:
        functional.dropout(0.0, p, training=False)
        self.p = p

    def forward(self, input: Any) -> Any:
        return functional.dropout(input, self.p, self.training)


class Softmax(Module):
    """`softmax` as a layer.

    Parameters
    ----------
    dim : int
        The axis along which values are normalised.

    Examples
    --------
    >>> da.nn.Softmax()(da.zeros(2)).tolist()
    [0.5, 0.5]
    """

    def __init__(self, dim: int = -1) -> None:
        self.dim = dim

    def forward(self, input: Any) -> Any:
        return functional.softmax(input, self.dim)


class CrossEntropyLoss(Module):
    """`cross_entropy` as a layer.

    Parameters
    ----------
    ignore_index : int
        Targets equal to this count for nothing.
    reduction : str
        "mean", "sum" or "none".
    label_smoothing : float
        The share of each target that is spread evenly over all classes.

    Examples
    --------
    >>> loss = da.nn.CrossEntropyLoss()(da.zeros((4, 2)), da.array([0, 1, 1, 0]))
    >>> round(float(loss), 3)
    0.693
    """

    def __init__(
        self, *, ignore_index: int = -100, reduction: str = "mean", label_smoothing: float = 0.0
    ) -> None:
        self.ignore_index, self.reduction = ignore_index, reduction
        self.label_smoothing = label_smoothing

    def forward(self, input: Any, target: Any) -> Any:
        return functional.cross_entropy(
            input,
            target,
            ignore_index=self.ignore_index,
            reduction=self.reduction,
            label_smoothing=self.label_smoothing,
        )
