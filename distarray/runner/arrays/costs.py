"""What work and moves cost, and so where an array should lie.

The unit is what spreading saves on one element of one cheap operation, about half a nanosecond. It
is a model and no clock, so that a script makes the same choices, and gets the same bits, each time.
"""

from functools import lru_cache
from itertools import zip_longest
from math import ceil, inf, prod
from typing import Any

SMALL_BYTES = 1 << 20
"""Below about this, NumPy on one core is done before the ranks have shared out the work."""

_START = 1.2e9
"""The work that takes NumPy about twice as long as the ranks take to start."""
_HUGE_BYTES = 1 << 27
_MOVE_PER_ELEMENT = 8
_MOST_CREDIT, _MOST_DEBT = 8, 4
"""In moves of the array. Within these an account can change its mind."""

few = inf
"""An array of fewer elements is small. Outside the runner all are."""
call = trip = 0.0
"""The cost of a command, and what a result on rank 0 adds to it."""
start = huge_bytes = inf
"""The work that starts the ranks, and the size of an array that is spread at once."""
work = 0.0
"""What has been done at home while the ranks were not there."""


def set_limit(small_bytes: float, eager: bool) -> None:
    """Call arrays large from `small_bytes` on. If `eager`, they are spread without delay."""
    global few, call, trip, start, huge_bytes
    # Loops compare sizes with it, which Python does faster with an integer.
    few = max(ceil(small_bytes / 8), 2) if small_bytes < inf else inf
    call, trip = few * 0.35, few * 1.25
    start, huge_bytes = (0, few) if eager else (_START, _HUGE_BYTES)


def promise(size: float, weight: float) -> float:
    """What a call at home counts towards `start`. The largest arrays gain most from the ranks."""
    if (gain := size * weight - 3 * call) <= 0:
        return 0
    return gain if size <= 4 * few else gain * min(size / (4 * few), 4)


@lru_cache(1024)
def outgrown(*shapes: tuple[int, ...]) -> int:
    """The size of the broadcast if it outgrows `shapes`, else 0."""
    size = prod([max(each) for each in zip_longest(*map(reversed, shapes), fillvalue=1)])
    return size if size > max(map(prod, shapes)) else 0


def move(size: int) -> float:
    """The cost of bringing `size` elements home, or of spreading them."""
    return _MOVE_PER_ELEMENT * size + 4 * trip


class Account:
    """What being spread has gained, or would have, for the arrays of one line and their results."""

    __slots__ = ("balance", "lopsided", "patience")

    def __init__(self) -> None:
        self.balance = 0.0
        self.patience = 1
        """It doubles each time that they come home for being picked through."""
        self.lopsided = 0
        """How many large views of them have lain on one rank."""

    def add(self, gain: float, size: int) -> None:
        """Count a gain or a loss of an array of `size` elements."""
        cost = _MOVE_PER_ELEMENT * size + 4 * trip
        if self.balance < _MOST_CREDIT * cost if gain > 0 else self.balance > -_MOST_DEBT * cost:
            self.balance += gain

    def give_up(self, size: int) -> None:
        """Note that an array has come home since being spread did not pay."""
        self.balance, self.patience = -self.patience * move(size), self.patience * 2


def account_at(site: Any) -> Account:
    """That of the arrays which `site` makes."""
    if site.account is None:
        site.account = Account()
    account: Account = site.account
    return account
