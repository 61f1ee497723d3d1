"""Square brackets, and NumPy's indexing routines."""
