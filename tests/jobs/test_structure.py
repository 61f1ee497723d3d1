"""Rules about the package as a whole."""

import ast

import numpy as np
import pytest

import distarray as da
from tests.launcher import ROOT

ORDER = "errors settings layout supervision backends comm graph primitives arrays routines"
LAYERS = {name: k for k, name in enumerate(ORDER.split())}
MODULES = sorted((ROOT / "distarray").rglob("*.py"))


def layer(name):
    return LAYERS.get(name.removesuffix(".py"), len(LAYERS))


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


def test_imports_point_down_the_layers():
    for path in MODULES:
        package = path.relative_to(ROOT).parts[1]
        for top, *rest in imports(path):
            assert top not in ("mpi4py", "cupy") or package in (
                "supervision",
                "backends",
                "comm",
            ), path
            if top == "distarray":
                assert layer(rest[0] if rest else "") <= layer(package), (path, rest)


def test_routines_take_only_meshes_from_below_the_primitives():
    """What they reach as they run is checked too, by tests/routines/conftest.py."""
    allowed = {
        "comm": {"DeviceMesh", "default_mesh", "resolve_mesh", "unpinned", "on_root"},
        "supervision": {"warn", "user_frame", "Solo", "alone", "solo"},
    }
    scheduler = {"ops", "passes", "schedule", "sites"}
    mesh_insides = (*dir(da.DeviceMesh), *da.DeviceMesh.__annotations__)
    mesh_insides = {name for name in mesh_insides if name[0] == "_" and name[1] != "_"}
    forbidden = mesh_insides - {"_backend", "_shape", "_rank"} | {"collective", "_held"}
    for path in (ROOT / "distarray" / "routines").rglob("*.py"):
        for top, *rest in imports(path):
            if top == "distarray" and rest:
                assert rest[-1] in allowed.get(rest[0], rest), (path, rest)
                assert rest[0] != "graph" or rest[1] not in scheduler, (path, rest)
        names = {getattr(node, "attr", None) for node in ast.walk(ast.parse(path.read_text()))}
        assert not names & forbidden, path


def test_models_leave_communication_to_the_primitives():
    for path in MODULES:
        if path.relative_to(ROOT).parts[1] in ("nn", "parallel", "autodiff"):
            names = {getattr(node, "attr", None) for node in ast.walk(ast.parse(path.read_text()))}
            assert not names & {"_group", "comm"}, path


@pytest.mark.parametrize("name", ["", "linalg", "fft", "random"])
def test_every_numpy_name_resolves(name):
    ours, theirs = (getattr(da, name), getattr(np, name)) if name else (da, np)
    assert [each for each in theirs.__all__ if not hasattr(ours, each)] in (
        [],
        ["__array_namespace_info__"],
    )


def test_our_own_names_keep_clear_of_numpys():
    clashes = {
        name
        for name in np.__all__
        if not name.startswith("_") and getattr(da, name) is not getattr(np, name)
    }
    stand_ins = {
        *da._CREATORS,
        *da._TAKE_LISTS,
        *da.io.__all__,
        "argsort",
        "sort",
        "ndarray",
        "fft",
        "linalg",
        "random",
        "testing",
    }
    assert clashes <= stand_ins
    assert all(getattr(da, name).__wrapped__ is getattr(np, name) for name in da._TAKE_LISTS)
    assert "print" not in da.__all__
    assert all(hasattr(da, name) for name in da.__all__)
