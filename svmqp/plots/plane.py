"""A classifier's or a detector's boundary, its margins and the rows."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.patches import Patch

from svmqp.kernels import Linear
from svmqp.kernels.given import Function
from svmqp.plots import grid, margins, style
from svmqp.plots.subjects import Solution
from svmqp.support.arrays import Matrix, dense

WIDER_ROOMS = (grid.ROOM, 0.2, 0.4, 0.8, 1.6)  # tried in turn, until a closed boundary fits
COARSE = 40  # grid points along each axis, for those trials


def draw_plane(ax: Any, s: Solution, columns: Any) -> list[Any]:
    """Two features, as they are."""
    data = s.evaluation.instance
    X, (slipping, steps) = dense(data.X), margins.slack(s)
    entries, colours = style.draw_rows(ax, s, *X.T), style.row_colours(s)[slipping]
    is_f = margins.is_plain(s)
    if slipping.any() and is_f and isinstance(data.kernel, Linear) and s.w_norm > 1e-9:
        ends = X[slipping] + np.outer(steps, s.w / (s.w @ s.w))
        entries.append(style.draw_slack(ax, s, X[slipping], ends, colours))
    elif slipping.any():  # slack is a distance in feature space, which this plane does not show
        unit = np.abs(steps).max() if data.classes is None else s.evaluation.f_scale
        areas = style.thinning(data.n) * (30 + 160 * np.abs(steps) / unit)
        ax.scatter(*X[slipping].T, areas, colours, alpha=0.25, linewidths=0)
        entries.append(
            style.line_entry(
                f"{margins.slack_name(s)}, as area", marker="o", ms=11, mew=0, ls="", alpha=0.25
            )
        )
    room = _room(s, X)
    mesh, f = grid.across(grid.domain(X, data.included, data.kernel, room), s.decision_function)
    if s.w_norm or np.ptp(f):
        if data.classes is None and f.max() > 0:
            ax.contourf(*mesh, f, [0, f.max()], colors=style.BLUE, alpha=style.SHADE)
            entries.append(Patch(color=style.BLUE, alpha=style.SHADE, lw=0, label="inside"))
        levels = sorted([0, *margins.margins(s.evaluation)])
        patterns, widths = zip(*map(_line_look, levels), strict=True)
        ax.contour(*mesh, f, levels, colors=style.ink(), linestyles=patterns, linewidths=widths)
        entries += _line_entries(s)
    else:
        entries.append(style.line_entry(f"w = 0, so f is {s.b:.3g}", ls=""))
    grid.show(ax, grid.frame(X, data.included, room), columns)
    return entries


def _room(s: Solution, X: Matrix) -> float:
    """A detector's boundary bulges past its rows. If it closes, all of it is shown."""
    data = s.evaluation.instance
    if data.classes is None and not isinstance(data.kernel, Function):
        for room in WIDER_ROOMS:
            f = grid.across(grid.frame(X, data.included, room), s.decision_function, COARSE)[1]
            if max(f[[0, 1, -2, -1]].max(), f[:, [0, 1, -2, -1]].max()) < 0:
                return room
    return grid.ROOM


def draw_decision(ax: Any, s: Solution, columns: Any) -> list[Any]:
    """The decision value against the one feature, or against a leading direction."""
    data, f, (slipping, steps) = s.evaluation.instance, s.decision_values, margins.slack(s)
    curves = []
    if grid.width(data.X, data.kernel) == 1:
        across, name = dense(data.X)[:, 0], style.feature_name(columns, 0)
        if not isinstance(data.kernel, Function):
            (curve,), heights = grid.across(
                grid.frame(across[:, None], data.included), s.decision_function
            )
            curves = ax.plot(curve, heights, c=style.GREEN, lw=1, label=margins.decision_name(s))
    else:
        w = getattr(s, "w", None) if margins.is_plain(s) else None
        across = data.X @ style.leading_directions(data.X, 1, data.included, w)[:, 0]
        across -= np.median(across[data.included])
        name = "leading principal direction" + ("" if w is None else " across w")
    entries = style.draw_rows(ax, s, across, f) + curves + _line_entries(s)
    levels = margins.margins(s.evaluation)
    for level in sorted([0, *levels]):
        pattern, width = _line_look(level)
        ax.axhline(level, color=style.ink(), ls=pattern, lw=width)
    if slipping.any():
        starts = np.column_stack([across, f])[slipping]
        ends = starts + np.outer(steps, [0, 1])
        entries.append(style.draw_slack(ax, s, starts, ends, style.row_colours(s)[slipping]))
    limits = np.ravel(grid.frame(across[:, None], data.included))
    ax.set(xlabel=name, ylabel=margins.decision_name(s), xlim=limits)
    most, furthest = np.quantile(np.abs(across[data.included]), [0.9, 1])
    if 0 < 20 * most < furthest:  # as with one unscaled, long-tailed column
        # Just past a power of ten, or matplotlib may crowd a tick into the linear part.
        ax.set_xscale("symlog", linthresh=1.01 * 10 ** np.floor(np.log10(most / 10)))
        low, high = np.quantile(across[data.included], [0, 1])
        ax.set_xlim(min(2 * low, 0) - most / 10, max(2 * high, 0) + most / 10)
    if levels and np.abs(f).max() > style.LONG_TAIL * s.evaluation.f_scale:
        style.keep_margin_in_view(ax, "y", s.evaluation.f_scale)
    return entries


def _line_look(level: float) -> tuple[str, float]:
    return ("dashed", 0.9) if level else ("solid", 1.6)


def _line_entries(s: Solution) -> list[Any]:
    answer = s.evaluation
    entries = [style.line_entry("boundary" if answer.instance.classes is None else "f = 0", lw=1.6)]
    if levels := margins.margins(answer):
        rho = "±ρ = " if answer.instance.machine.spread == "rho" else ""
        entries.append(style.line_entry(f"f = {rho}{margins.named(levels)}", lw=0.9, ls="--"))
    return entries
