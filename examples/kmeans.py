"""K-means clustering by Lloyd's algorithm, on points whose rows are spread over the ranks.

    mpirun -n 4 python examples/kmeans.py --points 1000000

Only the centres travel: a step is a few small all-reduces, whatever the number of points.
"""

import argparse

import distarray as np


def make_blobs(count, features, clusters, seed=0):
    """Points scattered around the corners of a simplex."""
    corners = 3 * np.to_numpy(np.eye(clusters, features))
    members = np.arange(count)[:, None] % clusters == list(range(clusters))
    return members @ corners + np.random.default_rng(seed).random((count, features)) - 0.5


def nearest(points, centres):
    """The index of each point's nearest centre, and the squared distance to it."""
    squares = (points**2).sum(1)[:, None] - 2 * points @ centres.T + (centres**2).sum(1)
    return squares.argmin(1), squares.min(1)


def spread_out(points, clusters):
    """Starting centres: each is the point that lies farthest from those before it."""
    centres = points[:clusters].redistribute([np.Replicate()])
    for k in range(1, clusters):
        centres[k] = points[nearest(points, centres[:k])[1].argmax()]
    return centres


def kmeans(points, centres, steps=100, tolerance=1e-9):
    """The centres, each point's cluster, and the sum of squared distances."""
    for _ in range(steps):
        labels, squares = nearest(points, centres)
        sizes = np.bincount(labels, minlength=len(centres))[:, None]
        members = labels[:, None] == list(range(len(centres)))
        moved = np.where(sizes > 0, members.T @ points / np.maximum(sizes, 1), centres)
        if np.linalg.norm(moved - centres) < tolerance:
            break
        centres = moved
    return centres, labels, squares.sum()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--points", type=int, default=100_000)
    parser.add_argument("--features", type=int, default=8)
    parser.add_argument("--clusters", type=int, default=5)
    options = parser.parse_args()

    points = make_blobs(options.points, options.features, options.clusters)
    with np.trace_communication() as trace:
        _, labels, inertia = kmeans(points, spread_out(points, options.clusters))
    np.print("cluster sizes:", sorted(np.bincount(labels).tolist()))
    np.print(f"inertia: {inertia:.6f}")
    np.print(f"rank 0 received {trace.bytes_received} bytes; the points take {points.nbytes}")


if __name__ == "__main__":
    main()
