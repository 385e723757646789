"""Why no plane separates the classes."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.spatial
from matplotlib.axes import Axes

from svmqp.arrays import Matrix, dense
from svmqp.formulations import Formulation
from svmqp.inputs import as_vector
from svmqp.kernels import Linear
from svmqp.plots import style


def witness(
    formulation: Formulation, error: Any, ax: Axes | None = None, *, legend: bool = True
) -> Axes:
    """The two classes' convex hulls, and the point in both that a NotSeparableError names.

    Beyond two features, the feature space is projected, which keeps that point in both hulls.
    """
    data, drawn = formulation._instance, style.axes(ax)
    weights = as_vector("witness", getattr(error, "witness", error), data.n)
    if isinstance(data.kernel, Linear) and data.X.shape[1] == 2:
        points, names = dense(data.X), [style.feature_name(data, j) for j in (0, 1)]
    else:
        points = style.leading_coordinates(data.features, 2)
        names = [f"principal direction {j}" for j in (1, 2)]
    for sign, colour in style.CLASS_COLOURS.items():
        rows = data.included & (data.y == sign)
        chosen = rows & (weights > 0)
        drawn.fill(*_outline(points[rows]).T, color=colour, alpha=0.15)
        drawn.scatter(*points[rows].T, c=colour, marker=".", linewidths=0)
        if chosen.any():
            mean = weights[chosen] @ points[chosen] / weights[chosen].sum()
            for point in points[chosen]:
                drawn.plot(*np.transpose([point, mean]), color=colour, linewidth=1.2)
            size = 25 + 120 * weights[chosen]
            drawn.scatter(*points[chosen].T, size, c=colour, edgecolors=style.ink(), zorder=3)
            drawn.plot(*mean, "+", color=style.ink(), markersize=16, zorder=4)
    drawn.set(xlabel=names[0], ylabel=names[1])
    entries = [*style.class_entries(data), style.marker_entry("o", "witness, sized by weight")]
    entries.append(style.line_entry("weighted means", marker="+", ms=12, ls=""))
    return style.add_legend(drawn, entries, legend)


def _outline(points: Matrix) -> Matrix:
    try:
        return points[scipy.spatial.ConvexHull(points).vertices]
    except scipy.spatial.QhullError:  # all on one line
        return points[np.lexsort(points.T)[[0, -1]]]
