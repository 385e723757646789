"""A classifier's or a detector's boundary, its margins and the rows."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.patches import Patch

from svmqp.kernels import Linear
from svmqp.kernels.given import Function
from svmqp.plots import margins, style
from svmqp.solving.solution import Solution
from svmqp.support.arrays import Matrix, Vector, dense

COARSE = 40  # grid points along each axis, for those trials


WIDER_ROOMS = (style.ROOM, 0.2, 0.4, 0.8, 1.6)  # tried in turn, until a closed boundary fits


def draw_plane(ax: Any, s: Solution, columns: Any) -> list[Any]:
    """Two features, as they are."""
    data = s.data
    X, (slipping, steps) = dense(data.X), margins.slack(s)
    entries, colours = style.draw_rows(ax, s, *X.T), style.row_colours(s)[slipping]
    is_f = margins.is_plain(s)
    if slipping.any() and is_f and isinstance(data.kernel, Linear) and s.w_norm > 1e-9:
        ends = X[slipping] + np.outer(steps, s.w / (s.w @ s.w))
        entries.append(style.draw_slack(ax, s, X[slipping], ends, colours))
    elif slipping.any():  # slack is a distance in feature space, which this plane does not show
        unit = np.abs(steps).max() if data.classes is None else s.plane.f_scale
        areas = style.thinning(data.n) * (30 + 160 * np.abs(steps) / unit)
        ax.scatter(*X[slipping].T, areas, colours, alpha=0.25, linewidths=0)
        entries.append(
            style.line_entry(
                f"{margins.slack_name(s)}, as area", marker="o", ms=11, mew=0, ls="", alpha=0.25
            )
        )
    room = _room(s, X)
    mesh, f = style.across(style.domain(X, data.included, data.kernel, room), s.decision_function)
    if s.w_norm or np.ptp(f):
        if data.classes is None and f.max() > 0:
            ax.contourf(*mesh, f, [0, f.max()], colors=style.BLUE, alpha=style.SHADE)
            entries.append(Patch(color=style.BLUE, alpha=style.SHADE, lw=0, label="inside"))
        levels = sorted([0, *margins.margins(s.plane)])
        patterns, widths = zip(*map(_line_look, levels), strict=True)
        ax.contour(*mesh, f, levels, colors=style.ink(), linestyles=patterns, linewidths=widths)
        entries += _line_entries(s)
    else:
        entries.append(style.line_entry(f"w = 0, so f is {s.b:.3g}", ls=""))
    style.show(ax, style.frame(X, data.included, room), columns)
    return entries


def _room(s: Solution, X: Matrix) -> float:
    """A detector's boundary bulges past its rows. If it closes, all of it is shown."""
    data = s.data
    if data.classes is None and not isinstance(data.kernel, Function):
        for room in WIDER_ROOMS:
            f = style.across(style.frame(X, data.included, room), s.decision_function, COARSE)[1]
            if max(f[[0, 1, -2, -1]].max(), f[:, [0, 1, -2, -1]].max()) < 0:
                return room
    return style.ROOM


def draw_decision(ax: Any, s: Solution, columns: Any) -> list[Any]:
    """The decision value against the one feature, or against a leading direction."""
    data, f, (slipping, steps) = s.data, s.decision_values, margins.slack(s)
    curves = []
    if style.width(data.X, data.kernel) == 1:
        across, name = dense(data.X)[:, 0], style.feature_name(columns, 0)
        if not isinstance(data.kernel, Function):
            (curve,), heights = style.across(
                style.frame(across[:, None], data.included), s.decision_function
            )
            curves = ax.plot(curve, heights, c=style.GREEN, lw=1, label=margins.decision_name(s))
    else:
        w = getattr(s, "w", None) if margins.is_plain(s) else None
        across = data.X @ style.leading_directions(data.X, 1, data.included, w)[:, 0]
        across -= np.median(across[data.included])
        name = "leading principal direction" + ("" if w is None else " across w")
    entries = style.draw_rows(ax, s, across, f) + curves + _line_entries(s)
    levels = margins.margins(s.plane)
    for level in sorted([0, *levels]):
        pattern, width = _line_look(level)
        ax.axhline(level, color=style.ink(), ls=pattern, lw=width)
    if slipping.any():
        starts = np.column_stack([across, f])[slipping]
        ends = starts + np.outer(steps, [0, 1])
        entries.append(style.draw_slack(ax, s, starts, ends, style.row_colours(s)[slipping]))
    limits = np.ravel(style.frame(across[:, None], data.included))
    ax.set(xlabel=name, ylabel=margins.decision_name(s), xlim=limits)
    most, furthest = np.quantile(np.abs(across[data.included]), [0.9, 1])
    if 0 < 20 * most < furthest:  # as with one unscaled, long-tailed column
        # Just past a power of ten, or matplotlib may crowd a tick into the linear part.
        ax.set_xscale("symlog", linthresh=1.01 * 10 ** np.floor(np.log10(most / 10)))
        low, high = np.quantile(across[data.included], [0, 1])
        ax.set_xlim(min(2 * low, 0) - most / 10, max(2 * high, 0) + most / 10)
    if levels and np.abs(f).max() > style.LONG_TAIL * s.plane.f_scale:
        style.keep_margin_in_view(ax, "y", s.plane.f_scale)
    return entries


def _line_look(level: float) -> tuple[str, float]:
    return ("dashed", 0.9) if level else ("solid", 1.6)


def _line_entries(s: Solution) -> list[Any]:
    entries = [style.line_entry("boundary" if s.data.classes is None else "f = 0", lw=1.6)]
    if levels := margins.margins(s.plane):
        rho = "±ρ = " if "rho" in s.plane.values else ""
        entries.append(style.line_entry(f"f = {rho}{margins.named(levels)}", lw=0.9, ls="--"))
    return entries


def draw_fit(ax: Any, s: Solution, columns: Any) -> list[Any]:
    """y and f against the one feature."""
    data = s.data
    X = dense(data.X)
    curve = style.across(style.domain(X, data.included, data.kernel, 0.02), s.decision_function)
    entries = _draw(ax, s, X[:, 0], data.y, curve[0][0], curve[1])
    style.show(ax, style.frame(X, data.included, 0.02), columns)
    ax.set_ylabel(_target_name(s))
    return entries


def draw_residuals(ax: Any, s: Solution, columns: Any) -> list[Any]:
    """y − f against f, where the tube is a level band whatever the features are."""
    data, f = s.data, s.decision_values
    limits = np.ravel(style.frame(f[:, None], data.included, 0.04))
    entries = _draw(ax, s, f, data.y - f, limits, np.zeros(2))
    ax.set(xlim=limits, xlabel="f(x)", ylabel=f"{_target_name(s)} − f(x)")
    return entries


def _draw(
    ax: Any, s: Solution, across: Vector, heights: Vector, along: Vector, fit: Vector
) -> list[Any]:
    entries = style.draw_rows(ax, s, across, heights)
    entries += ax.plot(along, fit, color=style.ink(), lw=1.6, label="fit")
    if edges := margins.tube(s.plane):
        low, high = min(edges[0], 0), max(edges[-1], 0)
        look: Any = {"color": style.BLUE, "alpha": style.SHADE, "lw": 0}
        ax.fill_between(along, fit + low, fit + high, **look)
        ax.plot(along, np.add.outer(fit, edges), color=style.ink(), lw=0.9, ls="--")
        entries.append(Patch(label=f"tube, {margins.named(edges)}", **look))
    slipping, steps = margins.slack(s)
    rows = np.column_stack([across, heights])
    if slipping.any():
        ends = rows[slipping] - np.outer(steps, [0, 1])
        entries.append(
            style.draw_slack(ax, s, rows[slipping], ends, style.row_colours(s)[slipping])
        )
    band = np.add.outer(fit, [0, *edges]).ravel()
    counted = np.append(s.data.included, np.ones(len(band), dtype=bool))
    ax.set_ylim(np.ravel(style.frame(np.append(heights, band)[:, None], counted, 0.05)))
    return entries


def _target_name(s: Solution) -> str:
    return style.plain(s.data.label or "y")
