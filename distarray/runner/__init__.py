"""``distarray run``: an unchanged NumPy program on all ranks, acting as one process."""
