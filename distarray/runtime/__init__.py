"""Processes, devices and messages. The only package that imports mpi4py or CuPy."""
