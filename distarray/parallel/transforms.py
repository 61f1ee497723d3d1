"""Model transforms: steps that prepare a model for a job, chosen by configuration."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, TypeVar

from distarray import Collective, MeshCollective

logger = logging.getLogger(__name__)


@dataclass
class ModelTransformConfig:
    """The base of the transforms' configurations.

    Examples
    --------
    >>> from dataclasses import dataclass
    >>> @dataclass
    ... class PruningConfig(da.parallel.ModelTransformConfig):
    ...     threshold: float = 0.01
    """

    name: ClassVar[str]
    """The name that `register_model_transform` was given."""


class BaseModelTransform(ABC):
    """The base of transforms. A subclass needs only `apply`.

    Parameters
    ----------
    cfg : ModelTransformConfig
        Its configuration.
    collective : Collective
        The ranks that it works for.
    **kwargs
        Keywords that a subclass has no use for. They are kept as `kwargs`.

    Examples
    --------
    >>> class Evaluate(da.parallel.BaseModelTransform):
    ...     def apply(self, model, **kwargs):
    ...         return model.eval()
    >>> transform = Evaluate(da.parallel.ModelTransformConfig(), da.build_collective())
    >>> transform.apply(da.nn.ReLU()).training
    False
    """

    def __init__(self, cfg: ModelTransformConfig, collective: Collective, **kwargs: Any) -> None:
        self.cfg = cfg
        self.collective = collective
        self.kwargs = kwargs

    @abstractmethod
    def apply(self, model: Any, **kwargs: Any) -> Any:
        """The transformed model."""


T = TypeVar("T", bound=type[BaseModelTransform])

_registry: dict[str, tuple[type[ModelTransformConfig], type[BaseModelTransform]]] = {}


def register_model_transform(name: str, config: type[ModelTransformConfig]) -> Callable[[T], T]:
    """A class decorator, by which `build_model_transform` finds the transform of a `config`.

    Parameters
    ----------
    name : str
        What a mapping calls the transform.
    config : type
        Its subclass of `ModelTransformConfig`.

    Examples
    --------
    >>> class EvaluateConfig(da.parallel.ModelTransformConfig): ...
    >>> @da.parallel.register_model_transform("evaluate", EvaluateConfig)
    ... class Evaluate(da.parallel.BaseModelTransform):
    ...     def apply(self, model, **kwargs):
    ...         return model.eval()
    >>> transform = da.parallel.build_model_transform({"name": "evaluate"}, da.build_collective())
    """

    def register(transform: T) -> T:
        if not issubclass(config, ModelTransformConfig) or not issubclass(
            transform, BaseModelTransform
        ):
            raise TypeError(
                "register_model_transform needs subclasses of ModelTransformConfig and "
                f"BaseModelTransform, not {config.__name__} and {transform.__name__}"
            )
        for taken, (other, _) in _registry.items():
            if taken == name or other is config:
                raise ValueError(f"{other.__name__} is registered already, as {taken!r}")
        config.name = name
        _registry[name] = config, transform
        return transform

    return register


def build_model_transform(
    cfg: ModelTransformConfig | Mapping[str, Any], collective: Collective, **kwargs: Any
) -> BaseModelTransform:
    """The transform that is registered for a configuration.

    Parameters
    ----------
    cfg : ModelTransformConfig or mapping
        The configuration, or its fields and its "name".
    collective : Collective
        The ranks.
    **kwargs
        Passed on to the transform's constructor.

    Examples
    --------
    >>> fields = {"name": "tensor_parallel"}
    >>> type(da.parallel.build_model_transform(fields, da.build_collective())).__name__
    'TensorParallelTransform'
    """
    fields = dict(cfg) if isinstance(cfg, Mapping) else {}
    name = fields.pop("name", None) or getattr(cfg, "name", None)
    if name not in _registry:
        raise ValueError(f"no transform is registered for {cfg!r}; there are {sorted(_registry)}")
    config, transform = _registry[name]
    return transform(config(**fields) if isinstance(cfg, Mapping) else cfg, collective, **kwargs)


@dataclass
class TensorParallelConfig(ModelTransformConfig):
    """Configures `TensorParallelTransform`.

    Parameters
    ----------
    custom_model_kwargs : dict
        The keywords for the model's ``apply_tp``.

    Examples
    --------
    >>> da.parallel.TensorParallelConfig({"sequence_parallel": True}).name
    'tensor_parallel'
    """

    custom_model_kwargs: dict[str, Any] = field(default_factory=dict)


@register_model_transform("tensor_parallel", TensorParallelConfig)
class TensorParallelTransform(BaseModelTransform):
    """Lets a model shard itself over the tensor-parallel ranks of a `MeshCollective`.

    Parameters
    ----------
    cfg : TensorParallelConfig
        Its configuration.
    collective : Collective
        The ranks.
    **kwargs
        Keywords for other transforms. They are kept as `kwargs`.

    Examples
    --------
    >>> from distarray import nn, parallel
    >>> class Model(nn.Sequential):
    ...     def apply_tp(self, tp_mesh):
    ...         parallel.parallelize_module(self, tp_mesh, {"0": parallel.ColwiseParallel()})
    >>> ranks = da.MeshCollective(tp_size=da.default_mesh().size)
    >>> transform = parallel.TensorParallelTransform(parallel.TensorParallelConfig(), ranks)
    >>> model = transform.apply(Model(nn.Linear(4, 8)))
    """

    cfg: TensorParallelConfig

    def apply(self, model: Any, **kwargs: Any) -> Any:
        """Call ``model.apply_tp(tp_mesh, **custom_model_kwargs)``, and return the model.

        If there are no tensor-parallel ranks that is logged, and the model is left untouched.
        `kwargs` are for other transforms of a pipeline, and are not used.
        """
        if not isinstance(self.collective, MeshCollective):
            logger.warning(
                "Tensor parallelism needs a MeshCollective, not a %s; the model stays whole",
                type(self.collective).__name__,
            )
        elif self.collective.tp_mesh is None:
            logger.info("The tensor-parallel size is 1; the model stays whole")
        elif not hasattr(model, "apply_tp"):
            raise TypeError(
                f"{type(model).__name__} needs a method apply_tp(tp_mesh, ...) that shards it, "
                "for instance with parallelize_module"
            )
        else:
            model.apply_tp(self.collective.tp_mesh, **self.cfg.custom_model_kwargs)
        return model
