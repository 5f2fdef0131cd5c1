"""Draws each load's figures as multiples of one server's."""

from collections.abc import Sequence
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from benchmarks.report import OURS, Row

# The page shows through, so every colour has to stand out from both white and black.
INK = "#767d86"
MARKS = {
    OURS: ("o", "#2f81f7"),
    "uvicorn": ("|", INK),
    "gunicorn": ("x", "#b06fc9"),
    "granian": ("^", "#d9730d"),
    "h2corn": ("s", "#1a9e77"),
}
STYLE = {
    **dict.fromkeys(["text.color", "axes.labelcolor", "xtick.color", "ytick.color", "grid.color"], INK),
    **dict.fromkeys([f"axes.spines.{side}" for side in ("left", "right", "top", "bottom")], False),
    "font.size": 11,
    "svg.hashsalt": "chart",  # The same figures give the same file.
}
TICKS = [0.25, 0.5, 0.75, 1, 1.5, 2, 3, 4, 6, 8, 12, 16, 24, 32]


@matplotlib.rc_context(STYLE)
def draw(path: Path, rows: Sequence[Row], servers: Sequence[str], baseline: str) -> None:
    rows = [row for row in rows if baseline in row.figures]
    figure = Figure(figsize=(9.5, 1.3 + 0.36 * len(rows)), layout="constrained")
    axes = figure.subplots()
    axes.set_xscale("log")
    axes.set_xticks(TICKS, [f"{tick:g}x" for tick in TICKS])
    for name in servers:
        marker, colour = MARKS[name]
        places = [place for place, row in enumerate(rows) if name in row.figures]
        multiples = [rows[place].figures[name] / rows[place].figures[baseline] for place in places]
        size, layer = (10, 2) if name == OURS else (6, 3)  # A peer that ties with ours stays visible.
        axes.plot(
            multiples,
            places,
            marker,
            color=colour,
            markersize=size,
            markeredgewidth=1.5,
            zorder=layer,
            label=name,
        )
        if name == OURS:
            for place, multiple in zip(places, multiples, strict=True):
                axes.text(
                    1.01,
                    place,
                    f"{multiple:.2f}x",
                    color=colour,
                    weight="bold",
                    va="center",
                    transform=axes.get_yaxis_transform(),
                )
    axes.axvline(1, color=INK, linewidth=1)
    axes.set_yticks(range(len(rows)), [row.label for row in rows])
    axes.set_ylim(len(rows) - 0.5, -0.5)
    axes.set_xlabel(f"Requests a second, as a multiple of {baseline}'s (logarithmic)")
    axes.minorticks_off()
    axes.tick_params(length=0)
    axes.grid(alpha=0.25)
    figure.legend(loc="outside upper right", ncols=len(servers), frameon=False, handletextpad=0)
    figure.savefig(path, transparent=True, metadata={"Date": None})
