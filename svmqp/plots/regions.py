"""The views of more than two classes, solved one against one or as one model."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import to_rgba_array
from matplotlib.patches import Patch
from matplotlib.patheffects import withStroke
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from svmqp.data.training_set import TrainingSet
from svmqp.kernels import Kernel, Linear
from svmqp.plots import style, subjects
from svmqp.plots.subjects import ColumnNames, PairSolutions
from svmqp.solving.solution import Solution
from svmqp.support.arrays import Index, Mask, Matrix, Vector, dense
from svmqp.support.errors import NotApplicableError

POINTS = 260  # along each axis: a region's edge is not interpolated, as a contour is
VOTES = 4_000_000  # decision values held at a time
LEGEND_CLASSES = 16  # as many as fit beside the axes


class MulticlassRows(ABC):
    """The training rows of all classes."""

    first: TrainingSet
    """The training set of the first plane, for its kernel and columns."""
    member: Index
    """The index of each row's class."""
    included: Mask
    support: Mask
    least_margin: Vector
    """Each row's least lead over another class. `margin_name` says how it is measured."""
    margin_name: str

    def __init__(
        self, classes: NDArray[Any], predict: Callable[[Matrix], Any], planes: int
    ) -> None:
        self.classes, self.predict, self._planes = classes, predict, planes
        self.colours = style.palette(len(classes))
        self.names = [style.escaped(label) for label in classes.tolist()]

    @abstractmethod
    def features(self) -> Matrix:
        """Return the training rows, and then any unlabelled ones."""

    def draw(self, ax: Axes, *coordinates: NDArray[Any]) -> list[Artist]:
        cases = [~self.included, self.support]
        roles = np.select(cases, ["excluded", "support"], "non_support")
        return style.scatter(ax, roles, self.colours[self.member], coordinates)

    def predicted_classes(self, Z: Matrix) -> Index:
        """Return the index in `classes` of the prediction for each row of Z."""
        blocks = np.array_split(Z, 1 + len(Z) * self._planes // VOTES)
        predicted = np.concatenate([self.predict(block) for block in blocks])
        order = np.argsort(self.classes)
        return order[np.searchsorted(self.classes, predicted, sorter=order)]


class RowsOfPlanes(MulticlassRows):
    """The rows of a multiclass solution."""

    margin_name = "f(x) of its own class, less the largest other"

    def __init__(self, s: Solution) -> None:
        super().__init__(s.classes, s.predict, len(s.planes))
        self.first, self.member, self.included = s.data, s.class_numbers, s.data.included
        self.support, f = s.plain_roles == "support", s.decision_values
        s.predictions(f)  # so that a faulty rule is not blamed on the kernel
        if s.predicts_largest_f:
            own = self.member[:, None] == np.arange(len(s.classes))
            self.least_margin = f[own] - np.where(own, -np.inf, f).max(axis=1)

    def features(self) -> Matrix:
        return dense(self.first.spanning_rows)


class RowsOfPairs(MulticlassRows):
    """The rows of a one-against-one classifier, gathered from the pairs that hold them."""

    margin_name = "least y f(x) against another class, in margins"

    def __init__(self, pairs: PairSolutions) -> None:
        super().__init__(pairs.classes, pairs.predict, len(pairs.rows))
        self.pairs = pairs
        self.first = next(iter(pairs.solutions.values())).data
        known = np.unique(np.concatenate(list(pairs.rows.values())))
        self.places = {pair: np.searchsorted(known, rows) for pair, rows in pairs.rows.items()}
        self.member = np.zeros(len(known), dtype=np.intp)
        self.included, self.support = np.zeros((2, len(known)), dtype=bool)
        self.least_margin = np.full(len(known), np.inf)
        for pair, s in pairs.solutions.items():
            plane, at = s.plane, self.places[pair]
            self.member[at] = np.where(plane.data.y > 0, pair[1], pair[0])
            self.included[at] = plane.data.included
            self.support[at[s.support if s.knows_support else []]] = True
            margin = 0.0 if s.is_degenerate else plane.data.y * plane.f / (plane.f_scale or 1)
            self.least_margin[at] = np.minimum(self.least_margin[at], margin)

    def features(self) -> Matrix:
        X = np.empty((len(self.member), self.first.X.shape[1]))
        for pair, s in self.pairs.solutions.items():
            X[self.places[pair]] = dense(s.data.X)
        return np.vstack([X, dense(self.first.spanning_rows[self.first.n :])])


def _rows_of(subject: PairSolutions | Solution) -> MulticlassRows:
    return RowsOfPairs(subject) if isinstance(subject, PairSolutions) else RowsOfPlanes(subject)


def view_of(subject: PairSolutions | Solution, flat: bool) -> Callable[..., list[Artist]]:
    """Return the function that draws these classes. `flat` asks for a view over the features."""
    if flat:
        return draw_regions
    if isinstance(subject, PairSolutions) or subject.predicts_largest_f:
        return draw_least_margins
    if len(subject.planes) > 2:
        raise NotApplicableError(
            f"{subject.data.title} predicts by its own rule from {len(subject.planes)} planes, "
            "which do not fit on two axes. Fit it to one or two features and use view='auto', "
            "or read decision_values."
        )
    return draw_rule


def draw_regions(ax: Axes, subject: PairSolutions | Solution, columns: ColumnNames) -> list[Artist]:
    """Shade each class's predicted region over the features."""
    rows = _rows_of(subject)
    return _draw_shaded(ax, rows, rows.features(), rows.first.kernel, columns)


def draw_rule(ax: Axes, s: Solution, columns: ColumnNames) -> list[Artist]:
    """Shade what a machine's own rule predicts, over the f of its one or two planes."""
    rows, f = RowsOfPlanes(s), subjects.all_decision_values(s)
    rows.predict = s.predictions
    names = ("f(x)",) if f.ndim == 1 else ("f(x) of plane 0", "f(x) of plane 1")
    return _draw_shaded(ax, rows, f.reshape(len(f), -1), Linear(), names)


def _draw_shaded(
    ax: Axes, rows: MulticlassRows, X: Matrix, kernel: Kernel, columns: ColumnNames
) -> list[Artist]:
    """Draw the rows at X on the predicted regions. With one column, each class gets a line."""
    count, counted = len(rows.classes), style.counted_rows(rows.first, rows.included)
    box = style.domain(X, counted, kernel)
    mesh, predicted = style.on_grid(
        box, rows.predicted_classes, POINTS if X.shape[1] == 2 else None
    )
    shades = to_rgba_array(rows.colours, alpha=2 * style.SHADE)[predicted]
    if X.shape[1] == 2:
        ax.pcolormesh(*mesh, shades, shading="nearest", rasterized=True)
        entries = rows.draw(ax, *X.T)
        if count > len(style.PALETTE):  # so many colours are hard to match with a legend
            _name_classes(ax, rows, X[: len(rows.member)])
    else:
        extent = (box[0][0], box[1][0], -0.5, count - 0.5)
        ax.imshow(shades[None], extent=extent, aspect="auto", interpolation="nearest")
        below = np.full(len(X) - len(rows.member), -0.4)  # where unlabelled rows go
        entries = rows.draw(ax, X[:, 0], np.append(rows.member, below))
        _class_axis(ax.yaxis, rows)
    style.set_view(ax, style.frame(X, counted), columns)
    classes = zip(rows.colours, rows.names, strict=True)
    patches = [Patch(color=colour, label=f"class {name}") for colour, name in classes]
    return (patches if count <= LEGEND_CLASSES else []) + entries


def draw_least_margins(
    ax: Axes, subject: PairSolutions | Solution, columns: ColumnNames
) -> list[Artist]:
    """Draw each row's least lead over another class. Where it is positive, its class wins."""
    rows = _rows_of(subject)
    place = np.empty(len(rows.member))
    for k in range(len(rows.classes)):
        members = rows.member == k
        place[members] = k + np.linspace(-0.35, 0.35, members.sum() + 2)[1:-1]
    entries = rows.draw(ax, rows.least_margin, place)
    entries.append(ax.axvline(0, color=style.foreground(), lw=1.6, label="boundary"))
    entries.append(ax.axvline(1, color=style.foreground(), lw=0.9, ls="--", label="margin"))
    ax.set(xlabel=rows.margin_name)
    ax.set_ylim(-0.5, len(rows.classes) - 0.5)
    _class_axis(ax.yaxis, rows)
    if np.abs(rows.least_margin).max() > style.LONG_TAIL:
        style.keep_margin_in_view(ax, "x", 1)
    return entries


def draw_each_plane(ax: Axes, s: Solution, xs: Matrix, ys: Matrix) -> list[Artist]:
    """Draw a mark for each row and plane, with a colour for each plane."""
    count, names = len(s.planes), [f"plane {k}" for k in range(len(s.planes))]
    if s.predicts_largest_f:
        names = [f"plane of class {style.escaped(label)}" for label in s.classes.tolist()]
    entries: list[Artist] = []
    by_plane = xs.reshape(-1, count).T, ys.reshape(-1, count).T
    for x, y, colour, name in zip(*by_plane, style.palette(count), names, strict=True):
        size = 30 * style.thinning(xs.size)
        entries.append(ax.scatter(x, y, s=size, color=colour, label=name))
    return entries if len(entries) <= LEGEND_CLASSES else []


def _class_axis(axis: Axis, rows: MulticlassRows) -> None:
    """Label the axis with the classes' names, or as many of them as fit."""
    count = len(rows.names)
    ticks = np.asarray(MaxNLocator(2 * LEGEND_CLASSES, integer=True).tick_values(0, count - 1))
    shown = ticks[(ticks >= 0) & (ticks < count)].astype(int)
    axis.set_ticks(shown, [rows.names[k] for k in shown])
    axis.set_label_text("class")


def _name_classes(ax: Axes, rows: MulticlassRows, X: Matrix) -> None:
    """Write each class's name on its most central row, which its mean need not be near."""
    halo = withStroke(linewidth=2.5, foreground=ax.get_facecolor())
    look: Any = {"ha": "center", "va": "center", "fontsize": "small", "fontweight": "bold"}
    for k, name in enumerate(rows.names):
        own = X[(rows.member == k) & rows.included]
        x, y = own[np.abs(own - np.median(own, axis=0)).sum(axis=1).argmin()]
        ax.text(x, y, name, path_effects=[halo], zorder=5, **look)
