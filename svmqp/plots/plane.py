"""The views of one plane: a boundary and its margins, or a fit and its tube, with the rows."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from svmqp.kernels.given import Function
from svmqp.plots import style, subjects
from svmqp.plots.subjects import ColumnNames
from svmqp.solving.solution import Solution
from svmqp.support.arrays import Vector, dense

PADDINGS = (style.PADDING, 0.2, 0.4, 0.8, 1.6)  # tried in turn, until a closed boundary fits
COARSE = 40  # grid points along each axis, for those trials


def draw_plane(ax: Axes, s: Solution, columns: ColumnNames) -> list[Artist]:
    """Draw the rows, the boundary, the margins and the slack over two features."""
    data = s.data
    X, (has_slack, steps) = dense(data.X), subjects.slack(s)
    rows, counted = style.all_rows(data)
    entries, colours = style.draw_rows(ax, s, *rows.T), style.row_colours(s)[has_slack]
    is_f = subjects.decision_is_f(s)
    if has_slack.any() and is_f and data.kernel.weights_in_input_space and s.w_norm > 1e-9:
        ends = X[has_slack] + np.outer(steps, s.w / (s.w @ s.w))
        entries.append(style.draw_slack(ax, s, X[has_slack], ends, colours))
    elif has_slack.any():  # slack is a distance in feature space, which this plane does not show
        unit = np.abs(steps).max() if data.classes is None else s.plane.f_scale
        areas = style.thinning(data.n) * (30 + 160 * np.abs(steps) / unit)
        ax.scatter(
            X[has_slack, 0], X[has_slack, 1], areas, colours.tolist(), alpha=0.25, linewidths=0
        )
        label = f"{subjects.slack_name(s)}, as area"
        entries.append(style.line_entry(label, marker="o", ms=11, mew=0, ls="", alpha=0.25))
    padding = _padding(s)
    box = style.domain(rows, counted, data.kernel, padding)
    mesh, f = style.on_grid(box, s.plane.decision_function)
    if s.w_norm or np.ptp(f):
        if data.classes is None and f.max() > 0:
            ax.contourf(*mesh, f, [0, f.max()], colors=style.BLUE, alpha=style.SHADE)
            entries.append(Patch(color=style.BLUE, alpha=style.SHADE, lw=0, label="inside"))
        levels = sorted([0, *subjects.margins(s.plane)])
        patterns, widths = zip(*map(_line_look, levels), strict=True)
        ax.contour(
            *mesh, f, levels, colors=style.foreground(), linestyles=patterns, linewidths=widths
        )
        entries += _line_entries(s)
    else:
        entries.append(style.line_entry(f"w = 0, so f is {s.b:.3g}", ls=""))
    style.set_view(ax, style.frame(rows, counted, padding), columns)
    return entries


def _padding(s: Solution) -> float:
    """Return the padding of the view: enough to show all of a detector's boundary, if it closes."""
    data = s.data
    if data.classes is None and not isinstance(data.kernel, Function):
        for padding in PADDINGS:
            box = style.frame(*style.all_rows(data), padding)
            f = style.on_grid(box, s.plane.decision_function, COARSE)[1]
            if max(f[[0, 1, -2, -1]].max(), f[:, [0, 1, -2, -1]].max()) < 0:
                return padding
    return style.PADDING


def draw_decision(ax: Axes, s: Solution, columns: ColumnNames) -> list[Artist]:
    """Draw the decision value against the one feature, or against a leading direction."""
    data, f, (has_slack, steps) = s.data, subjects.all_decision_values(s), subjects.slack(s)
    X, counted, curves = data.spanning_rows, style.counted_rows(data, data.included), []
    if style.feature_count(data.X, data.kernel) == 1:
        xs, name = dense(X)[:, 0], style.feature_name(columns, 0)
        if not isinstance(data.kernel, Function):
            box = style.frame(xs[:, None], counted)
            (curve,), ys = style.on_grid(box, s.plane.decision_function)
            curves = ax.plot(curve, ys, c=style.GREEN, lw=1, label=subjects.decision_name(s))
    else:
        w = s.w if data.kernel.weights_in_input_space and subjects.decision_is_f(s) else None
        xs = X @ style.leading_directions(X, 1, counted, w)[:, 0]
        xs -= np.median(xs[counted])
        name = "leading principal direction" + ("" if w is None else " across w")
    entries = style.draw_rows(ax, s, xs, f) + curves + _line_entries(s)
    levels = subjects.margins(s.plane)
    for level in sorted([0, *levels]):
        pattern, width = _line_look(level)
        ax.axhline(level, color=style.foreground(), ls=pattern, lw=width)
    if has_slack.any():
        starts = np.column_stack([xs, f])[: data.n][has_slack]
        ends = starts + np.outer(steps, [0, 1])
        entries.append(style.draw_slack(ax, s, starts, ends, style.row_colours(s)[has_slack]))
    limits = np.ravel(style.frame(xs[:, None], counted))
    ax.set(xlabel=name, ylabel=subjects.decision_name(s), xlim=limits)
    most, furthest = np.quantile(np.abs(xs[counted]), [0.9, 1])
    if 0 < 20 * most < furthest:  # as with one unscaled, long-tailed column
        # Just past a power of ten, or matplotlib may crowd a tick into the linear part.
        ax.set_xscale("symlog", linthresh=1.01 * 10 ** np.floor(np.log10(most / 10)))
        low, high = np.quantile(xs[counted], [0, 1])
        ax.set_xlim(min(2 * low, 0) - most / 10, max(2 * high, 0) + most / 10)
    if levels and np.abs(f).max() > style.LONG_TAIL * s.plane.f_scale:
        style.keep_margin_in_view(ax, "y", s.plane.f_scale)
    return entries


def _line_look(level: float) -> tuple[str, float]:
    """Return the line style and width for the boundary, at level 0, or for a margin."""
    return ("dashed", 0.9) if level else ("solid", 1.6)


def _line_entries(s: Solution) -> list[Artist]:
    name = "boundary" if s.data.classes is None else "f = 0"
    entries: list[Artist] = [style.line_entry(name, lw=1.6)]
    if levels := subjects.margins(s.plane):
        rho = "±ρ = " if "rho" in s.plane.values else ""
        entries.append(style.line_entry(f"f = {rho}{subjects.named(levels)}", lw=0.9, ls="--"))
    return entries


def draw_fit(ax: Axes, s: Solution, columns: ColumnNames) -> list[Artist]:
    """Draw a regressor's y and f against the one feature. Unlabelled rows lie on the fit."""
    data = s.data
    X, counted = style.all_rows(data)
    ys = np.append(data.y, subjects.all_decision_values(s)[data.n :])
    box = style.domain(X, counted, data.kernel, 0.02)
    (along,), fit = style.on_grid(box, s.plane.decision_function)
    entries = _draw_tube(ax, s, X[:, 0], ys, along, fit)
    style.set_view(ax, style.frame(X, counted, 0.02), columns)
    ax.set_ylabel(_target_name(s))
    return entries


def draw_residuals(ax: Axes, s: Solution, columns: ColumnNames) -> list[Artist]:
    """Draw y − f against f, where the tube is a level band whatever the features are."""
    data, f = s.data, s.decision_values
    limits = np.ravel(style.frame(f[:, None], data.included, 0.04))
    entries = _draw_tube(ax, s, f, data.y - f, limits, np.zeros(2))
    ax.set(xlim=limits, xlabel="f(x)", ylabel=f"{_target_name(s)} − f(x)")
    return entries


def _draw_tube(
    ax: Axes, s: Solution, xs: Vector, ys: Vector, along: Vector, fit: Vector
) -> list[Artist]:
    """Draw the rows at (xs, ys), the fit at (along, fit), the tube around it, and the slack."""
    entries = style.draw_rows(ax, s, xs, ys)
    entries += ax.plot(along, fit, color=style.foreground(), lw=1.6, label="fit")
    if edges := subjects.tube(s.plane):
        low, high = min(edges[0], 0), max(edges[-1], 0)
        look: Any = {"color": style.BLUE, "alpha": style.SHADE, "lw": 0}
        ax.fill_between(along, fit + low, fit + high, **look)
        ax.plot(along, np.add.outer(fit, edges), color=style.foreground(), lw=0.9, ls="--")
        entries.append(Patch(label=f"tube, {subjects.named(edges)}", **look))
    has_slack, steps = subjects.slack(s)
    rows = np.column_stack([xs, ys])[: s.data.n]
    if has_slack.any():
        ends = rows[has_slack] - np.outer(steps, [0, 1])
        colours = style.row_colours(s)[has_slack]
        entries.append(style.draw_slack(ax, s, rows[has_slack], ends, colours))
    band = np.add.outer(fit, [0, *edges]).ravel()
    counted = np.append(s.data.included, np.ones(len(ys) - s.data.n + len(band), dtype=bool))
    ax.set(ylim=np.ravel(style.frame(np.append(ys, band)[:, None], counted, 0.05)))
    return entries


def _target_name(s: Solution) -> str:
    return style.escaped(s.data.label or "y")
