"""Principal component analysis of a matrix that need not fit in memory.

mpirun -n 4 python examples/pca.py [data.npy]
"""

import argparse
import sys

import numpy as np

import distarray as da


def generate(samples=200_000, features=64, factors=5):
    """A few hidden factors, mixed into many features, with noise."""
    rng = da.random.default_rng(0)
    mixing = np.random.default_rng(1).normal(size=(factors, features))
    x = rng.random((samples, factors)) @ mixing
    x += rng.random((samples, features))
    return x


def explained_variance(x):
    """The variance along each principal axis of standardised `x`."""
    x = x - x.mean(axis=0)
    scale = x.std(axis=0)
    x /= np.where(scale > 0, scale, 1)
    covariance = x.T @ x / (len(x) - 1)
    return np.linalg.eigvalsh(covariance)[::-1]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", nargs="?", help="a .npy file of samples by features")
    parser.add_argument("--components", type=int, default=10, help="how many to print")
    args = parser.parse_args()

    try:
        x = da.load(args.data, mmap_mode="r") if args.data else generate()
        if x.ndim != 2 or len(x) < 2 or x.dtype.kind not in "biuf":
            raise ValueError(f"need real samples by features, not {x.dtype} of shape {x.shape}")
        x = x if x.dtype.kind == "f" and x.itemsize > 2 else x.astype(float)
        if not np.isfinite(x.sum(dtype=float)):
            raise ValueError("the data has NaN or infinite values")
    except (OSError, ValueError) as error:
        # All ranks get the same error, so one report is enough.
        da.print(f"pca.py: {error}", file=sys.stderr)
        sys.exit(1)
    da.print(f"{x.shape[0]} samples of {x.shape[1]} features, {x.nbytes / 2**20:.1f} MiB in all")
    da.print(f"{x.mesh.size} ranks; rank 0 has {x.local_shape}\n")

    with da.trace_communication() as trace:
        variance = explained_variance(x)
    ratio = variance / variance.sum()

    da.print("component    variance  explained  cumulative")
    for k in range(min(args.components, len(variance))):
        da.print(f"{k + 1:9}  {variance[k]:10.6f}  {ratio[k]:9.6f}  {ratio[: k + 1].sum():10.6f}")
    da.print(f"\nbytes moved by rank 0:\n{trace}")


if __name__ == "__main__":
    main()
