"""What the plots share: colour is the class, and shape is the role."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from svmqp.plots.subjects import Solution
from svmqp.problem.instance import Instance
from svmqp.support.arrays import Mask, Matrix, Rows, Vector, centre_of, dense, shifted, spread
from svmqp.support.errors import NotApplicableError

# From Okabe and Ito's palette, which stays distinct under colour blindness.
BLUE, ORANGE, GREEN, PINK, GREY = "#0072B2", "#E69F00", "#009E73", "#CC79A7", "#808080"
CLASS_COLOURS = {-1: BLUE, 1: ORANGE}
MARKERS = {
    "non_support": ".",
    "support": "o",
    "free": "o",
    "bounded_on_margin": "D",
    "inside_margin": "s",
    "misclassified": "X",
    "excluded": "*",
}
LONG_TAIL = 12  # margin heights, past which an axis turns logarithmic
PLAIN = ("non_support", "excluded")


def axes(ax: Axes | None, **options: Any) -> Any:
    return ax or plt.figure(figsize=(7.2, 4.4), layout="compressed").add_subplot(**options)


def ink() -> Any:
    """The current style's foreground, so that dark styles work too."""
    return plt.rcParams["text.color"]


def plain(text: Any) -> str:
    """A user's text, kept short and out of matplotlib's formula parser."""
    text = str(text)
    return (text if len(text) <= 28 else f"{text[:16]}…{text[-11:]}").replace("$", r"\$")


def feature_name(data: Instance, j: int) -> str:
    return plain(data.columns[j]) if isinstance(data.columns, tuple) else f"$x_{{{j + 1}}}$"


def colours(y: Vector) -> list[str]:
    return [CLASS_COLOURS[sign] for sign in y]


def thinning(n: int) -> float:
    """The factor by which marks shrink or fade when there are n of them."""
    return float(np.clip(300 / n, 0.15, 1))


def classified(s: Solution) -> Instance:
    """The solution's data, if it has two classes to colour and a plane between them."""
    data = s.evaluation.instance
    if data.classes is None or s.is_degenerate:
        raise NotApplicableError(
            f"This plot shows a plane between two classes, and {data.machine!r} gives none here. "
            "Use plots.kkt, or draw from to_frame()."
        )
    return data


def draw_rows(ax: Any, s: Solution, *coordinates: Vector) -> list[Any]:
    """Scatter the rows, and return the legend's entries."""
    data, roles = classified(s), s.plain_roles
    scale = thinning(data.n)
    present = [role for role in MARKERS if role in roles]
    for role in present:
        rows = roles == role
        ax.scatter(
            *(values[rows] for values in coordinates),
            c=colours(data.y[rows]),
            marker=MARKERS[role],
            s=scale * (44 if role in ("free", "non_support") else 30),
            edgecolors=ink(),
            linewidths=1.1 if role == "free" else 0.3 * (role not in PLAIN and scale > 0.5),
            rasterized=data.n > 2000,
            zorder=4 if role == "free" else 3,
            **({"depthshade": False} if len(coordinates) == 3 else {}),
        )
    return class_entries(data) + [marker_entry(MARKERS[r], r.replace("_", " ")) for r in present]


def class_entries(data: Instance) -> list[Any]:
    pairs = zip(CLASS_COLOURS.values(), data.labels.tolist(), strict=True)
    return [Patch(color=colour, label=f"class {plain(label)}") for colour, label in pairs]


def marker_entry(marker: str, label: str) -> Line2D:
    edge = ink() if marker == "o" else GREY
    return Line2D(
        [], [], marker=marker, color=GREY, markeredgecolor=edge, linestyle="", label=label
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
