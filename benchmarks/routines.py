"""Common routines on large arrays, each as a speed-up over NumPy on one core.

mpirun -n 2 python -m benchmarks.routines [--size 2048] [--only sort cumsum]
"""

import argparse
import statistics
from collections.abc import Callable
from typing import Any

import numpy as np

import distarray as da
from benchmarks.timing import WORLD, format_seconds, interleave

# In the names of `operands`, and with `np` for NumPy or distarray.
STATEMENTS = (
    "r = m + w",
    "r = m[::-1] + m",
    "r = m[: len(m) // 2] + m[len(m) // 2 :]",
    "r = m.T + m",
    "r = np.exp(m)",
    "r = np.where(m > 0.5, m, w)",
    "r = np.clip(m, 0.2, 0.8)",
    "r = m.astype(np.float32)",
    "r = np.round(m, 2)",
    "r = np.nan_to_num(gaps)",
    "r = np.isclose(m, w)",
    "r = np.select([m < 0.2, m > 0.8], [m, w])",
    "r = m.sum()",
    "r = m.mean(0)",
    "r = m.std(1)",
    "r = m.max(0)",
    "r = m.argmax(0)",
    "r = v.argmin()",
    "r = np.count_nonzero(m > 0.5)",
    "r = np.nanmean(gaps, 0)",
    "r = np.nanmax(gaps, 1)",
    "r = np.nanstd(gaps)",
    "r = np.average(m, 0, w)",
    "r = m.cumsum(0)",
    "r = v.cumsum()",
    "r = np.maximum.accumulate(v)",
    "r = np.diff(m, axis=0)",
    "r = np.gradient(m, axis=0)",
    "r = np.trapezoid(m, axis=0)",
    "r = np.convolve(v, taps, 'same')",
    "r = np.interp(v, knots, knots**2)",
    "r = np.polyval(taps, v)",
    "r = v[anywhere]",
    "r = v[nearby]",
    "r = m[rows]",
    "r = m[:, rows]",
    "r = m[i, j]",
    "r = knots[labels]",
    "r = v[v > 0.5]",
    "r = np.nonzero(m > 0.9)[1]",
    "r = np.take_along_axis(m, j, 1)",
    "r[anywhere] = v",
    "r[nearby] = v",
    "r.reshape(m.shape)[rows] = m",
    "r.reshape(m.shape)[i - 1, j] = m",
    "r[v > 0.5] = 0",
    "np.add.at(r, anywhere, v)",
    "np.add.at(r, nearby, v)",
    "np.add.at(r, nearby, 1)",
    "np.add.at(r.reshape(-1, 4), nearby[::4] // 4, v.reshape(-1, 4))",
    "r = np.add.reduceat(v, np.arange(0, v.size, 100))",
    "r = m[np.triu_indices(len(m), 1)]",
    "r = np.concatenate([m, w])",
    "r = np.stack([m, w], -1)",
    "r = np.roll(m, 5, 0)",
    "r = np.fft.fftshift(m)",
    "r = np.pad(m, 2)",
    "r = np.repeat(v, 2)",
    "r = np.repeat(v.reshape(-1, 4), 3, 0)",
    "r = np.tile(v, 2)",
    "r = np.tile(taps, (v.size // 4, 1))",
    "r = np.array([v, v])",
    "r = m.T.ravel()",
    "r = np.triu(m)",
    "r = np.sort(v)",
    "r = np.argsort(v)",
    "r = np.sort(m, 0)",
    "r = np.argsort(m, 0)",
    "r = np.partition(v, v.size // 2)[v.size // 2]",
    "r = np.median(v)",
    "r = np.percentile(m, 90, axis=0)",
    "r = np.unique(labels)",
    "r = np.unique(image)",
    "r = np.isin(labels, np.arange(0, 1000, 7))",
    "r = np.searchsorted(knots, v)",
    "r = np.digitize(v, knots[::100])",
    "r = np.bincount(labels, v)",
    "r = np.histogram(v, 100)[0]",
    "r = m @ m[0]",
    "r = m[:16, :16] @ v.reshape(16, -1)",
    "r = np.einsum('ij,ij->i', m, w)",
    "r = np.outer(m[0], w[0])",
    "r = np.linalg.norm(m, axis=0)",
    "r = np.cov(v.reshape(-1, 16), rowvar=False)",
    "r = np.linalg.solve(system, system[0])",
    "r = np.fft.rfft2(m)",
    "r = np.fft.fft(v)",
)


def operands(size: int) -> dict[str, np.ndarray[Any, Any]]:
    """Matrices of `size` by `size`, vectors of as many elements, and indices into both."""
    random = np.random.default_rng(0)
    m, w = random.random((2, size, size))
    i, j = (np.indices(m.shape) + random.integers(-2, 3, (2, size, size))).clip(0, size - 1)
    return {
        "m": m,
        "w": w,
        "image": (m * 256).astype(np.uint8),
        "gaps": np.where(w < 0.01, np.nan, m),
        "system": m[: size // 2, : size // 2] + size * np.eye(size // 2),
        "v": random.random(m.size),
        "r": np.zeros(m.size),
        "anywhere": random.integers(m.size, size=m.size),
        "nearby": (np.arange(m.size) + random.integers(-8, 9, m.size)).clip(0, m.size - 1),
        "labels": random.integers(1000, size=m.size),
        "rows": random.permutation(size),
        "i": i,
        "j": j,
        "taps": random.random(5),
        "knots": np.linspace(0, 1, 1000),
    }


def runner(statement: str, module: Any, arrays: dict[str, Any]) -> Callable[[], Any]:
    """A function that runs `statement` to its end with `module` as `np`, and returns `r`."""
    code = compile(statement, statement, "exec")
    names = {**arrays, "np": module, "r": arrays["r"].copy()}

    def run() -> Any:
        scope = dict(names)
        exec(code, scope)
        if module is da:
            da.synchronize()
        return scope["r"]

    return run


def main() -> None:
    """Check each statement's result against NumPy's, and print its speed-up."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=2048, help="the side of a matrix")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", nargs="+", default=[""], help="parts of the statements to run")
    options = parser.parse_args()
    plain = operands(options.size)
    sharded = {name: da.asarray(array) for name, array in plain.items()}
    gains = {}
    for statement in STATEMENTS:
        if not any(part in statement for part in options.only):
            continue
        ours, numpys = runner(statement, da, sharded), runner(statement, np, plain)
        np.testing.assert_allclose(da.to_numpy(ours()), numpys(), 1e-9, 1e-9, err_msg=statement)
        times = interleave({"ours": ours, "NumPy": numpys}, options.rounds, alone=["NumPy"])
        gains[statement] = statistics.median(b / a for a, b in zip(times["ours"], times["NumPy"]))
        seconds = format_seconds(statistics.median(times["NumPy"]))
        da.print(f"{statement:48} NumPy {seconds:>10}   speed-up {gains[statement]:5.2f}")
    worst = min(gains, key=gains.__getitem__)
    mean = statistics.geometric_mean(gains.values())
    da.print(f"{WORLD.size} ranks: geometric mean {mean:.2f}, worst {gains[worst]:.2f} ({worst})")


if __name__ == "__main__":
    main()
