"""What the programs assert beyond their output, of which only one rank's is seen."""

import contextlib
import sys


def under_runner():
    return "distarray" in sys.modules


def large(*arrays):
    for x in arrays:
        assert type(x).__name__ == ("DistArray" if under_runner() else "ndarray"), type(x)
        assert not under_runner() or x.mesh.size == 1 or x.local_nbytes < x.nbytes


def plain(*arrays):
    for x in arrays:
        assert type(x) is sys.modules["numpy"].ndarray, type(x)


def agreed(value):
    if under_runner():
        values = sys.modules["distarray"].default_mesh().collective.all_gather_objects(value)
        assert values == [value] * len(values), values
    return value


def show(*values):
    print(agreed(" ".join(map(str, values))))


@contextlib.contextmanager
def nothing_sent():
    if "distarray" not in sys.modules:
        yield
        return
    with sys.modules["distarray"].forbid_communication():
        yield


def product(first, second):
    """A function in another module than its caller."""
    return first * second
