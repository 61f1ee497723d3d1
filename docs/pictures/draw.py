"""Draw the pictures of the docs: ``python docs/pictures/draw.py``.

The speed chart shows the tables of performance.md, so run this after changing them. It also prints
their means, which the README quotes. ``python -m benchmarks.scaling`` draws scaling.png.
"""

import re
from pathlib import Path
from statistics import geometric_mean

from matplotlib.figure import Figure
from matplotlib.patches import FancyBboxPatch, Rectangle

HERE = Path(__file__).parent
INK, GREY, BLUE, ORANGE = "#222222", "#888888", "#0072b2", "#d55e00"
PALE = ("#a9d3ee", "#f6cf8a", "#a5dcc3", "#e9bfd7")


def placements():
    cases = {
        "mesh of 4\n[Shard(0)]": ((4, 1), [[0], [1], [2], [3]]),
        "mesh of 2 x 2\n[Shard(0), Shard(1)]": ((2, 2), [[0], [1], [2], [3]]),
        "mesh of 2 x 2\n[Replicate(), Shard(1)]": ((1, 2), [[0, 2], [1, 3]]),
    }
    figure = Figure(figsize=(8, 3.2), layout="constrained")
    for axes, (title, ((rows, columns), holders)) in zip(figure.subplots(1, 3), cases.items()):
        for number, ranks in enumerate(holders):
            height, width = 1 / rows, 1 / columns
            top, left = number // columns * height, number % columns * width
            axes.add_patch(Rectangle((left, top), width, height, fc=PALE[ranks[0]], ec="w", lw=3))
            label = "\nand\n".join(f"rank {rank}" for rank in ranks)
            axes.text(left + width / 2, top + height / 2, label, ha="center", va="center")
        axes.set(ylim=(1, 0), aspect=1, xticks=[], yticks=[], xlabel="axis 1", ylabel="axis 0")
        axes.set_title(title, family="monospace", size=11)
        axes.spines[:].set_visible(False)
    return figure


def call_path():
    boxes = {
        "call": (0, 0, 3, "Your statement", "b[1:] = a[1:] + a[:-1]"),
        "bind": (1, 0, 0, "Recognise the call", "Has one like it\nbeen made before?"),
        "routine": (1, 1, 1, "Routine", "NumPy's rules and errors"),
        "plan": (2, 1, 1, "Primitive", "Plans the layout\nand the messages"),
        "send": (2, 0, 0, "Send", "Halos leave at once,\nin program order"),
        "queue": (3, 0, 0, "Queue", "Arithmetic waits until\na result is needed"),
        "schedule": (3, 1, 1, "Schedule", "Groups the operations\ninto passes"),
        "run": (4, 0, 2, "Run each pass", "With NumPy on tiles,\nor as a compiled loop"),
    }
    arrows = [
        ("call", "bind", ""),
        ("bind", "send", "yes"),
        ("bind", "routine", "no"),
        ("routine", "plan", ""),
        ("plan", "send", ""),
        ("send", "queue", ""),
        ("queue", "run", "seen"),
        ("queue", "schedule", "new"),
        ("schedule", "run", ""),
    ]
    figure = Figure(figsize=(12, 3.2), layout="constrained")
    axes = figure.add_subplot(xlim=(-0.45, 4.45), ylim=(1.4, -0.4))
    axes.axis("off")
    patches = {}
    for name, (x, y, colour, title, text) in boxes.items():
        shape = FancyBboxPatch((x - 0.36, y - 0.26), 0.72, 0.52, "round,pad=0.03")
        shape.set(facecolor=PALE[colour], linewidth=0)
        patches[name] = axes.add_patch(shape)
        axes.text(x, y - 0.14, title, ha="center", va="center", weight="bold", size=11)
        axes.text(x, y + 0.1, text, ha="center", va="center", size=9.5)
    for source, target, label in arrows:
        start, end = boxes[source][:2], boxes[target][:2]
        ends = {"patchA": patches[source], "patchB": patches[target]}
        axes.annotate("", end, start, arrowprops={"arrowstyle": "-|>", "color": INK, **ends})
        x, y = (start[0] + end[0]) / 2, (start[1] + end[1]) / 2
        if start[0] == end[0]:
            axes.text(x + 0.03, y, label, va="center", size=9)
        else:
            axes.text(x, y - 0.05, label, ha="center", size=9)
    return figure


def table(heading):
    """The first table under a heading of performance.md, as a dict for each row."""
    section = (HERE.parent / "performance.md").read_text().split(f"# {heading}\n")[1]
    lines = re.search(r"(^\|.*\n)+", section, re.M)[0].replace("`", "").splitlines()
    names, _, *rows = [[cell.strip() for cell in line[1:-1].split("|")] for line in lines]
    return [dict(zip(names, row, strict=True)) for row in rows]


def speed():
    rows = [
        row for row in table("Operations and programs") if not row["Baseline"].startswith("NumPy")
    ]
    figure = Figure(figsize=(8, 5), layout="constrained")
    axes = figure.add_subplot(xscale="log")
    axes.axvline(1, color=INK, linewidth=1)
    for column, label, style in [
        ("NumPy", "NumPy on one core", {"color": GREY, "marker": "s"}),
        ("JAX", "jitted JAX", {"color": ORANGE, "marker": "^"}),
        ("distarray", "distarray on 2 ranks", {"color": BLUE, "s": 60}),
    ]:
        ratios = {y: float(row[column]) for y, row in enumerate(rows) if row[column]}
        axes.scatter(ratios.values(), ratios.keys(), label=label, zorder=3, **style)
        mean, worst = geometric_mean(ratios.values()), max(ratios.values())
        print(f"{label}: {len(ratios)} workloads, geometric mean {mean:.2f}, worst {worst:.2f}")
    axes.set_yticks(range(len(rows)), [re.split("[,:] ", row["Work"])[0] for row in rows])
    axes.set_xticks([1, 2, 4, 8], ["1", "2", "4", "8"])
    axes.set_xlabel("Time over that of an expert's mpi4py version (lower is better)")
    axes.minorticks_off()
    axes.invert_yaxis()
    axes.grid(color="#e5e5e5")
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0)
    figure.legend(loc="outside upper right", ncols=3, frameon=False, reverse=True)
    return figure


if __name__ == "__main__":
    for draw in placements, call_path, speed:
        draw().savefig(HERE / f"{draw.__name__.replace('_', '-')}.png", dpi=100)
