"""A few eigenpairs or singular triplets, by Lanczos's method with thick restarts (Wu and Simon).

Converged pairs are *locked*: the search starts afresh in the space orthogonal to them. That serves
two ends. A Krylov space has only one vector of a repeated eigenvalue, so the search goes on beside
the wanted pairs until it finds nothing better. And the rounding errors of a huge eigenvalue, such
as a penalty, drown the small ones, which can be resolved only once the huge one has been locked.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import linalg

from distarray.arrays.operands import as_array
from distarray.backends.host import Block
from distarray.comm.agreement import from_root
from distarray.scipy.calls import is_sharded, version
from distarray.scipy.sparse.linalg.operators import LinearOperator, for_solver
from distarray.scipy.sparse.linalg.vectors import (
    Space,
    careful_norm,
    norm,
    orthogonalized,
    working_type,
)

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
_MOST_ASIDE = 60
"""How many more vectors than are wanted may be locked for the sake of accuracy."""
_NOT_FINITE = "A product with the operator is not finite."
_DROWNED = (
    ". The wanted values are lost in the rounding errors of many huge ones. If those are "
    "penalties, remove their rows and columns, or use sigma="
)


class _Ritz(NamedTuple):
    """The approximate eigenpairs within a Krylov space."""

    values: Block
    weights: Block
    residuals: Block
    rounding: float
    """The error that rounding may have made in any of the values."""


class _Lanczos:
    """The locked pairs, an orthonormal basis beside them, and the operator's projection on that."""

    def __init__(self, product: Any, space: Space, size: int, start: Any, seed: int) -> None:
        self._product, self._space, self._size, self._seed = product, space, size, seed
        self.epsilon, self._draws, self._largest = float(np.finfo(space.dtype).eps), 0, 0.0
        self.locked, self.errors = np.empty(0), np.empty(0)
        """The locked values, and how far each may be off."""
        self.vectors = space.stack(size)
        """The locked vectors and then the basis, as rows."""
        self._begin(start)

    def _begin(self, start: Any) -> None:
        size = len(self.vectors) - len(self.locked)
        self._projection, self._filled, self._next = np.zeros((size, size)), 0, start
        self._asymmetry = 0.0

    @property
    def spans_all(self) -> bool:
        """Whether the vectors fill the whole space, which makes the Ritz pairs exact."""
        return bool(len(self.vectors) == self._space.length)

    def _fresh(self, count: int) -> Any:
        self._draws += 1
        w = self._space.noise(self._seed, self._draws)
        w = orthogonalized(w, self.vectors[:count])[0] if count else w
        return w / norm(w)

    def grow(self) -> _Ritz:
        """Fill the basis."""
        first, length = len(self.locked), None
        for j in range(self._filled, len(self._projection)):
            self.vectors[first + j] = self._fresh(first + j) if self._next is None else self._next
            image = self._space.fit(self._product(self.vectors[first + j]))
            w, sizes = orthogonalized(image, self.vectors[: first + j + 1])
            if length is not None:  # Without rounding, these two elements would be equal.
                self._asymmetry = max(self._asymmetry, abs(float(sizes[-2].real) - length))
            if not np.isfinite(length := careful_norm(w)):
                raise linalg.ArpackError(-9999, {-9999: _NOT_FINITE})
            self._projection[j, : j + 1] = sizes[first:].real
            closed = length <= self.epsilon * float(abs(sizes).max())
            self._next, length = (None, 0.0) if closed else (w / length, length)
        values, weights = np.linalg.eigh(self._projection)
        self._largest = max(self._largest, largest := abs(values).max())
        noise = min(self._asymmetry, 10 * self.epsilon * self._largest)
        residuals = (0 if self.spans_all else length) * abs(weights[-1])
        return _Ritz(values, weights, residuals, max(self.epsilon * largest, noise))

    def _combined(self, weights: Block) -> Any:
        """Ritz vectors, as rows."""
        return weights.T.astype(self._space.dtype) @ self.vectors[len(self.locked) :]

    def restart(self, ritz: _Ritz, kept: Block) -> None:
        """Shrink the basis to the pairs `kept`."""
        first, count = len(self.locked), len(kept)
        self.vectors[first : first + count] = self._combined(ritz.weights[:, kept])
        self._projection[:count, :count], self._filled = np.diag(ritz.values[kept]), count

    def lock(self, ritz: _Ritz, chosen: Block, errors: Block) -> None:
        """Lock the pairs `chosen`, and start afresh."""
        first, count = len(self.locked), len(self.locked) + len(chosen)
        vectors = self._space.stack(min(count + self._size, self._space.length))
        vectors[:first] = self.vectors[:first]
        vectors[first:count] = self._combined(ritz.weights[:, chosen])
        self.vectors, self.locked = vectors, np.append(self.locked, ritz.values[chosen])
        self.errors = np.append(self.errors, errors[chosen])
        self._begin(None)

    def pairs(self, chosen: Block) -> tuple[Block, Any]:
        """The locked values `chosen`, and their vectors."""
        return self.locked[chosen], self.vectors[chosen]


def _ranked(values: Block, which: str) -> Block:
    """The positions of `values`, the most wanted first."""
    order = np.argsort(values, kind="stable")
    return order[np.argsort(_RANKINGS[which](values[order]), kind="stable")]


def _best(values: Block, which: str, k: int) -> Block:
    """The positions of the `k` most wanted `values`, by ascending value."""
    best = _ranked(values, which)[:k]
    return best[np.argsort(values[best], kind="stable")]


def _search(lanczos: _Lanczos, k: int, which: str, tol: float, rounds: int) -> tuple[Block, Any]:
    """Lock the `k` wanted pairs and return them, filling the basis at most `rounds` times."""
    cause = ""
    for left in reversed(range(rounds)):
        values, _, residuals, rounding = ritz = lanczos.grow()
        count, margins = len(lanczos.locked), np.maximum(tol * abs(values), rounding)
        converged, sharp = residuals <= margins, abs(values) * lanczos.epsilon**0.75 > rounding
        known, errors = np.append(lanczos.locked, values), np.append(lanczos.errors, margins)
        ranked, best = _ranked(known, which), _best(known, which, k)
        wanted, others = best[best >= count] - count, ranked[ranked >= count] - count
        found, rivals = _best(lanczos.locked, which, k), others[: _rivals(which)]
        tiny, huge = abs(values) < lanczos.epsilon**0.5 * abs(values).max(), sharp & converged
        drowned = tiny[wanted].any() and tiny.sum() > max(2, len(values) // 5) and huge.any()
        blurred = sharp.any() and converged[sharp].all() and not sharp[wanted].all()

        if count >= k and np.all(
            abs(known[best] - known[found]) <= 100 * np.maximum(errors[best], errors[found])
        ):
            gaps = abs(values[rivals, None] - known[found]).min(axis=1)
            if not left or (converged[rivals] | (residuals[rivals] <= _CERTAINTY * gaps)).all():
                return lanczos.pairs(found)
        elif (drowned or blurred) and left and count + huge.sum() <= k + _MOST_ASIDE:
            lanczos.lock(ritz, np.flatnonzero(huge), margins)
            continue
        elif drowned and rounding > _CERTAINTY * abs(values[tiny]).max():
            cause, converged = _DROWNED if left else "", sharp & converged
            break
        elif converged[wanted].all():
            exact = lanczos.spans_all
            lanczos.lock(ritz, wanted, margins)
            if exact or not left:
                return lanczos.pairs(_best(lanczos.locked, which, k))
            continue
        if left:
            lanczos.restart(ritz, others[: (len(wanted) + len(rivals) + len(values)) // 2])
    lanczos.lock(ritz, wanted[converged[wanted]], margins)
    done = np.append(best[best < count], np.arange(count, len(lanczos.locked)))
    values, vectors = lanczos.pairs(done[np.argsort(lanczos.locked[done])])
    message = f"No convergence ({rounds} iterations, {len(done)}/{k} eigenvectors converged){cause}"
    raise linalg.ArpackNoConvergence(message, values, vectors.T)


def _rivals(which: str) -> int:
    """At how many ends of the spectrum a better value may turn up."""
    return 2 if which in ("LM", "BE") else 1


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
    n = space.length
    if ncv is not None and min(ncv, n) <= k:
        raise ValueError(f"ncv must be k<ncv<=n, ncv={ncv}")
    if maxiter is not None and maxiter <= 0:
        raise ValueError(f"maxiter must be positive, maxiter={maxiter}")
    if v0 is not None:
        if np.shape(v0) not in ((n,), (n, 1)):
            raise ValueError(f"v0 must have shape {(n,)}, not {np.shape(v0)}")
        if not (length := careful_norm(v0 := space.copy(v0))):
            raise linalg.ArpackError(-9, {-9: "Starting vector is zero."})
        v0 = v0 / length
    size = min(max(ncv or max(2 * k + 1, 20), k + 2 * _rivals(which) + 2), n)
    lanczos = _Lanczos(product, space, size, v0, _seed(space, rng))
    # As in ARPACK, `maxiter` counts the restarts.
    return _search(lanczos, k, which, max(tol, 0), 1 + int(maxiter or 10 * n))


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
    a = for_solver(A)
    if a.shape[0] != a.shape[1]:
        raise ValueError(f"expected square matrix (shape={a.shape})")
    if k <= 0:
        raise ValueError("k must be greater than 0.")
    if k >= a.shape[0]:
        return NotImplemented
    if which not in _RANKINGS:
        raise ValueError(f"which must be one of {' '.join(_RANKINGS)}")
    space = Space(a, 0, working_type(a.dtype), search["v0"])
    product = (a if OPinv is None else for_solver(OPinv)).matvec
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
    a, wanted = for_solver(A), return_singular_vectors
    linalg.svds(np.diag([1.0, 2, 3]), 1, None, tol, which, None, None, wanted, "arpack")
    if k != int(k) or not 0 < k < min(a.shape):
        raise ValueError("`k` must be an integer satisfying `0 < k < min(A.shape)`.")
    if solver not in ("arpack", "lobpcg", "propack"):
        raise ValueError("solver must be one of 'arpack', 'lobpcg' and 'propack'")
    tall = a if a.shape[0] >= a.shape[1] else a.H
    space = Space(tall, 1, working_type(a.dtype), search["v0"])
    search |= {"tol": tol**2, "rng": search["rng"] if random_state is None else random_state}
    end = "LA" if which == "LM" else "SA"
    scale = 0.0

    def gram(x: Any) -> Any:
        """A multiple of the Gram matrix, which is in range wherever the matrix itself is."""
        nonlocal scale
        y = as_array(tall.matvec(x), space.mesh)
        scale = scale or careful_norm(y)
        return tall.rmatvec(y / scale if scale else y)

    basis = _eigenpairs(gram, space, int(k), end, **search)[1].T
    image: Any = as_array(tall.matmat(basis), space.mesh)
    if not wanted:
        return np.linalg.svdvals(image)[::-1]
    left, values, turn = np.linalg.svd(image, full_matrices=False)
    sides = left[:, ::-1], basis @ turn[::-1].conj().T
    u, v = sides if tall is a else sides[::-1]
    return u if wanted != "vh" else None, values[::-1], v.conj().T if wanted != "u" else None
