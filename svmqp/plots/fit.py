"""A regressor's fit, its tube and the rows."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.patches import Patch

from svmqp.plots import grid, margins, style
from svmqp.plots.subjects import Solution
from svmqp.support.arrays import Vector, dense


def draw_fit(ax: Any, s: Solution, columns: Any) -> list[Any]:
    """y and f against the one feature."""
    data = s.evaluation.instance
    X = dense(data.X)
    curve = grid.across(grid.domain(X, data.included, data.kernel, 0.02), s.decision_function)
    entries = _draw(ax, s, X[:, 0], data.y, curve[0][0], curve[1])
    grid.show(ax, grid.frame(X, data.included, 0.02), columns)
    ax.set_ylabel(_target_name(s))
    return entries


def draw_residuals(ax: Any, s: Solution, columns: Any) -> list[Any]:
    """y − f against f, where the tube is a level band whatever the features are."""
    data, f = s.evaluation.instance, s.decision_values
    limits = np.ravel(grid.frame(f[:, None], data.included, 0.04))
    entries = _draw(ax, s, f, data.y - f, limits, np.zeros(2))
    ax.set(xlim=limits, xlabel="f(x)", ylabel=f"{_target_name(s)} − f(x)")
    return entries


def _draw(
    ax: Any, s: Solution, across: Vector, heights: Vector, along: Vector, fit: Vector
) -> list[Any]:
    entries = style.draw_rows(ax, s, across, heights)
    entries += ax.plot(along, fit, color=style.ink(), lw=1.6, label="fit")
    if edges := margins.tube(s.evaluation):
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
    counted = np.append(s.evaluation.instance.included, np.ones(len(band), dtype=bool))
    ax.set_ylim(np.ravel(grid.frame(np.append(heights, band)[:, None], counted, 0.05)))
    return entries


def _target_name(s: Solution) -> str:
    return style.plain(s.evaluation.instance.label or "y")
