"""The boundary, its margins and the rows."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from svmqp.kernels import Linear, Precomputed
from svmqp.kernels.given import Function
from svmqp.optimality.evaluation import Evaluation
from svmqp.plots import style
from svmqp.plots.subjects import Audit, Solution
from svmqp.problem.instance import Instance
from svmqp.problem.point import decision
from svmqp.support.arrays import Mask, Matrix, Vector, dense
from svmqp.support.errors import InputError
from svmqp.support.inputs import one_of

GRID = 160
ROOM = 0.08


def solution(
    s: Solution, ax: Axes | None = None, *, view: str = "auto", legend: bool = True
) -> Axes:
    """The rows by class and role, with the boundary, the margins and the slack.

    With two features it is the plane itself. Otherwise, or with view="decision", it is f(x)
    against a leading direction, where every row's side and slack are still exact.
    """
    flat = one_of("view", view, ("auto", "decision")) == "auto" and _is_flat(style.classified(s))
    ax = style.axes(ax)
    return style.add_legend(ax, (_draw_plane if flat else _draw_decision)(ax, s), legend)


def audit(report: Audit, ax: Axes | None = None, *, legend: bool = True) -> Axes:
    """The candidate's boundary over the optimum's; beyond two features, its f against f*."""
    theirs, best = report.evaluation, report.optimum
    if theirs is None or not np.isfinite(theirs.f).all():
        raise InputError("This candidate has no plane to draw. It needs a finite w or alpha.")
    drawn = style.axes(ax)
    if _is_flat(theirs.instance):
        entries = _draw_plane(drawn, best)
        # Its margins show a wrong scale, and their two patterns a wrong sign.
        patterns, widths = (":", "-.", "--"), (1.4, 2.2, 1.4)
        _contour(drawn, theirs, colors=style.PINK, linestyles=patterns, linewidths=widths)
        for level, ls, lw in zip(("−1", "0", "+1"), patterns, widths, strict=True):
            label = f"candidate's f = {level}"
            entries.append(style.line_entry(label, color=style.PINK, lw=lw, ls=ls))
    else:
        entries = style.draw_rows(drawn, best, best.evaluation.f, theirs.f)
        drawn.axline((0, 0), slope=1, color=style.ink(), linewidth=1)
        for line in (drawn.axhline, drawn.axvline):
            line(0, color=style.GREY, linewidth=0.5)
        drawn.set(xlabel="optimal f(x)", ylabel="candidate's f(x)")
        entries.append(style.line_entry("equal", lw=1))
    drawn.set_title("Passed" if report.passed else "Failed: " + ", ".join(report.codes[:2]))
    return style.add_legend(drawn, entries, legend)


def _is_flat(data: Instance) -> bool:
    return data.X.shape[1] == 2 and not isinstance(data.kernel, Precomputed)


def _draw_plane(ax: Any, s: Solution) -> list[Any]:
    data = s.evaluation.instance
    X, slipping = dense(data.X), _slipping(s)
    entries = style.draw_rows(ax, s, *X.T)
    if slipping.any() and isinstance(data.kernel, Linear) and s.w_norm > 1e-9:
        ends = X + np.outer(data.y * s.xi, s.w / (s.w @ s.w))
        entries.append(_draw_slack(ax, X[slipping], ends[slipping], data.y[slipping]))
    elif slipping.any():  # slack is a distance in feature space, which this plane does not show
        areas = style.thinning(data.n) * (30 + 160 * s.xi[slipping] / s.evaluation.height)
        ax.scatter(*X[slipping].T, areas, style.colours(data.y[slipping]), alpha=0.25, linewidths=0)
        entries.append(
            style.line_entry("slack, as area", marker="o", ms=11, mew=0, ls="", alpha=0.25)
        )
    lines = {"linestyles": ["dashed", "solid", "dashed"], "linewidths": [0.9, 1.6, 0.9]}
    if s.w_norm:
        _contour(ax, s.evaluation, colors=style.ink(), **lines)
        entries += _line_entries(s)
    else:
        entries.append(style.line_entry(f"w = 0, so f is {s.b:.3g}", ls=""))
    low, high = _frame(X, data.included)
    ax.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]))
    ax.set(xlabel=style.feature_name(data, 0), ylabel=style.feature_name(data, 1))
    if max(high - low) < 3 * min(high - low):
        ax.set_aspect("equal")
    return entries


def _draw_decision(ax: Any, s: Solution) -> list[Any]:
    data, f, slipping = s.evaluation.instance, s.evaluation.f, _slipping(s)
    unit = s.evaluation.height
    if data.X.shape[1] == 1:
        across, name = dense(data.X)[:, 0], style.feature_name(data, 0)
        if not isinstance(data.kernel, Function):
            (curve,), heights = _on_grid(s.evaluation)
            ax.plot(curve, heights, color=style.GREY, lw=1)
    else:
        w = getattr(s, "w", None)
        across = data.X @ style.leading_directions(data.X, 1, data.included, w)[:, 0]
        across -= np.median(across[data.included])
        name = "leading principal direction" + ("" if w is None else " across w")
    entries = style.draw_rows(ax, s, across, f) + _line_entries(s)
    for level in (-1, 0, 1):
        ax.axhline(
            level * unit, color=style.ink(), ls="--" if level else "-", lw=0.9 if level else 1.6
        )
    if slipping.any():
        starts, ends = (
            np.column_stack([across, height])[slipping] for height in (f, unit * data.y)
        )
        entries.append(_draw_slack(ax, starts, ends, data.y[slipping]))
    ax.set(xlabel=name, ylabel="f(x)", xlim=np.ravel(_frame(across[:, None], data.included)))
    most, furthest = np.quantile(np.abs(across[data.included]), [0.9, 1])
    if 0 < 20 * most < furthest:  # as with one unscaled, long-tailed column
        # Just past a power of ten, or matplotlib may crowd a tick into the linear part.
        ax.set_xscale("symlog", linthresh=1.01 * 10 ** np.floor(np.log10(most / 10)))
        low, high = np.quantile(across[data.included], [0, 1])
        ax.set_xlim(min(2 * low, 0) - most / 10, max(2 * high, 0) + most / 10)
    if np.abs(f).max() > style.LONG_TAIL * unit:
        style.keep_margin_in_view(ax, "y", unit)
    return entries


def _slipping(s: Solution) -> Any:
    return (s.xi > 1e-9 * s.evaluation.height) & s.evaluation.instance.included


def _draw_slack(ax: Any, starts: Matrix, ends: Matrix, y: Vector) -> Any:
    colours = style.colours(y)
    lines = LineCollection(list(np.stack([starts, ends], axis=1)), colors=colours, linewidths=0.8)
    lines.set(alpha=float(np.clip(60 / len(y), 0.15, 0.8)), rasterized=len(y) > 2000)
    ax.add_collection(lines, autolim=False)
    return style.line_entry("slack", color=style.GREY, lw=0.8)


def _line_entries(s: Solution) -> list[Any]:
    margins = style.line_entry(f"f = ±{s.evaluation.height:.3g}", lw=0.9, ls="--")
    return [style.line_entry("f = 0", lw=1.6), margins]


def _contour(ax: Any, evaluation: Evaluation, **look: Any) -> None:
    grid, f = _on_grid(evaluation)
    ax.contour(*grid, f, [-evaluation.height, 0, evaluation.height], **look)


def _on_grid(evaluation: Evaluation) -> tuple[Any, Matrix]:
    """f across the frame. A user's kernel may be undefined past the data, so it stays within."""
    data = evaluation.instance
    room = 0.0 if isinstance(data.kernel, Function) else ROOM
    grid = np.meshgrid(*np.linspace(*_frame(dense(data.X), data.included, room), GRID).T)
    try:
        f = decision(data, evaluation.point, np.reshape(grid, (len(grid), -1)).T)
    except InputError as error:
        raise InputError(
            "The kernel fails between the rows, so the boundary cannot be drawn. "
            "Plot the solution with view='decision'."
        ) from error
    return grid, f.reshape(grid[0].shape)


def _frame(X: Matrix, included: Mask, room: float = ROOM) -> tuple[Vector, Vector]:
    """A box around the rows that count, and around excluded ones unless they are far off."""
    reach = 1.5 * np.ptp(X[included], axis=0)
    X = X[included | (np.abs(X - X[included].mean(axis=0)) <= reach).all(axis=1)]
    span = np.ptp(X, axis=0)
    border = room * np.where(span > 0, span, 6 * (span.max() or 1.0))
    return X.min(axis=0) - border, X.max(axis=0) + border
