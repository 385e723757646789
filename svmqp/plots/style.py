"""Colours, markers, legends and grids that the plots share.

A marker's shape shows the row's role, and its colour the class, if there is one. A function named
`draw_…` returns its entries for the legend.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import cycle
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import hsv_to_rgb, to_hex
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from numpy.typing import NDArray

from svmqp.data.tasks import REGRESSION
from svmqp.data.training_set import TrainingSet
from svmqp.kernels import Kernel
from svmqp.kernels.given import Function
from svmqp.plots import subjects
from svmqp.plots.subjects import ColumnNames
from svmqp.solving.solution import Solution
from svmqp.support.arrays import (
    Mask,
    Matrix,
    Rows,
    Vector,
    centre_of,
    dense,
    numeric,
    shifted,
    spread,
)
from svmqp.support.errors import InputError

# From Okabe and Ito's palette, which stays distinct under colour blindness.
BLUE, ORANGE, GREEN, PINK, GREY = "#0072B2", "#E69F00", "#009E73", "#CC79A7", "#808080"
PALETTE = (BLUE, ORANGE, GREEN, PINK, "#56B4E9", "#D55E00", "#F0E442")
CLASS_COLOURS = {-1: BLUE, 1: ORANGE}
MARKERS = {
    "non_support": ".",
    "support": "o",
    "free": "o",
    "bounded_on_margin": "D",
    "inside_margin": "s",
    "beyond_margin": "P",
    "misclassified": "X",
    "above_tube": "^",
    "below_tube": "v",
    "above_fit": "^",
    "below_fit": "v",
    "outlier": "X",
    "excluded": "*",
}
SPARE_MARKERS = "ph<>d"  # for roles that a user's machine names
SHADE = 0.13  # the opacity of a tube or a region
LONG_TAIL = 12  # margins, past which an axis turns logarithmic
NOT_SUPPORT = ("non_support", "excluded")
WITHOUT_SLACK = ("support", "free", "bounded_on_margin")
POINTS = {1: 600, 2: 160}  # along each axis, by the number of features
LEGEND_LINES = 11  # from so many entries on, a legend has another column
PADDING = 0.08  # around the rows, as a share of their range

Box = tuple[Vector, Vector]  # the lower and the upper corner
Strings = NDArray[np.str_]  # a colour or a role for each row


def axes(ax: Axes | None, **options: Any) -> Axes:
    """Return `ax`, or the axes of a new figure if it is None."""
    return ax or plt.figure(figsize=(7.2, 4.4), layout="compressed").add_subplot(**options)


def foreground() -> str:
    """Return the current style's text colour, so that lines show in dark styles too."""
    return plt.rcParams["text.color"]


def escaped(value: object) -> str:
    """Return a user's text, shortened and kept out of matplotlib's formula parser."""
    text = str(value)
    return (text if len(text) <= 28 else f"{text[:16]}…{text[-11:]}").replace("$", r"\$")


def feature_name(columns: ColumnNames, j: int) -> str:
    return escaped(columns[j]) if isinstance(columns, tuple) else f"$x_{{{j + 1}}}$"


def colours(y: Vector) -> list[str]:
    return [CLASS_COLOURS[sign] for sign in y]


def row_colours(s: Solution) -> Strings:
    """Return each row's colour: by class, or else by being a support vector and having slack."""
    data = s.data
    if data.classes is not None:
        return np.array(colours(data.y))
    kinds = [np.isin(s.plain_roles, kind) for kind in (NOT_SUPPORT, WITHOUT_SLACK)]
    return np.select(kinds, [GREY, BLUE], ORANGE)


def palette(count: int) -> Strings:
    """Return `count` colours. Past the palette, they are hues a golden angle apart, in 3 tones."""
    if count <= len(PALETTE):
        return np.array(PALETTE[:count])
    tones = cycle([(0.9, 0.75), (0.6, 0.95), (1.0, 0.5)])
    hues = (0.57 + np.arange(count) * (3 - 5**0.5) / 2) % 1
    return np.array([to_hex(tuple(hsv_to_rgb((hue, *next(tones))))) for hue in hues])


def thinning(n: int) -> float:
    """Return the factor by which marks shrink or fade when there are n of them."""
    return float(np.clip(300 / n, 0.15, 1))


def draw_rows(ax: Axes, s: Solution, *coordinates: Vector) -> list[Artist]:
    """Scatter a solution's training rows at these two or three coordinates."""
    data, roles = s.data, s.plain_roles
    if data.classes is not None:
        return class_entries(data) + scatter(ax, roles, row_colours(s), coordinates)
    if data.task == REGRESSION and not subjects.tube(s.plane):
        roles = np.char.replace(roles, "_tube", "_fit")
    return scatter(ax, roles, row_colours(s), coordinates, coloured_legend=True)


def scatter(
    ax: Axes,
    roles: Strings,
    shades: Strings,
    coordinates: Sequence[Vector],
    coloured_legend: bool = False,
) -> list[Artist]:
    """Scatter rows with a marker for each role, and return a legend entry for each role.

    Any coordinates past the last role are those of unlabelled rows.
    """
    scale, present = thinning(len(roles)), np.unique(roles).tolist()
    entries: list[Artist] = []
    markers = {role: marker for role, marker in MARKERS.items() if role in present}
    markers |= zip([role for role in present if role not in MARKERS], cycle(SPARE_MARKERS))
    for role, marker in markers.items():
        rows = np.flatnonzero(roles == role)
        edge_width = 0.3 if role not in NOT_SUPPORT and scale > 0.5 else 0.0
        look: dict[str, Any] = {
            "c": shades[rows],
            "marker": marker,
            "s": scale * (44 if role in ("free", "non_support") else 30),
            "edgecolors": foreground(),
            "linewidths": 1.1 if role == "free" else edge_width,
            "rasterized": len(roles) > 2000,
            "zorder": 4 if role == "free" else 3,
        }
        if len(coordinates) == 3:
            look["depthshade"] = False
        ax.scatter(*(values[rows] for values in coordinates), **look)
        colour = shades[rows][0] if coloured_legend else GREY
        entries.append(marker_entry(marker, escaped(role.replace("_", " ")), colour))
    if len((unlabelled := [values[len(roles) :] for values in coordinates])[0]):
        look = {"marker": "+", "s": 36 * thinning(len(unlabelled[0])), "linewidths": 0.7}
        entries.append(ax.scatter(*unlabelled, **look, color=GREY, label="unlabelled", zorder=2.5))
    return entries


def draw_slack(ax: Axes, s: Solution, starts: Matrix, ends: Matrix, shades: Strings) -> Line2D:
    """Draw each row's slack as a segment from its start to its end."""
    segments = list(np.stack([starts, ends], axis=1))
    lines = LineCollection(segments, colors=shades, linewidths=0.8)
    lines.set(alpha=float(np.clip(60 / len(shades), 0.15, 0.8)), rasterized=len(shades) > 2000)
    ax.add_collection(lines, autolim=False)
    return line_entry(subjects.slack_name(s), color=GREY, lw=0.8)


def draw_diagonal(ax: Axes, values: Vector) -> Line2D:
    start = values.min()  # the view grows to hold this point, so it must be among the values
    return ax.axline((start, start), slope=1, color=foreground(), linewidth=0.8, label="equal")


def class_entries(data: TrainingSet) -> list[Artist]:
    pairs = zip(CLASS_COLOURS.values(), data.labels.tolist(), strict=True)
    return [Patch(color=colour, label=f"class {escaped(label)}") for colour, label in pairs]


def marker_entry(marker: str, label: str, colour: str = GREY) -> Line2D:
    edge = foreground() if marker == "o" else colour
    return Line2D(
        [], [], marker=marker, color=colour, markeredgecolor=edge, linestyle="", label=label
    )


def line_entry(label: str, **style: Any) -> Line2D:
    style.setdefault("color", foreground())
    return Line2D([], [], label=label, **style)


def add_legend(ax: Axes, entries: Sequence[Artist], wanted: bool) -> Axes:
    """Put a legend inside the axes, where it hides least, if `wanted`. Return the axes."""
    if wanted and entries:
        look: Any = {"fontsize": "x-small", "framealpha": 0.8, "labelspacing": 0.3}
        ax.legend(handles=entries, loc="best", ncols=1 + len(entries) // LEGEND_LINES, **look)
    return ax


def keep_margin_in_view(ax: Axes, axis: str, margin: float) -> None:
    """Make the "x" or "y" axis linear within ±margin, and logarithmic beyond."""
    set_scale, ticks = (ax.set_xscale, ax.xaxis) if axis == "x" else (ax.set_yscale, ax.yaxis)
    set_scale("symlog", linthresh=margin)
    ticks.set_major_formatter("{x:g}")


def leading_directions(
    X: Rows, count: int, counted: Mask, apart_from: Vector | None = None
) -> Matrix:
    """Return the `counted` rows' first principal directions, as columns.

    They are orthogonal to `apart_from`, and are estimated from a sample of up to 500 rows.
    """
    X = shifted(X, centre_of(X))  # a large offset would cancel in the products below
    mean = (counted / counted.sum()) @ X
    sample = X[np.flatnonzero(counted)[spread(int(counted.sum()), 500)]]
    unit = np.zeros(X.shape[1])
    if apart_from is not None and apart_from.any():
        unit = apart_from / np.linalg.norm(apart_from)

    def inner(rows: Rows) -> Matrix:
        """Return inner products with the sample, both centred and orthogonal to `unit`."""
        products = dense(rows @ sample.T) - (rows @ mean)[:, None] - sample @ mean + mean @ mean
        return products - np.outer(rows @ unit - mean @ unit, sample @ unit - mean @ unit)

    values, vectors = np.linalg.eigh(inner(sample))
    values, vectors = values[::-1][:count], vectors[:, ::-1][:, :count]
    weights = vectors / np.sqrt(np.where(values > 1e-12 * abs(values[0]), values, np.inf))
    directions = sample.T @ weights - np.outer(mean, weights.sum(axis=0))
    return directions - np.outer(unit, unit @ directions)


def feature_count(X: Rows, kernel: Kernel) -> int:
    """Return the number of features that can be drawn, which is 0 for a precomputed kernel."""
    return 0 if kernel.is_precomputed else numeric(X).shape[1]


def counted_rows(data: TrainingSet, included: Mask) -> Mask:
    """Return `included`, followed by True for each unlabelled row."""
    return np.append(included, np.ones(data.spanning_rows.shape[0] - data.n, dtype=bool))


def all_rows(data: TrainingSet) -> tuple[Matrix, Mask]:
    """Return the training rows and then any unlabelled ones, and which of them a view must hold."""
    return dense(data.spanning_rows), counted_rows(data, data.included)


def frame(X: Matrix, included: Mask, padding: float = PADDING) -> Box:
    """Return a box around the included rows, and around excluded ones unless they are far off."""
    near = 1.5 * np.ptp(X[included], axis=0)
    X = X[included | (np.abs(X - X[included].mean(axis=0)) <= near).all(axis=1)]
    span = np.ptp(X, axis=0)
    border = padding * np.where(span > 0, span, 6 * (span.max() or 1.0))
    return X.min(axis=0) - border, X.max(axis=0) + border


def domain(X: Matrix, included: Mask, kernel: Kernel, padding: float = PADDING) -> Box:
    """Return the box on which to evaluate f.

    It is the `frame`, but unpadded for a user's kernel, which may be undefined beyond the data.
    """
    return frame(X, included, 0.0 if isinstance(kernel, Function) else padding)


def on_grid(
    box: Box, function: Callable[[Matrix], Any], points: int | None = None
) -> tuple[Sequence[Matrix], NDArray[Any]]:
    """Return the coordinates of a grid over the box, and the function's values on it."""
    grid = np.meshgrid(*np.linspace(*box, points or POINTS[len(box[0])]).T)
    try:
        values = function(np.reshape(grid, (len(grid), -1)).T)
    except InputError as error:
        raise InputError(
            "The kernel fails between the rows, so f cannot be drawn there. "
            "Plot the solution with view='decision'."
        ) from error
    return grid, values.reshape(grid[0].shape)


def set_view(ax: Axes, box: Box, columns: ColumnNames) -> None:
    """Make the box the view, and name its axes."""
    for j, (axis, *limits) in enumerate(zip("xy", *box, strict=False)):
        ax.set(**{f"{axis}lim": limits, f"{axis}label": feature_name(columns, j)})
    sides = box[1] - box[0]
    if len(sides) == 2 and max(sides) < 3 * min(sides):
        ax.set_aspect("equal")
