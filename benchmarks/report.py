"""Results as a table and as a chart."""

import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchmarks.contest import OURS, SERIAL
from benchmarks.timing import format_seconds

Result = dict[str, Any]

HEADER = (
    f"{'work':<24}{'contender':<11}{'median':>11}{'ratio':>8}  {'quartiles':<16}"
    f"{'target':<13}{'first call':>11}{'peak memory':>12}{'moved':>11}"
)


def _bytes(count: int | None) -> str:
    if count is None:
        return "-"
    return f"{count / 2**20:.1f} MiB" if count >= 2**17 else f"{count} B"


def _verdict(ratio: float, target: float | None) -> str:
    if target is None:
        return ""
    return f"{target:g} {'met' if round(ratio, 2) <= target else 'MISSED'}"


def rows(result: Result) -> str:
    """A line for each contender. Ratios are to the baseline's time in the same round."""
    lines = []
    for name, each in sorted(result["contenders"].items(), key=lambda item: "fault" in item[1]):
        start = f"{'' if lines else result['work']:<24}{name:<11}"
        if "fault" in each:
            lines.append(f"{start}  {each['fault']}")
            continue
        low, middle, high = each["ratio_quartiles"]
        spread = "baseline" if name == result["baseline"] else f"{low:.2f} to {high:.2f}"
        lines.append(
            f"{start}{format_seconds(each['seconds']):>11}{middle:>8.2f}  {spread:<16}"
            f"{_verdict(middle, each['target']):<13}{format_seconds(each['first_seconds']):>11}"
            f"{_bytes(each['peak_bytes']):>12}{_bytes(each['bytes_moved']):>11}"
        )
    return "\n".join(lines)


def geometric_mean(programs: Sequence[Result]) -> str:
    """The whole programs' summary."""
    ratios = [result["contenders"][OURS]["ratio_quartiles"][1] for result in programs]
    return f"{'geometric mean':<24}{OURS:<22}{statistics.geometric_mean(ratios):>8.2f}"


def sweep_row(result: Result) -> str:
    """One line for a point of a sweep."""
    ours, *others = (result["contenders"][name] for name in (OURS, result["baseline"], SERIAL))
    times = "".join(f"{format_seconds(each['seconds']):>12}" for each in (ours, *others))
    ratio = ours["ratio_quartiles"][1]
    return (
        f"{result['work']:<24}{result['size']:>6}{result['ranks']:>6}{times}{ratio:>8.2f}"
        f"{1 / ours['over_numpy']:>10.2f}  {_verdict(ratio, ours['target'])}"
    )


SWEEP_HEADER = (
    f"{'work':<24}{'size':>6}{'ranks':>6}{'distarray':>12}{'baseline':>12}{'NumPy':>12}"
    f"{'ratio':>8}{'speed-up':>10}  target"
)


def chart(results: Sequence[Result], title: str, path: Path) -> None:
    """Each contender's ratio and its quartiles, on a logarithmic axis."""
    from matplotlib.figure import Figure

    figure = Figure((9, 1.5 + 0.45 * len(results)), layout="constrained")
    axes = figure.subplots()
    points: dict[str, list[tuple[float, ...]]] = {OURS: []}
    for row, result in enumerate(results):
        for name, each in result["contenders"].items():
            if name != result["baseline"] and "fault" not in each:
                points.setdefault(name, []).append((row, *each["ratio_quartiles"]))
        axes.axhspan(row - 0.5, row + 0.5, color="0.95" if row % 2 else "white", zorder=0)
    for k, (name, found) in enumerate(points.items()):
        places = [row + 0.12 * (k - (len(points) - 1) / 2) for row, *_ in found]
        errors = [[m - low for _, low, m, _ in found], [high - m for _, _, m, high in found]]
        ratios = [middle for _, _, middle, _ in found]
        axes.errorbar(ratios, places, xerr=errors, fmt="oDs^v<>"[k], markersize=5, label=name)
    axes.axvline(1, color="black", linewidth=1)
    axes.set_xscale("log")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set_yticks(range(len(results)), [result["work"] for result in results])
    axes.set(ylim=(len(results) - 0.5, -0.5), title=title)
    axes.set_xlabel("time over the baseline's: Numba's, else that by hand; less is better")
    axes.legend(loc="lower right")
    figure.savefig(path, dpi=110)
