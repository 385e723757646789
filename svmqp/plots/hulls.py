"""Why no plane separates the classes."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.spatial
from matplotlib.axes import Axes

from svmqp.formulations import Formulation
from svmqp.kernels import Linear
from svmqp.plots import style
from svmqp.problem.instance import Instance
from svmqp.support.arrays import Matrix, dense, spread
from svmqp.support.inputs import as_vector

SAMPLE = 500


def witness(
    formulation: Formulation, error: Any, ax: Axes | None = None, *, legend: bool = True
) -> Axes:
    """The two classes' convex hulls, and the point in both that a NotSeparableError names.

    Beyond two features, the feature space is projected, which keeps that point in both hulls.
    Without an intercept the proof is that the one hull of the rows yφ(x) holds the origin.
    """
    data = formulation.instance
    entries = style.class_entries(data)  # first, since only a classifier has them
    drawn = style.axes(ax)
    weights = as_vector("witness", getattr(error, "witness", error), data.n)
    rows = np.flatnonzero(data.included)
    if not data.explicit:  # features cost n³, and a sample's hulls lie within the whole ones
        rows = np.union1d(rows[spread(len(rows), SAMPLE)], np.flatnonzero(weights))
    data, weights = data.take(rows), weights[rows]
    points, names = _coordinates(data)
    pinned = data.intercept == "none"
    hulls = [(data.y == sign, colour) for sign, colour in style.CLASS_COLOURS.items()]
    for members, colour in [(data.included, style.GREY)] if pinned else hulls:
        drawn.fill(*_outline(points[members]).T, color=colour, alpha=0.15)
        if (chosen := members & (weights > 0)).any():
            mean = weights[chosen] @ points[chosen] / weights[chosen].sum()
            for point in points[chosen]:
                drawn.plot(*np.transpose([point, mean]), color=colour, linewidth=1.2)
            drawn.plot(*mean, "+", color=style.ink(), markersize=16, zorder=4)
    drawn.scatter(*points.T, c=style.colours(data.y), marker=".", linewidths=0)
    used = weights > 0
    sizes, colours = 25 + 120 * weights[used], style.colours(data.y[used])
    drawn.scatter(*points[used].T, sizes, colours, edgecolors=style.ink(), zorder=3)
    drawn.set(xlabel=names[0], ylabel=names[1])
    entries.append(style.marker_entry("o", "witness, sized by weight"))
    label = "weighted mean: the origin" if pinned else "weighted means"
    entries.append(style.line_entry(label, marker="+", ms=12, ls=""))
    return style.add_legend(drawn, entries, legend)


def _coordinates(data: Instance) -> tuple[Matrix, list[str]]:
    """A linear image of φ(x) in the plane, times y if there is no intercept."""
    if isinstance(data.kernel, Linear) and data.X.shape[1] == 2:
        points, names = dense(data.X), [style.feature_name(data.columns, j) for j in (0, 1)]
    else:
        points = data.features @ style.leading_directions(data.features, 2, data.included)
        names = [f"principal direction {j}" for j in (1, 2)]
    if data.intercept == "none":
        return points * data.y[:, None], [f"y × {name}" for name in names]
    return points, names


def _outline(points: Matrix) -> Matrix:
    try:
        return points[scipy.spatial.ConvexHull(points).vertices]
    except scipy.spatial.QhullError:  # all on one line
        return points[np.lexsort(points.T)[[0, -1]]]
