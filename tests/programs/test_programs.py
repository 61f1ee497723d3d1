"""Ordinary scientific scripts, run as they are and with ``import distarray as np``."""

import warnings
from pathlib import Path

import numpy as np
import pytest

import distarray as da

SCRIPTS = sorted(Path(__file__).with_name("scripts").glob("*.py"))


def _variables(path, module):
    """The numbers and arrays that a script leaves behind when `module` is its ``np``."""
    source = path.read_text().replace("import numpy as np\n", f"import {module} as np\n", 1)
    scope = {"__name__": "__main__"}
    with warnings.catch_warnings():
        warnings.simplefilter("error", da.GatherWarning)
        exec(compile(source, path, "exec"), scope)
    kinds = (da.DistArray, np.ndarray, np.generic, int, float, complex)
    return {name: value for name, value in scope.items() if isinstance(value, kinds)}


@pytest.mark.parametrize("path", SCRIPTS, ids=lambda path: path.stem)
def test_every_variable_ends_as_with_numpy(path):
    expected, actual = _variables(path, "numpy"), _variables(path, "distarray")
    assert list(actual) == list(expected)
    assert any(isinstance(x, da.DistArray) and not x._layout.replicated for x in actual.values())
    for name, value in expected.items():
        got, wanted = da.to_numpy(actual[name]), np.asarray(value)
        assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype), name
        if wanted.dtype.kind in "fc":
            scale = max(np.abs(wanted[np.isfinite(wanted)]).max(initial=0), 1)
            slack = np.finfo(wanted.dtype).eps ** 0.6 * scale
            np.testing.assert_allclose(got, wanted, rtol=0, atol=slack, err_msg=name)
        else:
            np.testing.assert_array_equal(got, wanted, err_msg=name)
