"""What the programs assert of their arrays when they are under the runner."""

import os
import sys

UNDER_RUNNER = "distarray" in sys.modules
STAYS_HOME = UNDER_RUNNER and "STAY_HOME" in os.environ

if STAYS_HOME:
    costs = sys.modules["distarray.runner.arrays.costs"]
    costs.start = costs.huge_bytes = float("inf")


def large(*arrays):
    for x in arrays:
        assert type(x).__name__ == ("DistArray" if UNDER_RUNNER else "ndarray")


def spread(*arrays):
    large(*arrays)
    for x in arrays if UNDER_RUNNER and not STAYS_HOME else ():
        assert x._home is None and x._array.local_nbytes < x.nbytes


def at_home(*arrays):
    large(*arrays)
    assert not UNDER_RUNNER or all(x._home is not None for x in arrays)


def plain(*arrays):
    for x in arrays:
        assert type(x).__name__ == "ndarray"


def show(*values):
    print(*values)


def attempt(action):
    try:
        show(action())
    except Exception as error:
        show(type(error).__name__, error)
