"""Where blocks live and what computes on them: NumPy on the host, CuPy on a GPU."""
