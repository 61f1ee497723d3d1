"""A few eigenpairs or singular triplets, by Lanczos's method with thick restarts (Wu and Simon).

One Krylov space has but one vector of a repeated eigenvalue. So once the wanted pairs have
converged, the search starts afresh beside them, until it finds nothing better.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.sparse import linalg

from distarray.arrays.operands import as_array
from distarray.backends.host import Block
from distarray.comm.agreement import from_root
from distarray.scipy.calls import is_sharded, version
from distarray.scipy.sparse.linalg.operators import LinearOperator, as_operator
from distarray.scipy.sparse.linalg.vectors import Space, norm, orthogonalized, working_type

_RANKINGS: dict[str, Callable[[Block], Block]] = {
    "LM": lambda values: -abs(values),
    "SM": abs,
    "LA": np.negative,
    "SA": np.positive,
    "BE": lambda values: np.minimum(np.arange(len(values)) + 0.5, np.arange(len(values))[::-1]),
}
"""For ascending eigenvalues, keys that are least for those that are wanted most."""
_CERTAINTY = 1e-3
"""A runner-up is beaten if its residual is below this share of its distance from the winners."""


class _Lanczos:
    """An orthonormal basis, the operator's projection on it, and the next vector."""

    def __init__(self, product: Any, space: Space, size: int, start: Any, seed: int) -> None:
        self._product, self._space, self._seed, self._draws = product, space, seed, 0
        self.basis, self._projection = space.stack(size), np.zeros((size, size))
        self._filled, self._next = 0, start
        self.epsilon = float(np.finfo(space.dtype).eps)

    def _fresh(self) -> Any:
        self._draws += 1
        w = self._space.noise(self._seed, self._draws)
        w = orthogonalized(w, self.basis[: self._filled])[0] if self._filled else w
        return w / norm(w)

    def grow(self) -> tuple[Block, Block, Block]:
        """Fill the basis. Returns the Ritz values, their weights, and their residuals' lengths."""
        for j in range(self._filled, len(self.basis)):
            self.basis[j] = self._fresh() if self._next is None else self._next
            self._filled = j + 1
            image = self._space.fit(self._product(self.basis[j]))
            w, sizes = orthogonalized(image, self.basis[: j + 1])
            if not np.isfinite(length := float(norm(w))):
                raise linalg.ArpackError(
                    -9999, {-9999: "A product with the operator is not finite."}
                )
            self._projection[j, : j + 1] = sizes.real
            closed = length <= self.epsilon * np.linalg.norm(sizes)
            self._next, length = (None, 0.0) if closed else (w / length, length)
        values, weights = np.linalg.eigh(self._projection)
        return values, weights, length * abs(weights[-1])

    def combined(self, weights: Block) -> Any:
        """Ritz vectors, as rows."""
        return weights.T.astype(self._space.dtype) @ self.basis

    def restart(self, values: Block, weights: Block, afresh: bool) -> None:
        """Keep only these Ritz pairs. If they have converged, one may go on `afresh`."""
        count = self._filled = len(values)
        self.basis[:count] = self.combined(weights)
        self._projection[:count, :count] = np.diag(values)
        self._next = None if afresh else self._next


def _eigenpairs(
    product: Any,
    space: Space,
    k: int,
    which: str,
    v0: Any,
    ncv: Any,
    maxiter: Any,
    tol: float,
    rng: Any,
) -> tuple[Block, Any]:
    """The `k` wanted eigenvalues of a Hermitian `product`, ascending, and their vectors as rows."""
    n, rivals = space.length, 2 if which in ("LM", "BE") else 1
    if ncv is not None and min(ncv, n) <= k:
        raise ValueError(f"ncv must be k<ncv<=n, ncv={ncv}")
    if maxiter is not None and maxiter <= 0:
        raise ValueError(f"maxiter must be positive, maxiter={maxiter}")
    if v0 is not None:
        if np.shape(v0) not in ((n,), (n, 1)):
            raise ValueError(f"v0 must have shape {(n,)}, not {np.shape(v0)}")
        if not (length := norm(v0 := space.copy(v0))):
            raise linalg.ArpackError(-9, {-9: "Starting vector is zero."})
        v0 = v0 / length
    size = min(max(ncv or max(2 * k + 1, 20), k + 2 * rivals + 2), n)
    lanczos, found = _Lanczos(product, space, size, v0, _seed(space, rng)), None
    restarts = limit = 10 * n if maxiter is None else maxiter
    while restarts:
        values, weights, residuals = lanczos.grow()
        ranked = np.argsort(_RANKINGS[which](values), kind="stable")
        best, rounding = np.sort(ranked[:k]), lanczos.epsilon * abs(values).max()
        margins = np.maximum(max(tol, 0) * abs(values), rounding)
        converged, restarts = (residuals <= margins) | (size == n), restarts - 1
        if converged[best].all():
            if size < n and (
                found is None or (abs(values[best] - found) > 100 * margins[best]).any()
            ):
                found, restarts = values[best], limit
                lanczos.restart(found, weights[:, best], afresh=True)
                continue
            others = ranked[k : k + rivals]
            gaps = abs(values[others, None] - values[best]).min(axis=1)
            if not restarts or (converged[others] | (residuals[others] <= _CERTAINTY * gaps)).all():
                return values[best], lanczos.combined(weights[:, best])
        if restarts:
            kept = ranked[: (k + rivals + size) // 2]
            lanczos.restart(values[kept], weights[:, kept], afresh=False)
    best = best[converged[best]]
    message = f"No convergence ({limit} iterations, {len(best)}/{k} eigenvectors converged)"
    raise linalg.ArpackNoConvergence(message, values[best], lanczos.combined(weights[:, best]).T)


def _seed(space: Space, rng: Any) -> int:
    """One number for all ranks. Without `rng` it is fixed, so that runs repeat."""
    if rng is None:
        return 0
    drawing = rng if hasattr(rng, "random") else np.random.default_rng(rng)
    drawn = int(float(drawing.random()) * 2**53)
    return from_root(space.mesh._transport, lambda: drawn)


def _vector_bytes(A: Any, **_: Any) -> int:
    return int(8 * max(np.shape(A), default=0))


def _is_ours(*operands: Any) -> bool:
    """Whether to distribute. With no vector given, one of our operators is reason enough."""
    return any([is_sharded(x) or issubclass(type(x), LinearOperator) for x in operands])


@version(
    linalg.eigsh,
    creates=_vector_bytes,
    on_host=False,
    gathers="`M`; `sigma` without `OPinv`; a `mode` other than the normal one",
)
def _eigsh(
    A: Any,
    k: int,
    M: Any,
    sigma: Any,
    which: str,
    return_eigenvectors: bool,
    Minv: Any,
    OPinv: Any,
    mode: str,
    **search: Any,
) -> Any:
    general = M is not None or Minv is not None or mode != "normal"
    if general or (sigma is None) != (OPinv is None) or not _is_ours(A, OPinv, search["v0"]):
        return NotImplemented
    a = as_operator(A)
    if a.shape[0] != a.shape[1]:
        raise ValueError(f"expected square matrix (shape={a.shape})")
    if k <= 0:
        raise ValueError("k must be greater than 0.")
    if k >= a.shape[0]:
        return NotImplemented
    if which not in _RANKINGS:
        raise ValueError(f"which must be one of {' '.join(_RANKINGS)}")
    space = Space(a, 0, working_type(a.dtype), search["v0"])
    product = (a if OPinv is None else as_operator(OPinv)).matvec
    values, vectors = _eigenpairs(product, space, int(k), which, **search)
    values = values if sigma is None else float(sigma) + 1 / values
    keys = values
    if not return_eigenvectors and sigma is None:  # SciPy's order, which it documents.
        keys = {"LM": abs(values), "SM": -abs(values), "SA": -values}.get(which, values)
    order = np.argsort(keys, kind="stable")
    shown = as_array(values[order].astype(np.finfo(space.dtype).dtype), space.mesh)
    return (shown, vectors[order].T) if return_eigenvectors else shown


@version(linalg.svds, creates=_vector_bytes, on_host=False)
def _svds(
    A: Any,
    k: int,
    tol: float,
    which: str,
    return_singular_vectors: Any,
    solver: str,
    options: Any,
    random_state: Any = None,
    **search: Any,
) -> Any:
    """The eigenvectors of the smaller of the two Gram matrices span one side's singular vectors."""
    if not _is_ours(A, search["v0"]):
        return NotImplemented
    a, wanted = as_operator(A), return_singular_vectors
    linalg.svds(np.diag([1.0, 2, 3]), 1, None, tol, which, None, None, wanted, "arpack")
    if k != int(k) or not 0 < k < min(a.shape):
        raise ValueError("`k` must be an integer satisfying `0 < k < min(A.shape)`.")
    if solver not in ("arpack", "lobpcg", "propack"):
        raise ValueError("solver must be one of 'arpack', 'lobpcg' and 'propack'")
    tall = a if a.shape[0] >= a.shape[1] else a.H
    space = Space(tall, 1, working_type(a.dtype), search["v0"])
    search |= {"tol": tol**2, "rng": search["rng"] if random_state is None else random_state}
    end = "LA" if which == "LM" else "SA"
    basis = _eigenpairs(lambda x: tall.rmatvec(tall.matvec(x)), space, int(k), end, **search)[1].T
    image: Any = as_array(tall.matmat(basis), space.mesh)
    if not wanted:
        return np.linalg.svdvals(image)[::-1]
    left, values, turn = np.linalg.svd(image, full_matrices=False)
    sides = left[:, ::-1], basis @ turn[::-1].conj().T
    u, v = sides if tall is a else sides[::-1]
    return u if wanted != "vh" else None, values[::-1], v.conj().T if wanted != "u" else None
