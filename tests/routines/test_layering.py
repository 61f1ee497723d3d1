from pathlib import Path

import pytest

import distarray as da
from tests.harness import line


@pytest.mark.mpi(min_size=2)
def test_a_routine_that_sends_by_itself_is_caught():
    path = Path(da.__file__).with_name("routines") / "invented.py"
    code = compile("getattr(mesh, 'collective').barrier()", path, "exec")
    with pytest.raises(AssertionError, match=r"a routine sends, at .*invented\.py:1"):
        exec(code, {"mesh": line()})
