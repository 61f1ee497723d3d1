"""The functions behind the layers, named as in ``torch.nn.functional``.

Each takes plain and distributed arrays in any mixture and layout.
"""

from distarray.nn.activations import gelu, log_softmax, relu, silu, softmax
from distarray.nn.attention import causal_mask, scaled_dot_product_attention
from distarray.nn.decoder import causal_self_attention
from distarray.nn.dropping import dropout
from distarray.nn.losses import cross_entropy
from distarray.nn.normalization import layer_norm, rms_norm
from distarray.nn.products import embedding, linear
from distarray.nn.rotary import rotary_embedding
from distarray.nn.sampling import sample

__all__ = [
    "causal_mask",
    "causal_self_attention",
    "cross_entropy",
    "dropout",
    "embedding",
    "gelu",
    "layer_norm",
    "linear",
    "log_softmax",
    "relu",
    "rms_norm",
    "rotary_embedding",
    "sample",
    "scaled_dot_product_attention",
    "silu",
    "softmax",
]
