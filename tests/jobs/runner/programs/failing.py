import numpy as np


def fail(x):
    try:
        np.zeros(-1)
    except ValueError as error:
        raise RuntimeError(f"the sum is {x.sum()}") from error


print("before")
fail(np.ones(999))
