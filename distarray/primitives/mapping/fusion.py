"""Arrays whose elementwise work is put off, so that a whole chain of it can run at once.

Such an array starts as a `Draft`, which still owes the exchange of its halos. All ranks must agree
on when that happens, so a draft never outlasts its statement: it joins the next one, or is *bound*.
Binding fetches the halos of the whole chain in one exchange, and leaves a `chains.Step`. When a
step is computed, and whether at all, is then each rank's own business.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import Context, copy_context
from functools import lru_cache, partial
from typing import Any, NamedTuple
from weakref import WeakValueDictionary, ref

from distarray.backends.host import Block, DType
from distarray.graph import chains
from distarray.graph.aliasing import catch_up, owner_of, prepare_write, write_hooks, written
from distarray.graph.chains import Step
from distarray.graph.pieces import Pieces
from distarray.graph.sharded import A, BlockList, Sharded, defer, grid_of, undefer
from distarray.layout.boxes import extents, volume
from distarray.layout.grid import PLAN_CACHE_SIZE, SMALL_BLOCK, GridLayout, group_ranks
from distarray.layout.plans.transfers import elements_moved, plan_transfer
from distarray.layout.strides import memory_order
from distarray.primitives.mapping.elementwise import Plan, operand_pieces

_CACHED_ELEMENTS = 1 << 17
_LONGEST_CHAIN = 48
_SMALL_SHARE = 8
"""A halo, or an operand worth copying, is at most this fraction of the result."""


class Draft(NamedTuple):
    """An operation whose operands have not been lined up yet."""

    kernel: Callable[..., Any]
    operands: Sequence[Any]
    dtype: DType
    context: Context
    destiny: Any
    """Where in the program it is expected next."""


_waiting: WeakValueDictionary[int, Sharded] = WeakValueDictionary()
"""The arrays that are not computed yet, oldest first, by `id`."""


@contextmanager
def putting_off() -> Iterator[None]:
    """Within this, drafts may be made. Those still in use at its end are computed."""
    write_hooks.append(_before_write)
    try:
        yield
    finally:
        write_hooks.pop()
        if not write_hooks:
            _compute(list(_waiting.values()))


def draft(kernel: Callable[..., Any], plan: Plan, like: A, destiny: Any) -> A:
    """The result of `kernel`, which takes ``out=``, with nothing done yet."""
    mesh, (dtype,) = like._mesh, plan.dtypes
    # Catching up is a write, which would compute the draft that is waiting for it.
    catch_up([operand for operand in plan.operands if isinstance(operand, Sharded)])
    x = like._make(mesh, plan.layout, mesh._backend.empty((0,), dtype))
    x._strides = plan.strides
    x._chain = Draft(kernel, plan.operands, dtype, copy_context(), destiny)
    defer(x, partial(_touch, ref(x)), "not computed yet")
    _waiting[id(x)] = x
    return x


def claim(x: Any, place: Any) -> None:
    """Note that the operation at `place` uses `x`. A draft meant for it is seen no more."""
    if isinstance(x, Sharded) and isinstance(x._chain, Draft):
        if x._chain.destiny == place:
            _waiting.pop(id(x), None)
        else:
            name(x)


def name(x: Sharded, *, patient: bool = True) -> None:
    """Let any code see the draft `x`. If `patient`, its computation waits where that is safe."""
    _name(x, x._chain, patient)


def _name(x: Sharded, chain: Draft, patient: bool) -> None:
    binding = _Binding(x, copying=patient)
    step = x._chain = binding.bind(chain, x._strides)
    step.named = True
    binding.exchange()
    # A chain that alone keeps several arrays alive would cost more memory than it saves.
    costly = len(chains.steps_of([step])) > _LONGEST_CHAIN or _orphans(step) > 1
    if not patient or binding.exposed or costly or fits_cache(grid_of(x)):
        _compute([x])


def _orphans(step: Step) -> int:
    owners = {id(weak): weak for each in chains.steps_of([step]) for weak in each.owners}
    return sum([weak() is None for weak in owners.values()])


def write(target: Sharded, chain: Draft, *, patient: bool = False) -> None:
    """Compute `chain` straight into `target`, which has its shape and dtype and is settled.

    If `patient`, a target that is not computed yet only gets the longer chain. It has no views.
    """
    if patient and isinstance(target._chain, Step) and target._writeable:
        _compute([x for x in _waiting.values() if isinstance(x._chain, Draft)])
        _name(target, chain, patient)
        return
    binding, block = _Binding(target, copying=False), target._block
    prepare_write(target)
    step = binding.bind(chain, target._strides)
    binding.exchange()
    chains.write(step, block)
    written(target)


def reduce(x: Sharded, op: str, axes: tuple[int, ...], kernel: Callable[[Block], Block]) -> Block:
    """``kernel(x._block)``, a reduction by `op` that keeps `axes`, without storing that block."""
    if isinstance(x._chain, Draft):
        _bind(x)
    return chains.reduce(x._chain, op, axes, kernel)


def _bind(x: Sharded) -> None:
    binding = _Binding(x, copying=False)
    x._chain = binding.bind(x._chain, x._strides)
    binding.exchange()


def _touch(weak: Callable[[], Any]) -> None:
    _compute([weak()])


def _compute(arrays: Sequence[Sharded]) -> None:
    for x in arrays:
        if isinstance(x._chain, Draft):
            _bind(x)
    arrays = [x for x in arrays if x._chain is not None]
    for x in arrays:
        _waiting.pop(id(x), None)
    chains.store([x._chain for x in arrays])
    for x in arrays:
        step, x._chain = x._chain, None
        step.owners = [ref(x)]
        undefer(x)
        x._block = step.block


def _before_write(target: Sharded) -> None:
    """Compute whatever has yet to read the blocks of `target`."""
    if target._chain is not None:
        _compute([target])
    if _waiting:
        # Touching blocks that are out of date would communicate, and other ranks may not get here.
        backend, held = target._mesh._backend, vars(target)["_block"]
        blocks = held if isinstance(held, BlockList) else [held]

        def reads_target(x: Sharded) -> bool:
            if isinstance(x._chain, Draft):
                return True
            leaves = [block for _, block in chains.leaves_of(x._chain)]
            return x._mesh._backend is backend and backend.any_overlap(leaves, blocks)

        _compute(list(filter(reads_target, _waiting.values())))


def fits_cache(layout: GridLayout) -> bool:
    """Whether blocks are so small that tiles would cost more than they save."""
    return layout.small or layout.largest < _CACHED_ELEMENTS


@lru_cache(PLAN_CACHE_SIZE)
def is_near(held: GridLayout, wanted: GridLayout) -> bool:
    """Whether no more than a halo lies between two layouts."""
    if held.shape != wanted.shape:
        return False
    sparse = plan_transfer(held, wanted, 0).pattern in (None, "send_receive")
    return sparse and elements_moved(held, wanted) <= max(held.size // _SMALL_SHARE, SMALL_BLOCK)


class _Binding:
    """Turns drafts into steps in the layout of `like`, collecting the halos that they need."""

    def __init__(self, like: Sharded, *, copying: bool) -> None:
        self._like, self._layout, self._copying = like, grid_of(like), copying
        self._box = self._layout.box(like._mesh._rank) or ((0, 0),) * like.ndim
        self._dims: set[int] = set()
        self._sends: list[tuple[int, Block]] = []
        self._receives: list[tuple[int, Block]] = []
        self.exposed = False
        """Whether the chain reads memory that the program could change unnoticed."""

    def bind(self, chain: Draft, strides: Any) -> Step:
        """The step that does `chain`, once `exchange` has been called."""
        order = tuple(memory_order(self._layout.shape, strides))
        backend = self._like._mesh._backend
        step = Step(chain.kernel, [], chain.dtype, self._box, order, chain.context, backend, [])
        for x in chain.operands:
            near = isinstance(x, Sharded) and is_near(grid_of(x), self._layout)
            if near and isinstance(x._chain, Draft):
                step.inputs.append([(self._box, self.bind(x._chain, strides))])
                continue
            if near:
                pieces = self._with_halo(x)
            else:
                pieces = next(iter(operand_pieces(x, self._layout, self._like)), [])
            if near and x._chain is None:
                step.owners.append(ref(owner_of(x)))
            step.inputs.append(self._protected(x, pieces))
        return step

    def _protected(self, x: Any, pieces: Pieces) -> Pieces:
        """Plain arrays, replicas and blocks that were handed out are written to without notice."""
        backend = self._like._mesh._backend
        safe = isinstance(x, Sharded) and not (x._layout.replicated or owner_of(x)._exposed)
        if safe or not all([isinstance(block, backend.xp.ndarray) for _, block in pieces]):
            return pieces
        size = sum([block.size for _, block in pieces])
        if self._copying and size * _SMALL_SHARE <= volume(self._box):
            return [(box, block.copy("K")) for box, block in pieces]
        self.exposed = True
        return pieces

    def _with_halo(self, x: Sharded) -> Pieces:
        mesh, step = x._mesh, x._chain
        plan = plan_transfer(x._layout, self._layout, mesh._rank)
        block: Block = x._block if step is None else None
        pieces = [(kept.box, step or block[held.key]) for held, kept in plan.keeps]
        ranks = group_ranks(mesh._shape, plan.dims, mesh._rank)
        for peer, (piece,) in plan.sends.items():
            strip = block[piece.key] if step is None else chains.read(step, piece.box)
            self._sends.append((ranks[peer], strip))
        for peer, (piece,) in plan.receives.items():
            pieces.append((piece.box, mesh._backend.empty(extents(piece.box), x.dtype)))
            self._receives.append((ranks[peer], pieces[-1][1]))
        self._dims.update(plan.dims)
        return pieces

    def exchange(self) -> None:
        """Send all halos, in one message to each neighbour."""
        if not self._dims:
            return
        mesh, dims = self._like._mesh, tuple(sorted(self._dims))
        ranks = group_ranks(mesh._shape, dims, mesh._rank)

        def mail(strips: list[tuple[int, Block]]) -> dict[int, list[Block]]:
            messages: dict[int, list[Block]] = {}
            # The widest elements go first, which keeps all of them aligned.
            for rank, strip in sorted(strips, key=lambda each: -each[1].itemsize):
                messages.setdefault(ranks.index(rank), []).append(strip)
            return messages

        mesh._group(dims).send_receive(mail(self._sends), mail(self._receives), mesh._backend)
