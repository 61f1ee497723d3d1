"""Tensor parallelism: shard a model that was written for one device."""

from distarray.parallel.optimizer import NonFiniteGradientError, ShardedOptimizer
from distarray.parallel.plans import parallelize_module
from distarray.parallel.preparing import PrepareModuleInput, PrepareModuleOutput
from distarray.parallel.sharding import (
    ModuleResharder,
    fully_shard,
    reshard_output,
    shard_parameter,
)
from distarray.parallel.styles import (
    ColwiseParallel,
    ParallelStyle,
    RowwiseParallel,
    SequenceParallel,
)
from distarray.parallel.transforms import (
    BaseModelTransform,
    ModelTransformConfig,
    TensorParallelConfig,
    TensorParallelTransform,
    build_model_transform,
    register_model_transform,
)
from distarray.parallel.updates import SGD, AdamW

__all__ = [
    "SGD",
    "AdamW",
    "BaseModelTransform",
    "ColwiseParallel",
    "ModelTransformConfig",
    "ModuleResharder",
    "NonFiniteGradientError",
    "ParallelStyle",
    "PrepareModuleInput",
    "PrepareModuleOutput",
    "RowwiseParallel",
    "SequenceParallel",
    "ShardedOptimizer",
    "TensorParallelConfig",
    "TensorParallelTransform",
    "build_model_transform",
    "fully_shard",
    "parallelize_module",
    "register_model_transform",
    "reshard_output",
    "shard_parameter",
]
