"""Reduce a large block, with the same bits whether it is stored or computed as it is reduced."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from distarray.backends import loops
from distarray.backends.folds import Fold, lies_as_window, plan_fold
from distarray.backends.host import HOST, Backend, Block, DType
from distarray.backends.programs import Formula, cast_to, kernel_of, program_of
from distarray.backends.reducers import identity, partial_op
from distarray.graph import backlog, queue
from distarray.graph.issuing import issue_terms
from distarray.graph.loans import is_on_loan
from distarray.graph.nodes import Node, Recipe
from distarray.graph.sharded import Form, Sharded
from distarray.graph.sites import current_site, current_watch
from distarray.graph.steps import note_error
from distarray.graph.storage import DEFERRED
from distarray.layout.boxes import extents, whole
from distarray.layout.caches import cached
from distarray.layout.strides import memory_order
from distarray.settings import config

Axes = tuple[int, ...]

_PRODUCT: Formula = ((np.multiply, (~0, ~1)),)


def _ignore(step: int, error: str) -> None:
    pass


class Folder:
    """The reduction over `axes` of blocks of one shape. Results keep `axes` at length 1."""

    def __init__(self, fold: Fold, axes: Axes, backend: Backend) -> None:
        self.fold, self.axes, self.backend = fold, axes, backend
        self._shape = extents(fold.partials(whole(fold.shape)))
        self._merging = np.add if fold.ufunc is np.vecdot else fold.ufunc
        self._identity = identity(partial_op(self._merging), fold.dtype)
        self.is_final = all([self._shape[axis] == 1 for axis in axes])
        """Whether the partials are the result already."""
        self.keeps_rows = self.is_final and fold.keeps_rows

    def _partials(self) -> Block:
        partials = self.backend.empty(self._shape, self.fold.dtype)
        if self.fold.in_turn or not self.fold.by_window:
            partials.fill(self._identity)
        return partials

    def _total(self, partials: Block) -> Block:
        if self.is_final:
            return partials
        return loops.reduce(self._merging, partials, self.axes, self.fold.dtype, True)

    def of_deferred(self, x: Node, may_wait: bool = False) -> Block:
        """Reduce `x` in the pass that computes it. Hold `queue.lock` to call it.

        If it `may_wait`, the result may be one that the `backlog` has yet to fill.
        """
        partials = self._partials()
        try:
            queue.stream(x, self.fold, partials)
            if backlog.passes and not may_wait:
                queue.catch_up([partials])
        finally:  # An exception leaves rows undone too, and those must not raise it again later.
            if backlog.passes:
                errors = partial(note_error, current_site(1), current_watch(), "reduce")
                backlog.entrust(partials, errors)
        return self._total(partials)

    def of_formula(self, formula: Formula, inputs: Sequence[Any]) -> Block:
        """Reduce what `formula` makes of blocks that are ready, without storing it."""
        fold, partials, errors = self.fold, self._partials(), dict[tuple[int, str], None]()
        watch = current_watch()
        program = program_of(formula, tuple([x.dtype for x in inputs]), fold.dtype)
        report: Any = None if watch.words is None else lambda *error: errors.setdefault(error)
        with queue.lock:
            self.backend.run_program(program, inputs, [partials], fold.order, report, fold)
        for number, words in errors:
            if words in (watch.words or ()):
                name = program.steps[number][0].name
                current_site(1).warn(f"{words} encountered in {name}", watch)
        return self._total(partials)

    def of_factors(self, a: Block, b: Block) -> Block:
        """The inner product of stored blocks. Hold `queue.lock` to call it."""
        fold, partials = self.fold, self.backend.empty(self._shape, self.fold.dtype)
        program = program_of(_PRODUCT, (a.dtype, b.dtype), fold.dtype).with_factors()
        self.backend.run_program(program, (a, b), [partials] * 2, fold.order, _ignore, fold)
        return self._total(partials)

    def of_block(self, block: Block) -> Block:
        """Reduce a stored block. NumPy takes it whole if its order gives the same bits."""
        if self.backend is not HOST:
            return self.of_formula((), (block,))
        fold, is_exact = self.fold, self.fold.dtype.kind not in "fc"
        if not fold.by_window:
            is_exact = is_exact or fold.in_turn or (self.is_final and lies_as_window(fold, block))
        if is_exact or fold.ufunc not in (np.add, np.multiply):
            result = loops.reduce(fold.ufunc, block, self.axes, fold.dtype, True)
            # The order decides which of 0.0 and -0.0 is the extreme.
            if is_exact or result.all():
                return result
        return self.of_formula((), (block,))


def folder_for(ufunc: np.ufunc, form: Form, axes: Axes, dtype: DType, shape: Any = None) -> Folder:
    """For blocks of `shape`, by default this rank's own, that lie in memory as those of `form`."""
    return _folder(ufunc, form, axes, dtype, shape, form.mesh._backend.fold_elements)


@cached
def _folder(
    ufunc: np.ufunc, form: Form, axes: Axes, dtype: DType, shape: Any, limit: int
) -> Folder:
    shape = shape or extents(form.layout.boxes(form.mesh._rank)[0])
    order = tuple(memory_order(form.layout.shape, form.strides))
    return Folder(plan_fold(ufunc, dtype, shape, order, axes, limit), axes, form.mesh._backend)


@cached
def result_dtype(ufunc: np.ufunc, source: DType, dtype: Any) -> DType:
    """That of ``ufunc.reduce``."""
    result: DType = ufunc.reduce(np.ones(1, source), 0, dtype).dtype
    return result


@cached
def _copying(form: Form) -> Recipe:
    (box,), dtype = form.layout.boxes(form.mesh._rank), form.dtype
    kernel = kernel_of(cast_to(dtype), (dtype,), dtype, dtype)
    return Recipe(kernel, ((box,),), box, tuple(range(len(box))), HOST, form)


def fold(ufunc: np.ufunc, x: Sharded, axes: Axes, dtype: Any, may_wait: bool) -> Block:
    """``ufunc.reduce`` of this rank's block, which has elements, keeping `axes` at length 1.

    If it `may_wait`, a very large block is only reduced in the next sweep.
    """
    form = x._form or x._describe()
    folder = folder_for(ufunc, form, axes, result_dtype(ufunc, x.dtype, dtype))
    can_raise = current_watch().words is None
    may_wait = may_wait and folder.keeps_rows and not can_raise
    with queue.lock:
        if can_raise and queue.written:
            queue.run()  # A write that shared the pass would be left half done.
        if x._storage is DEFERRED:
            return folder.of_deferred(x._held, may_wait)
        if may_wait and _joins_sweep(x):
            return folder.of_deferred(issue_terms(_copying(form), (x,), current_site(1)), True)
    return folder.of_block(x._block)


def _joins_sweep(x: Sharded) -> bool:
    """Whether the block of `x` is a stored one, which is worth reading together with other work."""
    if x._storage.pending or x._strides or x._mesh._backend is not HOST or not config.defer:
        return False
    # Alone it would take twice as long in a sweep, unless it has to come from main memory anyway.
    return x._held.nbytes >= 2 * backlog.large and not is_on_loan(id(HOST.root(x._held)))
