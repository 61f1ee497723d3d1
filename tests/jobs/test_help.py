"""What ``help()`` shows."""

import inspect
import re
from importlib import import_module

import numpy as np
import pytest

import distarray as da
from distarray.arrays.registry import CREATORS
from tests.launcher import run

MODULES = ["distarray", *[f"distarray.{name}" for name in ("nn", "parallel", "autodiff", "xarray")]]


def own_names():
    """All that is public and is not NumPy's, but for errors, which nobody calls."""
    found = {"print": da.print, "load": da.load, "save": da.save}
    for module in map(import_module, MODULES):
        names = set(module.__all__) - set(np.__all__ if module is da else ())
        found |= {f"{module.__name__}.{name}": getattr(module, name) for name in sorted(names)}
    for name, member in vars(da.DistArray).items():
        if callable(member) and name[0] != "_" and not hasattr(np.ndarray, name):
            found[f"DistArray.{name}"] = getattr(da.DistArray, name)
    return {
        name: value
        for name, value in found.items()
        if not (
            inspect.ismodule(value) or (inspect.isclass(value) and issubclass(value, Exception))
        )
    }


def undocumented(value):
    """The parameters that the docstring of `value` leaves out, and whether it has no example."""
    text = inspect.cleandoc(value.__doc__ or "")
    section = re.split(r"\n\w+\n---", text.partition("Parameters\n---")[2])[0]
    listed = re.findall(r"\w+", " ".join(re.findall(r"^(\S[^:\n]*)", section, re.M)))
    parameters = inspect.signature(value).parameters if callable(value) else ()
    missing = [name for name in parameters if name not in (*listed, "self") and name[0] != "_"]
    return missing + ["an example"] * (">>>" not in text)


def test_our_own_names_have_their_parameters_and_an_example():
    lacking = {name: undocumented(value) for name, value in own_names().items()}
    assert {name: missing for name, missing in lacking.items() if missing} == {}


@pytest.mark.parametrize(
    "ranks", [2, *[pytest.param(n, marks=pytest.mark.thorough) for n in (1, 3)]]
)
def test_the_examples_run(ranks, tmp_path):
    output = run("-m", "tests.docstring_examples", ranks=ranks, cwd=tmp_path).stdout
    assert int(output.split()[-2]) > 100


def test_methods_and_creation_functions_show_their_real_signatures():
    functions = {name: getattr(da, name) for name in CREATORS}
    functions |= {f"random.{name}": getattr(da.random, name) for name in da.random.__all__}
    for kind in (da.DistArray, da.random.Generator, da.random.RandomState):
        functions |= {f"{kind.__name__}.{n}": getattr(kind, n) for n in dir(kind) if n[0] != "_"}
    shown = {
        name: [each for each in inspect.signature(function).parameters if each != "self"]
        for name, function in functions.items()
        if inspect.isfunction(function)
    }
    assert [name for name, parameters in shown.items() if parameters == ["args", "kwargs"]] == []
    assert shown["DistArray.sum"][:3] == ["axis", "dtype", "out"]
    assert shown["random.normal"] == ["loc", "scale", "size", "mesh", "placements", "device"]
    assert shown["zeros"][:5] == ["shape", "dtype", "order", "mesh", "placements"]
    assert "placements : " in da.zeros.__doc__
