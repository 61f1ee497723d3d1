"""CuPy blocks. Nothing imports this package, or CuPy, until a mesh asks for ``"cuda"``."""
