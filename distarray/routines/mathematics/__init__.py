"""Ufuncs, and NumPy's mathematical functions."""
