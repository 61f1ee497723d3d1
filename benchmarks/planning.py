"""What planning costs one rank of a large job. Plans are pure, so one process can tell."""

import time
from collections.abc import Callable, Sequence
from typing import Any

from distarray import Shard
from distarray.layout.grid import GridLayout, placed_layout
from distarray.layout.plans.alignment import plan_alignment
from distarray.layout.plans.transfers import Transfer, plan_transfer
from distarray.layout.plans.views import plan_selection

HEADER = f"{'plan':<24}{'ranks':>6}{'time':>12}{'a rank':>12}{'messages':>10}"


def _placed(mesh: tuple[int, ...], n: int, *placements: Any) -> GridLayout:
    return placed_layout(mesh, (n, n), placements)


def _stencil(held: GridLayout, rank: int) -> Transfer:
    """The transfer for ``u[:-2, :-2] + u[2:, 2:]``."""
    n = held.shape[0]
    views = tuple(plan_selection(held, (range(k, n - 2 + k),) * 2, rank)[0] for k in (0, 2))
    wanted = plan_alignment(views, ((0, 1), (0, 1)), (0, 1))[1]
    plans = [plan_transfer(view, want, rank) for view, want in zip(views, wanted)]
    return max(plans, key=lambda plan: len(plan.sends))


def _square(ranks: int) -> tuple[int, int]:
    side = round(ranks**0.5)
    return side, ranks // side


PLANS: dict[str, Callable[[int, int, int], Transfer]] = {
    "stencil, 1-D mesh": lambda ranks, n, rank: _stencil(_placed((ranks,), n, Shard(0)), rank),
    "stencil, 2-D mesh": lambda ranks, n, rank: _stencil(
        _placed(_square(ranks), n, Shard(0), Shard(1)), rank
    ),
    "Shard(0) to Shard(1)": lambda ranks, n, rank: plan_transfer(
        _placed((ranks,), n, Shard(0)), _placed((ranks,), n, Shard(1)), rank
    ),
}


def measure(counts: Sequence[int] = (64, 512, 4096), repeats: int = 5) -> list[dict[str, Any]]:
    """The time to make the layouts and an inner rank's plan, with nothing cached."""
    results = []
    for name, plan in PLANS.items():
        for ranks in counts:
            times = []
            for repeat in range(repeats):
                start = time.perf_counter()
                made = plan(ranks, 64 * ranks + repeat, ranks // 2 + _square(ranks)[1] // 2)
                messages = len(made.sends)  # A plan lists its messages when it is first asked.
                times.append(time.perf_counter() - start)
            results.append(
                {"plan": name, "ranks": ranks, "seconds": min(times), "messages": messages}
            )
    return results


def row(result: dict[str, Any]) -> str:
    seconds, ranks = result["seconds"], result["ranks"]
    return (
        f"{result['plan']:<24}{ranks:>6}{seconds * 1e3:>9.2f} ms{seconds / ranks * 1e6:>9.1f} us"
        f"{result['messages']:>10}"
    )
