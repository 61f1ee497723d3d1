# Written by `make stubs`, with NumPy 2.4.
from numpy.testing import *
