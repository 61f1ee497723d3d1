"""Neural-network layers that work alike on plain and distributed arrays.

Write a model for one device, then shard it with `distarray.parallel`.
"""

from distarray.nn import functional
from distarray.nn.cache import KVCache
from distarray.nn.functional import *  # noqa: F403
from distarray.nn.layers import (
    GELU,
    CrossEntropyLoss,
    Dropout,
    Embedding,
    LayerNorm,
    Linear,
    ReLU,
    RMSNorm,
    SiLU,
    Softmax,
)
from distarray.nn.module import Module, ModuleList, Sequential
from distarray.nn.parameters import Unallocated, manual_seed, unallocated
from distarray.nn.training import value_and_grad

__all__ = [
    "GELU",
    "CrossEntropyLoss",
    "Dropout",
    "Embedding",
    "KVCache",
    "LayerNorm",
    "Linear",
    "Module",
    "ModuleList",
    "RMSNorm",
    "ReLU",
    "Sequential",
    "SiLU",
    "Softmax",
    "Unallocated",
    "functional",
    "manual_seed",
    "unallocated",
    "value_and_grad",
]
__all__ += functional.__all__
