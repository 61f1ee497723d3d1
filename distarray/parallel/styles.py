"""Styles: how one layer's parameters are cut, and where its input and output lie."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

from numpy.lib.array_utils import normalize_axis_index

import distarray as da
from distarray import DeviceMesh, Replicate, Shard
from distarray.nn import Embedding, LayerNorm, Linear, Module, RMSNorm
from distarray.nn.kernels import round_last
from distarray.parallel.heads import cut_features
from distarray.parallel.sharding import placed_along


def check_placement(name: str, placement: Any) -> None:
    """Refuse a style's argument that is neither None nor a placement."""
    if not isinstance(placement, (Shard, Replicate, da.Partial, type(None))):
        raise TypeError(
            f"{name} must be one placement, that along the tensor-parallel mesh, not {placement!r}"
        )


def from_block(x: Any, mesh: DeviceMesh, placement: Any) -> Any:
    """The array of which a plain `x` is this rank's block. A distributed `x` stays as it is."""
    if placement is None or hasattr(x, "placements"):
        return x
    if isinstance(placement, Replicate):
        return da.distribute(x, mesh, placement)
    return da.DistArray.from_local(x, mesh, [placement])


@dataclass(frozen=True, kw_only=True)
class ParallelStyle:
    """The base of styles, which say how `parallelize_module` cuts a layer's parameters.

    Parameters
    ----------
    input_layouts : placement, optional
        If given, a plain input is this rank's block under this placement, and not the whole.
    output_layouts : placement, optional
        That of the output along the tensor-parallel mesh, if not the style's own.
    use_local_output : bool
        Whether the output is this rank's block as a plain array.

    Examples
    --------
    >>> isinstance(da.parallel.ColwiseParallel(), da.parallel.ParallelStyle)
    True
    """

    kinds: ClassVar[tuple[type[Module], ...]]
    """The modules that the style applies to."""

    input_layouts: Any = None
    output_layouts: Any = None
    use_local_output: bool = False

    def __post_init__(self) -> None:
        check_placement("input_layouts", self.input_layouts)
        check_placement("output_layouts", self.output_layouts)

    def layouts(self, module: Module, mesh: DeviceMesh) -> dict[str, Any]:
        """Placements or a spec for each parameter of `module` that is not to be replicated."""
        return {}

    def _own_place(self, output: Any, mesh: DeviceMesh) -> Any:
        """`output` where the style puts it without `output_layouts`."""
        return output

    def run(self, forward: Callable[..., Any], mesh: DeviceMesh, *args: Any, **kwargs: Any) -> Any:
        """Call a layer's own `forward`, and move its output to where the style wants it."""
        if self.input_layouts is not None and args:
            args = (from_block(args[0], mesh, self.input_layouts), *args[1:])
        elif self.input_layouts is not None and "input" in kwargs:
            kwargs["input"] = from_block(kwargs["input"], mesh, self.input_layouts)
        if self.output_layouts is None:
            output = self._own_place(forward(*args, **kwargs), mesh)
        elif isinstance(self.output_layouts, da.Partial):
            with da.keep_partial():
                output = placed_along(forward(*args, **kwargs), mesh, self.output_layouts)
        else:
            place = partial(placed_along, mesh=mesh, placement=self.output_layouts)
            output = round_last(partial(forward, *args, **kwargs), place)
        return output.to_local() if self.use_local_output else output


@dataclass(frozen=True, kw_only=True)
class _FeatureParallel(ParallelStyle):
    kinds = (Linear, Embedding)

    heads: int | None = None
    kv_heads: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        heads, kv_heads = self.heads, self.heads if self.kv_heads is None else self.kv_heads
        if kv_heads is not None and not (heads and 0 < kv_heads <= heads and heads % kv_heads == 0):
            raise ValueError(f"heads must be a multiple of kv_heads, not {heads} and {kv_heads}")

    def _cut(self, shape: tuple[int, ...], axis: int, mesh: DeviceMesh, parts: str = "q") -> Any:
        if self.heads is None and len(parts) == 1:
            return Shard(axis)
        cuts = cut_features(shape[axis], mesh.size, parts, self.heads, self.kv_heads)
        held = [(cut, rank) for rank, own in enumerate(cuts) for cut in own]
        before, after = shape[:axis], shape[axis + 1 :]
        shards = [
            da.ShardMetadata([0] * axis + [a] + [0] * len(after), [*before, b - a, *after], rank)
            for (a, b), rank in held
        ]
        return da.EnumerableShardingSpec(shards)


@dataclass(frozen=True, kw_only=True)
class ColwiseParallel(_FeatureParallel):
    """Cut the output features of a `Linear` or `Embedding`. The output is sharded alike.

    Parameters
    ----------
    input_layouts : placement, optional
        If given, a plain input is this rank's block under this placement, and not the whole.
    output_layouts : placement, optional
        That of the output along the tensor-parallel mesh, if not the style's own.
    use_local_output : bool
        Whether the output is this rank's block as a plain array.
    heads, kv_heads : int, optional
        The numbers of attention heads and, if there are fewer, of key/value heads. Cuts then fall
        between heads.
    parts : str or int
        What the layer projects to: some of "q", "k" and "v", as in "qkv" for a fused weight, or a
        number of equal fused parts. Each rank gets its share of each part.

    Examples
    --------
    >>> style = da.parallel.ColwiseParallel()
    >>> layer = da.parallel.parallelize_module(da.nn.Linear(4, 8), da.default_mesh(), style)
    >>> layer.weight.placements
    (Shard(0),)
    """

    parts: str | int = "q"

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self._letters or set(self._letters) - set("qkv"):
            raise ValueError(f"parts must be a count, or letters among 'qkv', not {self.parts!r}")

    @property
    def _letters(self) -> str:
        return self.parts if isinstance(self.parts, str) else "q" * self.parts

    def layouts(self, module: Module, mesh: DeviceMesh) -> dict[str, Any]:
        axis = 0 if isinstance(module, Linear) else 1
        return {
            name: self._cut(parameter.shape, axis, mesh, self._letters)
            for name, parameter in module.named_parameters()
            if name in ("weight", "bias")
        }


@dataclass(frozen=True, kw_only=True)
class RowwiseParallel(_FeatureParallel):
    """Cut the input features of a `Linear`, or the vocabulary of an `Embedding`.

    The ranks' terms are summed by an all-reduce, or with ``output_layouts=Shard(axis)`` by a
    reduce-scatter. Give the `heads` and `kv_heads` of the `ColwiseParallel` layer before it.

    Parameters
    ----------
    input_layouts : placement, optional
        If given, a plain input is this rank's block under this placement, and not the whole.
    output_layouts : placement, optional
        That of the output along the tensor-parallel mesh, if not the style's own.
    use_local_output : bool
        Whether the output is this rank's block as a plain array.
    heads, kv_heads : int, optional
        The numbers of attention heads and, if there are fewer, of key/value heads. Cuts then fall
        between heads.

    Examples
    --------
    >>> style = da.parallel.RowwiseParallel()
    >>> layer = da.parallel.parallelize_module(da.nn.Linear(8, 4), da.default_mesh(), style)
    >>> layer.weight.placements
    (Shard(1),)
    """

    def layouts(self, module: Module, mesh: DeviceMesh) -> dict[str, Any]:
        axis = 1 if isinstance(module, Linear) else 0
        return {"weight": self._cut(module.state_dict()["weight"].shape, axis, mesh)}

    def _own_place(self, output: Any, mesh: DeviceMesh) -> Any:
        # With a single term there is no sum, and its rank alone has the output.
        return output if output._layout.replicated else placed_along(output, mesh, Replicate())


@dataclass(frozen=True, kw_only=True)
class SequenceParallel(ParallelStyle):
    """Run a norm, with replicated parameters, on an input that is sharded along `sequence_dim`.

    The next `ColwiseParallel` layer gathers the output. If several read it, gather it once with
    ``output_layouts=Replicate()``.

    Parameters
    ----------
    input_layouts : placement, optional
        If given, a plain input is this rank's block under this placement, and not the whole.
    output_layouts : placement, optional
        That of the output along the tensor-parallel mesh, if not the style's own.
    use_local_output : bool
        Whether the output is this rank's block as a plain array.
    sequence_dim : int
        The axis of the positions.

    Examples
    --------
    >>> style = da.parallel.SequenceParallel()
    >>> norm = da.parallel.parallelize_module(da.nn.LayerNorm(4), da.default_mesh(), style)
    >>> norm(da.ones((2, 6, 4), placements=[da.Shard(1)])).placements
    (Shard(1),)
    """

    kinds = (LayerNorm, RMSNorm)

    sequence_dim: int = 1

    def run(self, forward: Callable[..., Any], mesh: DeviceMesh, *args: Any, **kwargs: Any) -> Any:
        def on_shards(input: Any) -> Any:
            axis = normalize_axis_index(self.sequence_dim, input.ndim, "sequence_dim")
            return forward(placed_along(input, mesh, Shard(axis)))

        return super().run(on_shards, mesh, *args, **kwargs)
