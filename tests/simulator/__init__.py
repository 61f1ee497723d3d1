"""A simulated GPU, on which the real CuPy runs. docs/gpu.md says what it can and cannot show.

With ``startup/`` on ``PYTHONPATH``, importing CuPy connects it to `device` in place of CUDA.
"""
