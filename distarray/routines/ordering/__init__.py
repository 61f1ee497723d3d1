"""NumPy's sorting, searching and set routines."""
