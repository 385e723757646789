"""What the plots share: shape is the role, and colour is the class if there is one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import cycle
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import hsv_to_rgb, to_hex
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from svmqp.data.training_set import TrainingSet
from svmqp.kernels import Kernel, Precomputed
from svmqp.kernels.given import Function
from svmqp.plots import margins, style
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
LONG_TAIL = 12  # margin heights, past which an axis turns logarithmic
PLAIN = ("non_support", "excluded")
WITHOUT_SLACK = ("support", "free", "bounded_on_margin")
POINTS = {1: 600, 2: 160}  # along each axis, by the number of features
ROOM = 0.08


def axes(ax: Axes | None, **options: Any) -> Any:
    return ax or plt.figure(figsize=(7.2, 4.4), layout="compressed").add_subplot(**options)


def ink() -> Any:
    """The current style's foreground, so that dark styles work too."""
    return plt.rcParams["text.color"]


def plain(text: Any) -> str:
    """A user's text, kept short and out of matplotlib's formula parser."""
    text = str(text)
    return (text if len(text) <= 28 else f"{text[:16]}…{text[-11:]}").replace("$", r"\$")


def feature_name(columns: Any, j: int) -> str:
    return plain(columns[j]) if isinstance(columns, tuple) else f"$x_{{{j + 1}}}$"


def colours(y: Vector) -> list[str]:
    return [CLASS_COLOURS[sign] for sign in y]


def row_colours(s: Solution) -> Any:
    """By class. Without classes, by whether the row is a support vector and has slack."""
    data = s.data
    if data.classes is not None:
        return np.array(colours(data.y))
    kinds = [np.isin(s.plain_roles, kind) for kind in (PLAIN, WITHOUT_SLACK)]
    return np.select(kinds, [GREY, BLUE], ORANGE)


def palette(count: int) -> Any:
    """A colour for each class. Past the palette, hues a golden angle apart, in three tones."""
    if count <= len(PALETTE):
        return np.array(PALETTE[:count])
    tones = cycle([(0.9, 0.75), (0.6, 0.95), (1.0, 0.5)])
    hues = (0.57 + np.arange(count) * (3 - 5**0.5) / 2) % 1
    return np.array([to_hex(tuple(hsv_to_rgb((hue, *next(tones))))) for hue in hues])


def thinning(n: int) -> float:
    """The factor by which marks shrink or fade when there are n of them."""
    return float(np.clip(300 / n, 0.15, 1))


def draw_rows(ax: Any, s: Solution, *coordinates: Vector) -> list[Any]:
    """Scatter the rows, and return the legend's entries."""
    data, roles = s.data, s.plain_roles
    if data.classes is not None:
        return class_entries(data) + scatter(ax, roles, row_colours(s), coordinates)
    if margins.is_regression(data) and not margins.tube(s.plane):
        roles = np.char.replace(roles, "_tube", "_fit")
    return scatter(ax, roles, row_colours(s), coordinates, coloured_legend=True)


def scatter(
    ax: Any, roles: Any, shades: Any, coordinates: Sequence[Vector], coloured_legend: bool = False
) -> list[Any]:
    scale, present, entries = thinning(len(roles)), np.unique(roles).tolist(), []
    markers = {role: marker for role, marker in MARKERS.items() if role in present}
    markers |= zip([role for role in present if role not in MARKERS], cycle(SPARE_MARKERS))
    for role, marker in markers.items():
        rows = roles == role
        ax.scatter(
            *(values[rows] for values in coordinates),
            c=shades[rows],
            marker=marker,
            s=scale * (44 if role in ("free", "non_support") else 30),
            edgecolors=ink(),
            linewidths=1.1 if role == "free" else 0.3 * (role not in PLAIN and scale > 0.5),
            rasterized=len(roles) > 2000,
            zorder=4 if role == "free" else 3,
            **({"depthshade": False} if len(coordinates) == 3 else {}),
        )
        colour = shades[rows][0] if coloured_legend else GREY
        entries.append(marker_entry(marker, plain(role.replace("_", " ")), colour))
    return entries


def draw_slack(ax: Any, s: Solution, starts: Matrix, ends: Matrix, shades: Any) -> Line2D:
    segments = list(np.stack([starts, ends], axis=1))
    lines = LineCollection(segments, colors=shades, linewidths=0.8)
    lines.set(alpha=float(np.clip(60 / len(shades), 0.15, 0.8)), rasterized=len(shades) > 2000)
    ax.add_collection(lines, autolim=False)
    return line_entry(margins.slack_name(s), color=GREY, lw=0.8)


def draw_diagonal(ax: Any, values: Vector) -> Any:
    start = values.min()  # the view grows to hold this point, so it must be among the values
    return ax.axline((start, start), slope=1, color=ink(), linewidth=0.8, label="equal")


def class_entries(data: TrainingSet) -> list[Any]:
    pairs = zip(CLASS_COLOURS.values(), data.labels.tolist(), strict=True)
    return [Patch(color=colour, label=f"class {plain(label)}") for colour, label in pairs]


def marker_entry(marker: str, label: str, colour: str = GREY) -> Line2D:
    edge = ink() if marker == "o" else colour
    return Line2D(
        [], [], marker=marker, color=colour, markeredgecolor=edge, linestyle="", label=label
    )


def line_entry(label: str, **style: Any) -> Line2D:
    return Line2D([], [], label=label, **{"color": ink()} | style)


def add_legend(ax: Any, entries: Sequence[Any], wanted: bool, gap: float = 0.02) -> Any:
    """Beside the axes, where it hides nothing. Returns the axes."""
    if wanted:
        place = {"loc": "upper left", "bbox_to_anchor": (1 + gap, 1), "borderaxespad": 0}
        ax.legend(handles=entries, frameon=False, fontsize="small", **place)
    return ax


def keep_margin_in_view(ax: Any, axis: str, height: float) -> None:
    """Linear between the margins, and logarithmic beyond."""
    getattr(ax, f"set_{axis}scale")("symlog", linthresh=height)
    getattr(ax, f"{axis}axis").set_major_formatter("{x:g}")


def leading_directions(
    X: Rows, count: int, counted: Mask, apart_from: Vector | None = None
) -> Matrix:
    """The `counted` rows' first principal directions, as columns, orthogonal to `apart_from`."""
    X = shifted(X, centre_of(X))  # a large offset would cancel in the products below
    mean = (counted / counted.sum()) @ X
    sample = X[np.flatnonzero(counted)[spread(int(counted.sum()), 500)]]
    unit = np.zeros(X.shape[1])
    if apart_from is not None and apart_from.any():
        unit = apart_from / np.linalg.norm(apart_from)

    def inner(rows: Rows) -> Matrix:
        """Products with the sample, both centred and without their part along `unit`."""
        products = dense(rows @ sample.T) - (rows @ mean)[:, None] - sample @ mean + mean @ mean
        return products - np.outer(rows @ unit - mean @ unit, sample @ unit - mean @ unit)

    values, vectors = np.linalg.eigh(inner(sample))
    values, vectors = values[::-1][:count], vectors[:, ::-1][:, :count]
    weights = vectors / np.sqrt(np.where(values > 1e-12 * abs(values[0]), values, np.inf))
    directions = sample.T @ weights - np.outer(mean, weights.sum(axis=0))
    return directions - np.outer(unit, unit @ directions)


Box = tuple[Vector, Vector]


def width(X: Any, kernel: Kernel) -> int:
    """The number of features. A given Gram matrix has none to draw."""
    return 0 if isinstance(kernel, Precomputed) else numeric(X).shape[1]


def frame(X: Matrix, included: Mask, room: float = ROOM) -> Box:
    """A box around the rows that count, and around excluded ones unless they are far off."""
    reach = 1.5 * np.ptp(X[included], axis=0)
    X = X[included | (np.abs(X - X[included].mean(axis=0)) <= reach).all(axis=1)]
    span = np.ptp(X, axis=0)
    border = room * np.where(span > 0, span, 6 * (span.max() or 1.0))
    return X.min(axis=0) - border, X.max(axis=0) + border


def domain(X: Matrix, included: Mask, kernel: Kernel, room: float = ROOM) -> Box:
    """The frame; but a user's kernel may be undefined past the data, so it stays within."""
    return frame(X, included, 0.0 if isinstance(kernel, Function) else room)


def across(
    box: Box, function: Callable[[Matrix], Any], points: int | None = None
) -> tuple[Any, Any]:
    """A grid's coordinates, and the function on it."""
    grid = np.meshgrid(*np.linspace(*box, points or POINTS[len(box[0])]).T)
    try:
        values = function(np.reshape(grid, (len(grid), -1)).T)
    except InputError as error:
        raise InputError(
            "The kernel fails between the rows, so f cannot be drawn there. "
            "Plot the solution with view='decision'."
        ) from error
    return grid, values.reshape(grid[0].shape)


def show(ax: Any, box: Box, columns: Any) -> None:
    """Make the box the view, and name its axes."""
    for j, (axis, *limits) in enumerate(zip("xy", *box, strict=False)):
        ax.set(**{f"{axis}lim": limits, f"{axis}label": style.feature_name(columns, j)})
    sides = box[1] - box[0]
    if len(sides) == 2 and max(sides) < 3 * min(sides):
        ax.set_aspect("equal")
