import io

import numpy as np
import pytest

import distarray as da
from tests.harness import LAYOUTS, line, place, sample


def printed(*values, **options):
    stream = io.StringIO()
    da.print(*values, file=stream, **options)
    return stream.getvalue()


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("shape", [(4, 3), (2000,), (60, 5, 40)])
def test_print_shows_once_what_numpy_would(layout, shape):
    a = sample(*shape)
    x = place(a, layout)
    expected = f"{a}|{ {'x': [a]} }|{a.sum()}\n"
    assert printed(x, {"x": [x]}, x.sum(), sep="|") == (expected if line().rank == 0 else "")


def test_print_moves_only_what_it_shows():
    x = da.ones((1000, 1000))
    with da.trace_communication() as trace, np.printoptions(edgeitems=2):
        printed(x)
    assert trace.bytes_received <= 16 * 8


@pytest.mark.parametrize("shape", [(4, 3), (2000,)])
@pytest.mark.parametrize(
    "options",
    [
        {"formatter": {"float": "<{:.1f}>".format}},
        {"override_repr": lambda _: "an array"},
        {"legacy": "1.13", "precision": 2},
    ],
)
def test_the_print_options_hold(options, shape):
    a = sample(*shape)
    x = da.distribute(a)
    with np.printoptions(**options):
        assert printed(x, [x]) == (f"{a} {[a]}\n" if line().rank == 0 else "")
        assert np.array2string(x) == np.array2string(a)
