"""Plots in feature space: the separating plane, and the proof that there is none."""

from __future__ import annotations

from itertools import product
from typing import Any

import numpy as np
import scipy.spatial
from matplotlib.axes import Axes
from matplotlib.patches import Patch
from mpl_toolkits.mplot3d import Axes3D
from mpl_toolkits.mplot3d.art3d import Poly3DCollection
from numpy.typing import ArrayLike

from svmqp.data.tasks import REGRESSION
from svmqp.formulations import Formulation
from svmqp.kernels import Linear, Polynomial
from svmqp.plots import style, subjects
from svmqp.plots.subjects import ColumnNames, one_solution, unpacked
from svmqp.solving.solution import Solution
from svmqp.support.arrays import Matrix, Vector, dense, spread
from svmqp.support.errors import InputError, NotApplicableError, NotSeparableError
from svmqp.support.inputs import as_vector
from svmqp.terms.instance import Instance

SAMPLE = 500  # rows whose hulls are drawn, where features must be computed from K


def lifted(s: Solution, ax: Axes | None = None, *, legend: bool = True) -> Axes:
    """Draw φ(x) with the separating plane, where φ has three coordinates, as in `Polynomial(2)`.

    Any other kernel on two features is shown as (x₁, x₂, w·φ(x)), where the plane is level. SVDD's
    ball is not a plane in φ, so its third coordinate is the decision value.

    Args:
        s: A Solution, or a fitted svmqp estimator that holds just one.
        ax: The 3-D axes to draw on. By default a new figure is made.
        legend: Whether to add a legend.

    Returns:
        The axes.

    Raises:
        InputError: `s` is not solved or fitted, or `ax` is not 3-D.
        NotApplicableError: It has no one boundary, or neither two features nor a φ with three.
    """
    columns, s = unpacked(s)[2], one_solution(s, "lifted")
    points, normal, offset, names = _coordinates(s, columns)
    if ax is not None and ax.name != "3d":
        raise InputError("lifted needs 3-D axes. Make them with add_subplot(projection='3d').")
    drawn: Axes3D = style.axes(ax, projection="3d")
    entries = style.draw_rows(drawn, s, *points.T)
    padding = 0.05 * np.where(np.ptp(points, axis=0) > 0, np.ptp(points, axis=0), 1.0)
    low, high = points.min(axis=0) - padding, points.max(axis=0) + padding
    cube_normal = normal * (high - low)  # the normal when the frame is the unit cube
    corners = _section(cube_normal, normal @ low + offset)
    if len(corners):
        look: Any = {
            "facecolor": style.GREY,
            "edgecolor": style.foreground(),
            "alpha": 0.25,
            "linewidth": 0.8,
        }
        drawn.add_collection3d(Poly3DCollection([low + corners * (high - low)], **look))
        entries.append(Patch(label="boundary" if s.data.classes is None else "f = 0", **look))
    for axis, name, start, stop in zip("xyz", names, low, high, strict=True):
        drawn.set(**{f"{axis}label": name, f"{axis}lim": (start, stop)})
    drawn.locator_params(nbins=3)
    drawn.xaxis.labelpad = drawn.yaxis.labelpad = drawn.zaxis.labelpad = 10
    drawn.set_box_aspect((1, 1, 1), zoom=0.88)
    drawn.view_init(
        elev=12,
        azim=np.degrees(np.arctan2(cube_normal[1], cube_normal[0])) - 74
        if cube_normal[:2].any()
        else -60,
    )
    return style.add_legend(drawn, entries, legend)


def _coordinates(s: Solution, columns: ColumnNames) -> tuple[Matrix, Vector, float, list[str]]:
    """Return the rows in three dimensions, the boundary's normal and offset, and axis names."""
    data, b = s.data, s.plane.b
    if data.task == REGRESSION:
        raise NotApplicableError(
            "lifted shows a boundary between rows, and a regressor has none. Use plot()."
        )
    subjects.require_plane(s)
    is_plane = subjects.decision_is_f(s)
    if is_plane and data.explicit and data.features.shape[1] == 3:
        names = [rf"$\varphi_{j}(x)$" for j in (1, 2, 3)]
        if data.kernel == Polynomial(2):
            names = ["$x_1^2$", "$x_2^2$", r"$\sqrt{2}\,x_1x_2$"]
        elif data.kernel == Linear():
            names = [style.feature_name(columns, j) for j in range(3)]
        return dense(data.spanning_features), s.w_features, b, names
    if (width := style.feature_count(data.X, data.kernel)) != 2:
        raise NotApplicableError(
            f"lifted needs two features, or a plane in a φ with three, and these rows have "
            f"{width or 'only a Gram matrix'}. Use plot()."
        )
    z, offset, name = subjects.all_decision_values(s), 0.0, subjects.decision_name(s)
    if is_plane:
        z, offset, name = np.append(s.plane.g, z[data.n :] - b), b, r"$w\cdot\varphi(x)$"
    names = [style.feature_name(columns, 0), style.feature_name(columns, 1), name]
    return np.column_stack([dense(data.spanning_rows), z]), np.array([0.0, 0.0, 1.0]), offset, names


def _section(normal: Vector, offset: float) -> Matrix:
    """Return the corners, in order, of the polygon where normal·u + offset = 0 cuts [0, 1]³."""
    found = []
    for start, step in product(np.array(list(product((0, 1), repeat=3))), np.eye(3)):
        if start @ step == 0 and normal @ step:
            t = -(normal @ start + offset) / (normal @ step)
            found += [start + t * step] if 0 <= t <= 1 else []
    if len(found) < 3:
        return np.empty((0, 3))
    corners = np.array(found)
    around = corners - corners.mean(axis=0)
    return corners[np.argsort(np.arctan2(*(np.linalg.svd(around)[2][:2] @ around.T)))]


def witness(
    formulation: Formulation,
    error: NotSeparableError | ArrayLike,
    ax: Axes | None = None,
    *,
    legend: bool = True,
) -> Axes:
    """Draw the two classes' convex hulls, and the point in both that proves them inseparable.

    Beyond two features, the feature space is projected, which keeps that point in both hulls.
    Without an intercept the proof is that the one hull of the rows yφ(x) holds the origin.

    Args:
        formulation: The hard-margin problem.
        error: The NotSeparableError that solving it raised, or that error's `witness`.
        ax: The axes to draw on. By default a new figure is made.
        legend: Whether to add a legend.

    Returns:
        The axes.

    Raises:
        InputError: The witness does not have one number for each row.
        NotApplicableError: The problem is not a classifier's.
    """
    data = formulation.instance
    entries = style.class_entries(data)  # first, since only a classifier has them
    drawn = style.axes(ax)
    given = error.witness if isinstance(error, NotSeparableError) else error
    weights = as_vector("witness", given, data.n)
    rows = np.flatnonzero(data.included)
    if not data.explicit:  # features cost n³, and a sample's hulls lie within the whole ones
        rows = np.union1d(rows[spread(len(rows), SAMPLE)], np.flatnonzero(weights))
    data, weights = data.take(rows), weights[rows]
    points, names = _hull_coordinates(data)
    through_origin = data.intercept == "none"
    hulls = [(data.y == sign, colour) for sign, colour in style.CLASS_COLOURS.items()]
    for members, colour in [(data.included, style.GREY)] if through_origin else hulls:
        drawn.fill(*_outline(points[members]).T, color=colour, alpha=0.15)
        if (chosen := members & (weights > 0)).any():
            mean = weights[chosen] @ points[chosen] / weights[chosen].sum()
            for point in points[chosen]:
                drawn.plot(*np.transpose([point, mean]), color=colour, linewidth=1.2)
            drawn.plot(*mean, "+", color=style.foreground(), markersize=16, zorder=4)
    xs, ys = points.T
    drawn.scatter(xs, ys, c=style.colours(data.y), marker=".", linewidths=0)
    used = weights > 0
    sizes, colours = 25 + 120 * weights[used], style.colours(data.y[used])
    drawn.scatter(xs[used], ys[used], sizes, colours, edgecolors=style.foreground(), zorder=3)
    drawn.set(xlabel=names[0], ylabel=names[1])
    entries.append(style.marker_entry("o", "witness, sized by weight"))
    label = "weighted mean: the origin" if through_origin else "weighted means"
    entries.append(style.line_entry(label, marker="+", ms=12, ls=""))
    return style.add_legend(drawn, entries, legend)


def _hull_coordinates(data: Instance) -> tuple[Matrix, list[str]]:
    """Return a linear image of φ(x) in the plane, times y without an intercept, and axis names."""
    if data.kernel.weights_in_input_space and data.X.shape[1] == 2:
        points, names = dense(data.X), [style.feature_name(data.columns, j) for j in (0, 1)]
    else:
        points = data.features @ style.leading_directions(data.features, 2, data.included)
        names = [f"principal direction {j}" for j in (1, 2)]
    if data.intercept == "none":
        return points * data.y[:, None], [f"y × {name}" for name in names]
    return points, names


def _outline(points: Matrix) -> Matrix:
    """Return the corners of the points' convex hull, in order."""
    try:
        return points[scipy.spatial.ConvexHull(points).vertices]
    except scipy.spatial.QhullError:  # all on one line
        return points[np.lexsort(points.T)[[0, -1]]]
