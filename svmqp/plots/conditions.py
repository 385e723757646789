"""Each row's multiplier against its place, on the line that the KKT conditions allow."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from svmqp.formulations.base import require_unmodified
from svmqp.plots import margins, style
from svmqp.plots.subjects import Solution, one_solution
from svmqp.support.arrays import Matrix, Vector
from svmqp.support.errors import NotApplicableError

MOST_LINES = 4  # past this, no reader can tell which line a row belongs on


def complementarity(s: Solution, ax: Axes | None = None, *, legend: bool = True) -> Axes:
    """α against yf. At the optimum every row lies on the line drawn.

    For a regressor it is `dual_coef` against y − f, and for a detector α against its decision.
    """
    s = one_solution(s, "complementarity")
    require_unmodified(s.formulation, "The plot of α against yf")
    margins.require_plane(s)
    data, unit = s.evaluation.instance, s.evaluation.f_scale
    places, slopes, signs, names = _axes(s)
    factors = signs if data.hard else signs / np.where(data.included, data.costs, 1.0)
    heights = factors * s.dual_coef
    lines = [_line(shape, places, heights) for shape in _shapes(s, places, slopes, factors)]
    drawn = style.axes(ax)
    entries = style.draw_rows(drawn, s, places, heights)
    for line in lines:
        drawn.plot(*line, color=style.ink(), linewidth=0.8)
    entries.append(style.line_entry("KKT conditions", lw=0.8))
    per = "" if data.hard else " / C" if hasattr(data.machine, "C") else " / weight"
    drawn.set(xlabel=names[0], ylabel=names[1] + per)
    straight = s.evaluation.has_kink.all()  # a slope would bend on a logarithmic axis
    if straight and margins.margins(s.evaluation) and places.max() > style.LONG_TAIL * unit:
        style.keep_margin_in_view(drawn, "x", unit)
    return style.add_legend(drawn, entries, legend)


def _axes(s: Solution) -> tuple[Vector, Any, Any, tuple[str, str]]:
    """Each row's place, its slope in f, the sign given to β, and the axes' names."""
    data, f = s.evaluation.instance, s.decision_values
    if data.classes is not None:
        return data.y * f, data.y, data.y, ("y f(x)", "α")
    if margins.is_regression(data):
        return data.y - f, -1.0, 1.0, ("y − f(x)", "dual coefficient")
    return f, data.machine.objective_scale, 1.0, (margins.decision_name(s), "α")


def _shapes(s: Solution, places: Vector, slopes: Any, factors: Any) -> list[Matrix]:
    """The rows' distinct conditions: height = Σ clip((kink − place)/ridge, lower, upper)."""
    answer, data, terms = s.evaluation, s.evaluation.instance, s.evaluation.terms
    kinks = places + slopes * data.by_row(answer.deviations)
    ridges = slopes * data.by_row(terms.ridge) / factors  # a zero keeps the step's direction
    ends = np.sort([factors * data.by_row(bound) for bound in (terms.lower, terms.upper)], axis=0)
    shapes = np.array([kinks, ridges, *ends]).T[data.included]
    rounding = 4 * answer.rounding_bounds.max() + 4 * np.spacing(np.abs(answer.f).max())
    found: list[Matrix] = []
    while len(shapes):
        if len(found) == MOST_LINES:
            raise NotApplicableError(
                f"Under {data.machine!r} the rows have conditions of their own, so no one line "
                "shows them. Use plots.kkt."
            )
        found.append(shapes[0].T)
        shapes = shapes[~np.isclose(shapes, shapes[0], atol=[rounding, 0, 0, 0]).all(axis=(1, 2))]
    return found


def _line(shape: Matrix, places: Vector, heights: Vector) -> tuple[Vector, Vector]:
    kinks, ridges, lower, upper = shape
    with np.errstate(all="ignore"):
        corners = np.append(kinks, kinks - ridges * [lower, upper])
        reach = np.append(places, kinks)
        room = 0.03 * (np.ptp(np.quantile(reach, [0, 0.5])) or 1.0)  # a long tail must not set it
        left, right = reach.min() - room, reach.max() + room
        corners = corners[(left < corners) & (corners < right)]
        along = np.sort([left, right, *np.nextafter(corners, [[left], [right]]).ravel()])
        shares = np.nan_to_num((kinks - along[:, None]) / ridges, posinf=np.inf, neginf=-np.inf)
    line = np.clip(shares, lower, upper).sum(axis=1)
    line[[0, -1]] = np.where(np.isinf(line[[0, -1]]), np.nan, line[[0, -1]])  # past a hard margin
    return along, np.nan_to_num(line, nan=np.nan, posinf=heights.max(), neginf=heights.min())
