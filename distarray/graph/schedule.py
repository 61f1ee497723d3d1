"""Decide which queued operations to run, which of them to store, and which can share a pass."""

from collections.abc import Collection, Iterator
from math import inf

from distarray.backends.programs import select
from distarray.graph import nodes
from distarray.graph.ops import Op, Patchwork, Region, chain_of

STORING_COST = 2.5
"""What writing a block and reading it back costs, in passes over memory."""
SMALL_SHARE = 8
"""An input is cheap to copy if it is at most this fraction of the result."""


def choose(
    queued: list[Op], wanted: Collection[Op], changing: Collection[int]
) -> tuple[list[Op], list[Op]]:
    """The operations to write or store now, in order, and those that stay in the queue.

    All writes run. So does what is `wanted`, and what is still of use but reads memory that those
    writes change, or the allocations that are `changing` next. `until` is left as the position of
    each operation's last reader.
    """
    _note_expiry(queued, changing)
    chosen, staying = [], []
    for op in reversed(queued):
        now, later = op.reader, op.until == inf or op.alive or op in wanted
        if op.target is None and not (now or later):
            continue
        op.until = inf if later else op.until
        reused = op.node.site.reused
        shared = now == inf or (now and later and (op.computed or op.kernel in reused))
        again = op.computed and (now or op in wanted)
        if again and op.cost > STORING_COST and op.kernel not in reused:
            reused.add(op.kernel)
            nodes.forget()  # The schedule that did not store it would be replayed.
        stored = op.expires < op.until or (shared and op.cost > STORING_COST) or op in wanted
        stored = stored or (now > 0 and op.kernel.function is select)
        until = op.until
        if stored or op.target is not None:
            chosen.append(op)
            now = until = op.position
        elif later:
            staying.append(op)
            op.computed |= bool(now)
        for x in op.regions:
            if not x.stored:
                x.until = max(x.until, until)
                x.reader = inf if now and x.reader not in (0, now) else now or x.reader
    return chosen[::-1], staying[::-1]


def _note_expiry(queued: list[Op], changing: Collection[int]) -> None:
    """Give each operation the position of the first write that changes what it depends on."""
    writes: dict[int, list[float]] = {}
    for op in queued:
        if op.target is not None:
            writes.setdefault(op.target.root, []).append(op.position)
    for root in changing:
        writes.setdefault(root, []).append(queued[-1].position + 1)
    for op in queued:
        op.expires, op.until, op.reader = inf, 0, 0
        for x in op.regions if writes else ():
            if not x.stored:
                op.expires = min(op.expires, x.expires)
            elif x.root in writes:
                op.expires = min([op.expires, *[at for at in writes[x.root] if at > op.position]])


class Group:
    """Chosen operations that may run as one pass."""

    def __init__(self, first: Op) -> None:
        self.roots = [first]
        self.ops = dict.fromkeys(chain_of([first]))
        self.snapshots: list[int] = []
        """The slots of small inputs that the first operation overwrites, such as a row."""
        self.staged = self._overwrites_input()
        """Whether it overwrites a large one, and so has to be computed in new memory first."""
        self.closed = self.staged or first.kernel.function is select

    def _overwrites_input(self) -> bool:
        target, backend = self.roots[0].target, self.roots[0].backend
        if target is None:
            return False
        inputs = dict.fromkeys([x for op in self.ops for x in op.regions if x.stored])
        elsewhere = [x for x in inputs if x.root == target.root and x.origin != target.origin]
        changed = [x for x in elsewhere if backend.overlaps(x.block, target.block)]
        if any([x.block.size * SMALL_SHARE > target.block.size for x in changed]):
            return True
        for x in changed:
            x.detach()
            self.snapshots.append(x.slot)
        return False

    def admit(self, op: Op) -> bool:
        """Add `op`, unless an element could then be read or written out of turn."""
        first = self.roots[0]
        alike = (op.box, op.order, op.backend) == (first.box, first.order, first.backend)
        if self.closed or not alike or op.kernel.function is select:
            return False
        chain = chain_of([op], self.ops)
        targets = [root.target for root in self.roots if root.target is not None]
        if any(_clash(op, target, chain) for target in targets):
            return False
        if op.target is not None and _clash(op, op.target, [*self.ops, *chain]):
            return False
        self.roots.append(op)
        self.ops.update(dict.fromkeys(chain))
        return True

    def results(self) -> Iterator[Op]:
        """The roots that anything outside the group can see."""
        end = self.roots[-1].position
        return (op for op in self.roots if op.target is not None or not 0 < op.until <= end)


def _clash(like: Op, target: Region, ops: list[Op]) -> bool:
    """Whether `ops` touch the memory of `target` other than as just that region."""
    for op in ops:
        for x in (*op.inputs, op.target):
            for part in x if type(x) is Patchwork else (x,) if isinstance(x, Region) else ():
                if not part.stored or part.root != target.root:
                    continue
                same = part is x and part.key == target.key
                if not same and like.backend.overlaps(part.block, target.block):
                    return True
    return False
