"""Linear operators whose functions may close over traced arrays, for a solver to iterate on."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from distarray.autodiff.keeping import is_sharded
from distarray.autodiff.recomputing import current_tape
from distarray.autodiff.rules.scipy.table import depends, untraced
from distarray.autodiff.tape import NotDifferentiableError, refuse
from distarray.autodiff.transforms import vjp
from distarray.scipy.sparse.linalg.operators import LinearOperator, Product
from distarray.scipy.sparse.linalg.vectors import Space
from distarray.settings import mode

_iterating: ContextVar[bool] = ContextVar("iterating", default=False)


@contextmanager
def iterating() -> Iterator[None]:
    """A solver runs in here. Traced arrays act as constants, so nothing is kept of its steps."""
    tape = current_tape.get()
    live = tape is not None and tape.live
    try:
        if tape is not None:
            tape.live = False
        with mode(_iterating, True):
            yield
    finally:
        if tape is not None:
            tape.live = live


def is_iterating() -> bool:
    """Whether a solver is running, so that traced arrays only seem to have no gradient."""
    return _iterating.get()


def of_function(like: LinearOperator, product: Product) -> LinearOperator:
    """The square operator of `product`, with untraced results and the layouts of `like`."""
    made: LinearOperator = LinearOperator(
        like.shape, lambda x: untraced(product(x)), dtype=like.dtype
    )
    return made._placed(like._mesh, like._splits)


def only_preconditioning(product: Callable[..., Any], matrix: Any, name: str) -> Callable[..., Any]:
    """`product`, which was made of the untraced `matrix`. That is right only within a solver.

    It is right too for the constant zeros on which a ``LinearOperator`` finds out its dtype.
    """

    def guarded(x: Any, *args: Any, **kwargs: Any) -> Any:
        if depends(matrix) and not is_iterating() and (depends(x) or np.any(x)):
            refuse(
                f"{name} of a traced matrix has no derivative rule. Use it as a solver's M=, where "
                "it needs none, or give it one with custom_vjp"
            )
        return product(x, *args, **kwargs)

    return guarded


def traced_product(operator: LinearOperator, x: Any) -> Any:
    """``operator @ x``, with the gradient of what the operator's function closes over."""
    try:
        return operator.matvec(x)
    except NotDifferentiableError:
        tape = current_tape.get()
        if tape is None or tape.traces(x):
            raise
        # The function may write its result to an array like `x`, which must then be traced.
        return operator.matvec(tape.wrap(x.copy()))


def transpose_by_tracing(product: Product, x: Any) -> Product:
    """The transpose of the linear `product`, which takes vectors like `x`.

    The trace copies what the function reads, so the program may change that afterwards.
    """
    pullback = vjp(product, x)[1]
    return lambda g: untraced(pullback(g)[0])


def transpose_for_later(
    operator: LinearOperator, x: Any, *, is_hermitian: bool
) -> Callable[[], Product]:
    """What gives the backward pass the product with the transpose of `operator`, as that is now.

    A function that cannot be traced, such as compiled code, has to be called again then. Its
    product with a random vector shows whether it is still the same.
    """
    try:
        captured = transpose_by_tracing(operator.matvec, x)
        return lambda: captured
    except Exception as error:
        forth = operator.matvec if is_hermitian else operator.rmatvec
        noise = np.random.default_rng(0).uniform(-1, 1, len(x)) if not is_sharded(x) else None
        probe = Space(operator, 0, x.dtype, x).noise(0) if noise is None else noise.astype(x.dtype)
        try:
            image = untraced(forth(probe)).copy()
        except NotImplementedError:
            refuse(
                "the backward pass needs the transpose of this LinearOperator, but its matvec "
                f"cannot be differentiated ({error}). Give it an rmatvec, or use custom_vjp"
            )

    def checked() -> Product:
        if not np.array_equal(untraced(forth(probe)), image):
            refuse(
                "the function of a LinearOperator gives other results than it did in the solve, "
                "and the backward pass needs it. Bind what it reads, as in `lambda x, k=k: ...`"
            )
        return lambda g: np.conjugate(untraced(forth(np.conjugate(g))))

    return checked
