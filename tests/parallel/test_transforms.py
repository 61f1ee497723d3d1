import logging
from dataclasses import dataclass

import pytest

import distarray as da
from distarray.parallel import (
    BaseModelTransform,
    ModelTransformConfig,
    TensorParallelConfig,
    TensorParallelTransform,
    build_model_transform,
    register_model_transform,
)
from tests.harness import line


class Model:
    applied = None

    def apply_tp(self, tp_mesh, **kwargs):
        self.applied = tp_mesh, kwargs


@pytest.mark.skipif("line().size == 1", reason="needs tensor-parallel ranks")
def test_the_model_gets_the_mesh_and_the_keywords():
    collective, model = da.MeshCollective(line().size), Model()
    transform = build_model_transform(TensorParallelConfig({"sequence_parallel": True}), collective)
    assert transform.apply(model, step=1) is model
    assert model.applied == (collective.tp_mesh, {"sequence_parallel": True})
    with pytest.raises(TypeError, match="apply_tp"):
        transform.apply(object())


@pytest.mark.parametrize(
    ("collective", "level"), [(da.FakeCollective, "WARNING"), (da.MeshCollective, "INFO")]
)
def test_without_tensor_parallel_ranks_the_model_is_untouched(collective, level, caplog):
    model = Model()
    with caplog.at_level(logging.INFO):
        assert TensorParallelTransform(TensorParallelConfig(), collective()).apply(model) is model
    assert model.applied is None
    assert [record.levelname for record in caplog.records] == [level]


def test_keywords_reach_the_constructor():
    transform = build_model_transform(TensorParallelConfig(), da.FakeCollective(), seed=3)
    assert transform.kwargs == {"seed": 3}


def test_transforms_register_by_name():
    @dataclass
    class ScaleConfig(ModelTransformConfig):
        factor: int = 1

    with pytest.raises(ValueError, match="tensor_parallel"):
        build_model_transform(ScaleConfig(), da.FakeCollective())

    @register_model_transform("scale", ScaleConfig)
    class Scale(BaseModelTransform):
        def apply(self, model, **kwargs):
            return model * self.cfg.factor

    for cfg in (ScaleConfig(3), {"name": "scale", "factor": 3}):
        assert build_model_transform(cfg, da.FakeCollective()).apply(2) == 6
    with pytest.raises(ValueError, match="registered already"):
        register_model_transform("tensor_parallel", ScaleConfig)(Scale)
