"""Charts as SVG images. No figure is global, and no display is needed."""

import io
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from dash_ray.reporting.page import Chart, data_uri

# Okabe and Ito's palette, which colour-blind readers can tell apart, then darker tones.
COLOURS = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00"]
COLOURS += ["#332288", "#882255", "#999933", "#117733", "#661100", "#222222"]
GREY = "#8a94a4"
STYLE: Any = {
    "svg.fonttype": "none",
    "text.parse_math": False,
    "text.usetex": False,
    "font.size": 9.5,
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Helvetica", "Arial"],
    "axes.prop_cycle": cycler(color=COLOURS),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#e8ecf2",
    "legend.frameon": False,
    "legend.fontsize": 9,
    "legend.columnspacing": 1,
    "legend.handletextpad": 0.3,
}
SIZE = (4.2, 3.2)
LEGEND_LETTERS = 56

Points = tuple[ArrayLike, ArrayLike]


def chart(
    title: str,
    draw: Callable[..., None],
    caption: str = "",
    panels: int = 1,
    height: float | None = None,
) -> Chart:
    """`draw` is given the axes of each panel. A chart with a height spans the page."""
    with matplotlib.rc_context(STYLE):
        figure = Figure((11.5, height) if height else SIZE, layout="constrained")
        draw(*figure.subplots(1, panels, squeeze=False)[0])
        figure.savefig(svg := io.BytesIO(), format="svg", metadata={"Date": None})
    return Chart(title, data_uri(svg.getvalue(), "image/svg+xml"), caption, wide=bool(height))


def label(axes: Axes, x: str, y: str) -> None:
    axes.set(xlabel=x, ylabel=y)
    if len(names := axes.get_legend_handles_labels()[1]) > 1:
        columns = max(1, LEGEND_LETTERS // (max(map(len, names)) + 4))
        # Above the plot, where its markers cannot be taken for data.
        axes.figure.legend(loc="outside upper center", ncols=columns)


def whole_numbers(axes: Axes) -> None:
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))


def lines(
    title: str, series: Mapping[str, Points], x: str, y: str, caption: str = "", whole: bool = True
) -> Chart:
    """A series has a row of y values for each seed: their mean is drawn, in a band of all."""

    def draw(axes: Axes) -> None:
        for name, (xs, ys) in series.items():
            xs, rows = np.asarray(xs), np.atleast_2d(ys)
            marker = "o" if len(xs) <= 20 else ""
            (line,) = axes.plot(xs, rows.mean(0), marker=marker, markersize=3.5, label=name)
            axes.fill_between(xs, rows.min(0), rows.max(0), fc=line.get_color(), alpha=0.15)
        if whole:
            whole_numbers(axes)
        label(axes, x, y)

    return chart(title, draw, caption)


def dots(
    title: str,
    series: Mapping[str, Points],
    x: str,
    y: str,
    caption: str = "",
    from_zero: bool = False,
) -> Chart:
    def draw(axes: Axes) -> None:
        for name, (xs, ys) in series.items():
            axes.scatter(xs, ys, s=42, edgecolors="white", linewidths=0.6, label=name)
        if from_zero:
            axes.set_xlim(0, 1.08 * axes.get_xlim()[1])
        axes.locator_params("x", nbins=6)
        if x == "Members":
            whole_numbers(axes)
        label(axes, x, y)

    return chart(title, draw, caption)


def bars(title: str, values: Mapping[str, float], x: str, caption: str = "") -> Chart:
    def draw(axes: Axes) -> None:
        axes.barh(list(values), list(values.values()), height=0.6)
        axes.set(xlabel=x, ylim=(max(len(values), 4) - 0.5, -0.5))
        axes.grid(False, axis="y")

    return chart(title, draw, caption)


def percent(values: Sequence[Any]) -> np.ndarray:
    return 100 * np.asarray(values)
