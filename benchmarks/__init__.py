"""Benchmarks. Run them with ``make bench`` or ``mpirun -n N python -m benchmarks``."""
