"""Plots of residuals, multipliers, comparisons and the regularisation path."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from svmqp.data.predictor import to_plane
from svmqp.data.tasks import REGRESSION
from svmqp.formulations.base import require_unmodified
from svmqp.kernels import Linear
from svmqp.oracle.compare import Comparison
from svmqp.plots import regions, style, subjects
from svmqp.plots.subjects import one_solution, unpacked
from svmqp.sensitivity.path import RegularizationPath
from svmqp.solving.solution import Solution
from svmqp.support.arrays import Matrix, Vector, spread
from svmqp.support.errors import NotApplicableError
from svmqp.support.inputs import one_of
from svmqp.terms.instance import Instance, Point

MOST_LINES = 4  # past this, no reader can tell which line a row belongs on
PALETTE = style.PALETTE[:4]


def kkt(s: Solution, ax: Axes | None = None, *, legend: bool = True) -> Axes:
    """Draw each row's KKT residuals on a log scale, leaving out exact zeros.

    For a model without terms, it draws the largest residuals of each named constraint.

    Args:
        s: A Solution, or a fitted svmqp estimator that holds just one.
        ax: The axes to draw on. By default a new figure is made.
        legend: Whether to add a legend.

    Returns:
        The axes.

    Raises:
        InputError: `s` is not solved or fitted.
        NotApplicableError: It has several solutions, or no plane.
    """
    s = one_solution(s, "kkt", multiclass=True)
    drawn, entries = style.axes(ax), []
    if s.qp_point is None:
        per_row = s.kkt.per_row
        drawn.set(xlabel="row", xlim=(-0.02 * s.data.n, 1.02 * s.data.n))
    else:
        places = {**s.kkt.per_constraint, "all variables": {"stationarity": s.kkt.stationarity}}
        kinds = s.kkt.to_dict()
        per_row = {k: np.array([place.get(k, 0.0) for place in places.values()]) for k in kinds}
        drawn.set_xticks(range(len(places)), map(style.escaped, places), rotation=45, ha="right")
        drawn.set(xlabel="constraint", xlim=(-0.5, len(places) - 0.5))
    for (name, values), colour, marker in zip(per_row.items(), PALETTE, "o^x+", strict=True):
        rows = np.flatnonzero(values)
        label = name.replace("_", " ") + ("" if len(rows) else ": all 0")
        entries += drawn.plot(rows, values[rows], marker, color=colour, markersize=4, label=label)
    shown = np.concatenate([values[values > 0] for values in per_row.values()])
    limits = 1e-18, 1e-12
    if len(shown):
        limits = max(shown.min(), 1e-20 * shown.max()) / 5, shown.max() * 5
    drawn.set(ylim=limits, yscale="log", ylabel="KKT residual")
    return style.add_legend(drawn, entries, legend)


def comparison(
    c: Comparison, ax: Axes | None = None, *, show: str = "alpha", legend: bool = True
) -> Axes:
    """Draw one solution's α or f against the other's.

    Args:
        c: A result of `svmqp.compare`.
        ax: The axes to draw on. By default a new figure is made.
        show: "alpha", or "decision" for f.
        legend: Whether to add a legend.

    Returns:
        The axes.

    Raises:
        NotApplicableError: The models have no plane.
    """
    by_alpha = one_of("show", show, ("alpha", "decision")) == "alpha"
    first = c.solutions[0]
    data = unpacked(first)[1]
    if not by_alpha:
        name = "f(x)" if first.is_multiclass else subjects.decision_name(first)
        values = [s.decision_values for s in c.solutions]
    elif first.is_multiclass or data.task == REGRESSION:  # α would hide a wrong sign
        name, values = "dual coefficient", [s.dual_coef for s in c.solutions]
    else:
        name, values = "α", [s.alpha for s in c.solutions]
    drawn = style.axes(ax)
    draw = regions.draw_each_plane if first.is_multiclass else style.draw_rows
    entries = draw(drawn, first, *values)
    entries.append(style.draw_diagonal(drawn, values[0]))
    for axis, s in zip("xy", c.solutions, strict=True):
        side = type(s.formulation).__name__ + ("" if s.status == "optimal" else ", inaccurate")
        drawn.set(**{f"{axis}label": f"{name} of {side}"})
    note = c.alpha_note if by_alpha else ""
    drawn.set_title(f"Largest difference {np.abs(values[0] - values[1]).max():.1e}{note}")
    return style.add_legend(drawn, entries, legend)


def path(
    route: RegularizationPath, ax: Axes | None = None, *, show: str = "alpha", legend: bool = True
) -> Axes:
    """Draw the multipliers or the weights against C.

    Args:
        route: A regularisation path.
        ax: The axes to draw on. By default a new figure is made.
        show: "alpha" for each row's α/Cᵢ, which is signed in a regression, or "w" for the weights.
        legend: Whether to add a legend.

    Returns:
        The axes.

    Raises:
        NotApplicableError: show="w", and the kernel is not linear.
    """
    data, breakpoints = route.instance, route.breakpoints
    if one_of("show", show, ("alpha", "w")) == "w" and not isinstance(data.kernel, Linear):
        raise NotApplicableError("Only a linear kernel has w. Use show='alpha'.")
    end = route.C_max if route.C_max < math.inf else 10 * breakpoints.max(initial=route.C_min)
    Cs = np.union1d(
        np.geomspace(route.C_min, end, 200), breakpoints[spread(len(breakpoints), 1500)]
    )
    points, drawn = [route.rough_point(C) for C in Cs], style.axes(ax)
    entries: list[Artist]
    if isinstance(data.kernel, Linear) and show == "w":
        weights = np.array([to_plane(data.kernel, point.w, 0.0)[0] for point in points]).T
        order, entries, ylabel = np.argsort(-np.abs(weights).max(axis=1)), [], "w"
        drawn.plot(Cs, weights[order[8:200]].T, color=style.GREY, linewidth=0.5)
        for k, j in enumerate(order[:8]):
            look: Any = {"color": PALETTE[k % 4], "linestyle": "--" if k > 3 else "-"}
            entries += drawn.plot(Cs, weights[j], label=style.feature_name(data.columns, j), **look)
    else:
        ylabel, entries = _draw_multipliers(drawn, data, Cs, points)
    rug: Any = {
        "color": style.foreground(),
        "markersize": 7,
        "transform": drawn.get_xaxis_transform(),
    }
    entries += drawn.plot(
        breakpoints, 0.02 + 0 * breakpoints, "|", mew=0.5, label="breakpoints", **rug
    )
    drawn.set(xscale="log", xlim=(route.C_min, end), xlabel="C", ylabel=ylabel)
    return style.add_legend(drawn, entries, legend)


def _draw_multipliers(
    ax: Axes, data: Instance, Cs: Vector, points: list[Point]
) -> tuple[str, list[Artist]]:
    """Draw each row's α/Cᵢ against C. Return the y axis's label and the legend's entries."""
    rows, is_signed = np.flatnonzero(data.included), data.task == REGRESSION
    values = np.array([data.row_sums(point.beta) for point in points])
    values = values if is_signed else data.task.alpha(values, data.y)
    shares = values[:, rows] / np.outer(Cs, data.weights[rows])
    entries: list[Artist]
    if data.classes is None:
        colours, entries = [style.BLUE], [style.line_entry("a row", color=style.BLUE)]
    else:
        colours, entries = style.colours(data.y[rows]), style.class_entries(data)
    curves = [np.column_stack([Cs, share]) for share in shares.T]
    look: Any = {"linewidths": 0.8, "alpha": 0.8 * style.thinning(3 * len(rows))}
    ax.add_collection(LineCollection(curves, colors=colours, **look))
    low, high = shares.min(initial=0.0), shares.max(initial=0.0)
    span = (high - low) or 1.0
    ax.set_ylim(low - 0.07 * span, high + 0.03 * span)  # the breakpoints go underneath
    return "dual coefficient / C" if is_signed else "α / C", entries


def complementarity(s: Solution, ax: Axes | None = None, *, legend: bool = True) -> Axes:
    """Draw α against yf, with the line that every row lies on at the optimum.

    For a regressor it is `dual_coef` against y − f, and for a detector α against its decision.

    Args:
        s: A Solution, or a fitted svmqp estimator that holds just one.
        ax: The axes to draw on. By default a new figure is made.
        legend: Whether to add a legend.

    Returns:
        The axes.

    Raises:
        InputError: `s` is not solved or fitted.
        NotApplicableError: It is not one unmodified machine with a boundary, or its rows have too
            many different conditions to draw.
    """
    s = one_solution(s, "complementarity")
    require_unmodified(s.formulation, "The plot of α against yf")
    subjects.require_plane(s)
    data, unit = s.evaluation.instance, s.evaluation.f_scale
    xs, slopes, signs, names = _horizontal_axis(s)
    factors = signs if data.hard else signs / np.where(data.included, data.costs, 1.0)
    ys = factors * s.dual_coef
    lines = [
        _condition_line(condition, xs, ys)
        for condition in _distinct_conditions(s, xs, slopes, factors)
    ]
    drawn = style.axes(ax)
    entries = style.draw_rows(drawn, s, xs, ys)
    for line in lines:
        drawn.plot(*line, color=style.foreground(), linewidth=0.8)
    entries.append(style.line_entry("KKT conditions", lw=0.8))
    per = "" if data.hard else " / C" if data.has_C else " / weight"
    drawn.set(xlabel=names[0], ylabel=names[1] + per)
    straight = s.evaluation.has_kink.all()  # a slope would curve on a logarithmic axis
    if straight and subjects.margins(s.plane) and xs.max() > style.LONG_TAIL * unit:
        style.keep_margin_in_view(drawn, "x", unit)
    return style.add_legend(drawn, entries, legend)


def _horizontal_axis(s: Solution) -> tuple[Vector, Vector | float, Vector | float, tuple[str, str]]:
    """Return each row's x, the slope of x in f, the sign that β is drawn with, and axis names."""
    data, f = s.evaluation.instance, s.decision_values
    if data.classes is not None:
        return data.y * f, data.y, data.y, ("y f(x)", "α")
    if data.task == REGRESSION:
        return data.y - f, -1.0, 1.0, ("y − f(x)", "dual coefficient")
    return f, data.machine.objective_scale, 1.0, (subjects.decision_name(s), "α")


def _distinct_conditions(
    s: Solution, xs: Vector, slopes: Vector | float, factors: Vector | float
) -> list[Matrix]:
    """Return the rows' distinct KKT conditions, each as lines of (kinks, ridges, lower, upper).

    A condition is y = Σ clip((kink − x)/ridge, lower, upper), summed over a row's terms.
    """
    answer, data, terms = s.evaluation, s.evaluation.instance, s.evaluation.terms
    kinks = xs + slopes * data.by_row(answer.deviations)
    ridges = slopes * data.by_row(terms.ridge) / factors  # a zero keeps the step's direction
    ends = np.sort([factors * data.by_row(bound) for bound in (terms.lower, terms.upper)], axis=0)
    conditions = np.array([kinks, ridges, *ends]).T[data.included]
    rounding = 4 * answer.rounding_bounds.max() + 4 * np.spacing(np.abs(answer.f).max())
    found: list[Matrix] = []
    while len(conditions):
        if len(found) == MOST_LINES:
            raise NotApplicableError(
                f"Under {data.machine!r} the rows have conditions of their own, so no one line "
                "shows them. Use plots.kkt."
            )
        found.append(conditions[0].T)
        conditions = conditions[
            ~np.isclose(conditions, conditions[0], atol=[rounding, 0, 0, 0]).all(axis=(1, 2))
        ]
    return found


def _condition_line(condition: Matrix, xs: Vector, ys: Vector) -> tuple[Vector, Vector]:
    """Return the corners of one condition's graph, across the range of the rows at (xs, ys)."""
    kinks, ridges, lower, upper = condition
    with np.errstate(all="ignore"):
        corners = np.append(kinks, kinks - ridges * [lower, upper])
        marks = np.append(xs, kinks)
        padding = 0.03 * (
            np.ptp(np.quantile(marks, [0, 0.5])) or 1.0
        )  # a long tail must not set it
        left, right = marks.min() - padding, marks.max() + padding
        corners = corners[(left < corners) & (corners < right)]
        along = np.sort([left, right, *np.nextafter(corners, [[left], [right]]).ravel()])
        shares = np.nan_to_num((kinks - along[:, None]) / ridges, posinf=np.inf, neginf=-np.inf)
    line = np.clip(shares, lower, upper).sum(axis=1)
    line[[0, -1]] = np.where(np.isinf(line[[0, -1]]), np.nan, line[[0, -1]])  # past a hard margin
    return along, np.nan_to_num(line, nan=np.nan, posinf=ys.max(), neginf=ys.min())
