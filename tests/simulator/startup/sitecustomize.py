"""Python imports this at start-up, and so puts CuPy on the simulated device."""

from tests.simulator import hooks

hooks.install()
