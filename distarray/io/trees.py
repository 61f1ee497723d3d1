"""A checkpoint's tree as JSON, with its arrays taken out, and back."""

import math
from collections.abc import Callable, Iterator, Mapping
from importlib import import_module
from itertools import chain
from typing import Any

import numpy as np

from distarray import random
from distarray.arrays.array import DistArray
from distarray.errors import UnsupportedError
from distarray.io.arguments import without_objects

_BIT_GENERATORS = ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")
_GENERATORS: dict[str, Any] = {
    "distarray.Generator": random.Generator,
    "distarray.RandomState": random.RandomState,
    "numpy.Generator": np.random.Generator,
    "numpy.RandomState": np.random.RandomState,
}


MAX_DEPTH = 100
"""How deep a saved tree may be. JSON's parser takes up to three Python calls for each level."""
MAX_ITEMS = 10_000_000
"""How many values it may have outside arrays. Every rank reads the whole manifest."""


def check_extent(tree: Any) -> None:
    """Raise if `tree` is past the limits, in a time that repeated branches do not add to."""
    known: dict[int, tuple[Any, int, int]] = {}

    def measure(value: Any, level: int) -> tuple[int, int]:
        """The depth of `value`, and the number of its items."""
        if not isinstance(value, (Mapping, list, tuple)):
            return 0, 1
        if id(value) not in known and level < MAX_DEPTH:
            depth, count = 0, 1 + len(value)
            items = chain(value, value.values()) if isinstance(value, Mapping) else value
            for item in items if count <= MAX_ITEMS else ():
                below, within = measure(item, level + 1)
                depth, count = max(depth, below), count + within - 1
            known[id(value)] = value, depth + 1, count
        _, depth, count = known.get(id(value), (value, 1, 1))
        if level + depth > MAX_DEPTH:
            raise UnsupportedError(
                f"the tree is nested more than {MAX_DEPTH} deep, or contains itself; "
                "a checkpoint cannot hold that"
            )
        if count > MAX_ITEMS:
            raise UnsupportedError(
                f"the tree has more than {MAX_ITEMS:,} items, which a checkpoint cannot hold; "
                "make arrays of its long lists"
            )
        return depth, count

    measure(tree, 0)


def leaves(tree: Any) -> Iterator[Any]:
    """All in `tree` that is no dict, list or tuple."""
    if isinstance(tree, (Mapping, list, tuple)):
        for item in tree.values() if isinstance(tree, Mapping) else tree:
            yield from leaves(item)
    else:
        yield tree


class Encoder:
    """Turns a tree into nodes, and lists the arrays that they refer to."""

    def __init__(self) -> None:
        self.arrays: list[tuple[str, Any]] = []
        """Each array, after its place in the tree."""
        self.summary: dict[str, Any] = {}
        """For each place, what all ranks must have there."""
        self.has_sparse = False
        self._numbers: dict[int, int] = {}

    def encode(self, value: Any, place: str = "tree") -> Any:
        """The node for `value`."""
        if isinstance(value, (DistArray, np.ndarray, np.generic)):
            return {"type": "array", "index": self._number(value, place)}
        if hasattr(value, "tocsr"):
            self.has_sparse = True
            return {"type": "sparse", "parts": self.encode(_sparse().taken_apart(value), place)}
        if hasattr(value, "__cuda_array_interface__"):
            return self.encode(value.get(), place)
        if value is None or isinstance(value, (int, float, str)):
            self.summary[place] = repr(value)
            if isinstance(value, float) and not math.isfinite(value):
                return {"type": "float", "value": repr(float(value))}
            return value
        if isinstance(value, Mapping):
            items = {_key(key, place): item for key, item in value.items()}
            if len(items) < len(value):
                raise UnsupportedError(f"{place} has keys that would be saved as the same key")
            self.summary[place] = f"a dict with keys {list(items)}"
            pairs = [
                [Encoder().encode(key), self.encode(item, f"{place}[{key!r}]")]
                for key, item in items.items()
            ]
            return {"type": "dict", "items": pairs}
        if isinstance(value, (list, tuple)):
            kind = "list" if isinstance(value, list) else "tuple"
            self.summary[place] = f"a {kind} of {len(value)}"
            nodes = [self.encode(item, f"{place}[{k}]") for k, item in enumerate(value)]
            return {"type": kind, "items": nodes}
        kind, state = _generator_state(value, place)
        return {"type": "generator", "class": kind, "state": self.encode(state, place)}

    def _number(self, array: Any, place: str) -> int:
        if isinstance(array, np.ma.MaskedArray):
            raise UnsupportedError(f"{place} is a masked array; save its data and mask apart")
        without_objects(array, place)
        if not isinstance(array, DistArray) or id(array) not in self._numbers:
            self._numbers[id(array)] = len(self.arrays)
            self.arrays.append((place, array))
        self.summary[place] = f"array {self._numbers[id(array)]}"
        return self._numbers[id(array)]


def _sparse() -> Any:
    """Imported late, since SciPy is optional."""
    return import_module("distarray.scipy.sparse.files")


def _key(key: Any, place: str) -> Any:
    if isinstance(key, tuple):
        return tuple([_key(part, place) for part in key])
    plain = key.item() if isinstance(key, np.generic) else key
    if plain is not None and not isinstance(plain, (int, float, str)):
        raise UnsupportedError(f"{place} has the key {key!r}; keys are strings, numbers or tuples")
    return plain


def _generator_state(value: Any, place: str) -> tuple[str, dict[str, Any]]:
    kind = next((name for name, cls in _GENERATORS.items() if isinstance(value, cls)), "")
    if kind.endswith("RandomState"):
        state = {"bits": value.get_state(legacy=False)}
    elif kind:
        bits: Any = value.bit_generator
        state = {"bits": bits.state}
        if isinstance(bits.seed_seq, np.random.SeedSequence):
            state["seed"] = dict(bits.seed_seq.state)
    else:
        raise UnsupportedError(
            f"{place} is a {type(value).__name__}, but a checkpoint holds dicts, lists, tuples, "
            "arrays, sparse matrices, random generators and JSON values; of a model, save its "
            "state_dict()"
        )
    if (name := state["bits"]["bit_generator"]) not in _BIT_GENERATORS:
        raise UnsupportedError(f"{place} draws from {name}, which is not one of {_BIT_GENERATORS}")
    return kind, state


def _generator(kind: str, state: dict[str, Any]) -> Any:
    makers = {name: getattr(np.random, name) for name in _BIT_GENERATORS}
    seed = np.random.SeedSequence(**state.get("seed", {"entropy": 0}))
    bits = makers[state["bits"]["bit_generator"]](seed)
    generator = _GENERATORS[kind](bits)
    if kind.endswith("RandomState"):
        generator.set_state(state["bits"])
    else:
        bits.state = state["bits"]
    return generator


def decode(node: Any, like: Any, array: Callable[[int, Any, str], Any], place: str = "tree") -> Any:
    """The value of `node`, with ``array(index, like, place)`` for each array.

    `like` is walked in step. It may leave parts out, but may not have any that the node lacks.
    """
    if not isinstance(node, dict):
        return node
    kind = node["type"]
    if kind == "array":
        return array(node["index"], like, place)
    if kind == "float":
        return float(node["value"])
    if kind == "generator":
        return _generator(node["class"], decode(node["state"], None, array, place))
    if kind == "sparse":
        return _sparse().put_together(decode(node["parts"], None, array, place), like)
    if kind == "dict":
        items = {decode(key, None, array): item for key, item in node["items"]}
        like = {} if like is None else like
        if not isinstance(like, Mapping):
            raise _mismatch(place, f"a {type(like).__name__}", "a dict")
        if extra := [key for key in like if key not in items]:
            raise _mismatch(place, f"the key {extra[0]!r}", f"only {list(items)}")
        return {k: decode(item, like.get(k), array, f"{place}[{k!r}]") for k, item in items.items()}
    build, nodes = {"list": list, "tuple": tuple}[kind], node["items"]
    if like is not None and not isinstance(like, (list, tuple)):
        raise _mismatch(place, f"a {type(like).__name__}", f"a {kind}")
    if like and len(like) > len(nodes):
        raise _mismatch(place, f"{len(like)} items", str(len(nodes)))
    likes = [*(like or ()), *[None] * len(nodes)]
    values = [decode(item, likes[k], array, f"{place}[{k}]") for k, item in enumerate(nodes)]
    return getattr(like, "_make", build)(values)


def _mismatch(place: str, given: str, saved: str) -> ValueError:
    return ValueError(f"at {place}, like= has {given}, but the checkpoint has {saved}")
