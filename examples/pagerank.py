"""PageRank of a directed graph, by power iteration on a sparse matrix.

    mpirun -n 4 python examples/pagerank.py --pages 1000000
    mpirun -n 4 python examples/pagerank.py links.mtx

In a Matrix Market file, entry (i, j) is a link from page i to page j. Without one, the graph is
random. No rank ever has all the links.
"""

import argparse

import distarray as np
from distarray.scipy import io, sparse


def random_links(pages, degree=10, seed=0):
    """Links from anywhere, of which pages with low numbers get the most. Repeated ones add up."""
    rng = np.random.default_rng(seed)
    sources = rng.integers(pages, size=pages * degree)
    targets = (pages * rng.random(pages * degree) ** 3).astype(int)
    return sparse.csr_array((np.ones(pages * degree), (sources, targets)), shape=(pages, pages))


def pagerank(links, damping=0.85, tolerance=1e-10):
    """Each page's score, and the number of steps. A page without links points to all."""
    pages, degrees = links.shape[0], links.sum(axis=1)
    shares = np.where(degrees > 0, damping / np.where(degrees > 0, degrees, 1), 0)
    scores, steps, change = np.full(pages, 1 / pages), 0, 1
    while change > tolerance:
        passed = (scores * shares) @ links
        new = passed + (1 - passed.sum()) / pages
        scores, steps, change = new, steps + 1, abs(new - scores).sum()
    return scores, steps


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file", nargs="?", help="a Matrix Market file")
    parser.add_argument("--pages", type=int, default=100_000, help="of the random graph")
    parser.add_argument("--top", type=int, default=5, help="how many pages to list")
    options = parser.parse_args()

    links = io.mmread(options.file, spmatrix=False) if options.file else random_links(options.pages)
    scores, steps = pagerank(links)
    np.print(f"{links.shape[0]} pages, {links.nnz} links, {steps} steps")
    best = np.argsort(-scores)[: options.top]
    for page, score in zip(best.tolist(), scores[best].tolist()):
        np.print(f"page {page}: {score:.8f}")


if __name__ == "__main__":
    main()
