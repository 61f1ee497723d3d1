"""What the gradient through a sparse solve costs, in time and memory, beside the value alone.

    OMP_NUM_THREADS=1 mpirun -n 2 python -m benchmarks.adjoints

Each form solves one implicit diffusion step on a square grid by conjugate gradients, and is
differentiated by the diffusivity. Memory is the peak that tracemalloc sees on the worst rank, with
the buffer pool off.
"""

import argparse
import gc
import statistics
import tracemalloc
from functools import partial

import numpy as np

import distarray as da
from benchmarks.timing import WORLD, format_seconds, interleave, ratio_quartiles
from distarray.autodiff import value_and_grad
from distarray.scipy import sparse
from distarray.scipy.sparse import linalg
from examples.inverse_problem import flow_matrix


def links(k):
    """The diffusivity between neighbours in a column, and between those in a row."""
    return (k[1:] + k[:-1]) / 2, (k[:, 1:] + k[:, :-1]) / 2


def triplets(k):
    cells, parts = da.arange(k.size).reshape(k.shape), []
    pairs = (cells[1:], cells[:-1]), (cells[:, 1:], cells[:, :-1])
    for link, (i, j) in zip(links(k), pairs):
        parts += [(link, i, i), (link, j, j), (-link, i, j), (-link, j, i)]
    parts.append((np.ones_like(k), cells, cells))
    data, row, col = (np.concatenate([x.ravel() for x in column]) for column in zip(*parts))
    return sparse.csr_array((data, (row, col)))


def diagonals(k):
    (down, across), n = links(k), len(k)
    down, across = down.ravel(), np.pad(across, [(0, 0), (0, 1)]).ravel()[:-1]
    main = 1 + sum(
        [np.pad(x, ends) for x, m in ((down, n), (across, 1)) for ends in ((0, m), (m, 0))]
    )
    bands = [-down, -across, main, -across, -down]
    return sparse.diags_array(bands, offsets=[-n, -1, 0, 1, n], format="csr")


def products(k):
    return flow_matrix(k) + sparse.eye_array(k.size)


def function(k):
    down, across = links(k)

    def product(v):
        u = v.reshape(k.shape)
        vertical, horizontal, result = down * np.diff(u, axis=0), across * np.diff(u), u.copy()
        result[1:] += vertical
        result[:-1] -= vertical
        result[:, 1:] += horizontal
        result[:, :-1] -= horizontal
        return result.ravel()

    return linalg.LinearOperator((k.size, k.size), product, dtype=float)


FORMS = {form.__name__: form for form in (triplets, diagonals, products, function)}


def misfit(form, k, before, measured):
    return ((linalg.cg(form(k), before, rtol=1e-8)[0] - measured) ** 2).sum()


def finished(compute):
    result = compute()
    da.synchronize()
    del result


def peak_bytes(run):
    with da.config.override(pool_limit=0):
        gc.collect()
        tracemalloc.start()
        run()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    return max(WORLD.allgather(peak))


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.adjoints", description=__doc__)
    parser.add_argument("--size", type=int, default=1000, help="cells along each side")
    parser.add_argument("--diffusivity", type=float, default=10, help="more takes more iterations")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", nargs="+", choices=FORMS, default=list(FORMS))
    args = parser.parse_args()
    rng = da.random.default_rng(0)
    k = args.diffusivity * (0.5 + rng.random((args.size, args.size)))
    operands = k, rng.random(k.size), rng.random(k.size)
    da.print(f"{'':<11}{'value':>11}{'with gradient':>15}{'ratio':>7}{'memory':>10}{'ratio':>7}")
    for name in args.only:
        value = partial(misfit, FORMS[name])
        pair = {"value": value, "both": value_and_grad(value)}
        contenders = {key: partial(finished, partial(f, *operands)) for key, f in pair.items()}
        times = interleave(contenders, args.rounds)
        alone, both = (format_seconds(statistics.median(each)) for each in times.values())
        ratio = ratio_quartiles(times["both"], times["value"])[1]
        least, most = map(peak_bytes, contenders.values())
        memory = f"{least / 2**20:>6.0f} MiB{most / least:>7.2f}"
        da.print(f"{name:<11}{alone:>11}{both:>15}{ratio:>7.2f}{memory}", flush=True)


if __name__ == "__main__":
    main()
