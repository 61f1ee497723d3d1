"""Run an unchanged NumPy program: rank 0 runs it, and the other ranks repeat its array calls."""
