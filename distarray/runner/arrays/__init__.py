"""What a program under the runner gets for NumPy and SciPy."""
