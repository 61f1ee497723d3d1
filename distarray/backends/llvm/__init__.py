"""The compiled tier: a program as one vectorised loop of machine code, with NumPy's bits."""
