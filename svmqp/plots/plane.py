"""The boundary, its margins and the rows."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from svmqp.arrays import Matrix, Vector, dense
from svmqp.errors import InputError
from svmqp.inputs import one_of
from svmqp.instance import Instance
from svmqp.kernels import Linear, Precomputed
from svmqp.optimality.evaluation import Evaluation
from svmqp.oracle.audit import Audit
from svmqp.plots import style
from svmqp.point import scores
from svmqp.solution import Solution

GRID = 160


def solution(
    s: Solution, ax: Axes | None = None, *, view: str = "auto", legend: bool = True
) -> Axes:
    """The rows by class and role, with the boundary, the margins and the slack.

    With two features it is the plane itself. Otherwise, or with view="decision", it is f(x)
    against a leading direction, where every row's side and slack are still exact.
    """
    flat = one_of("view", view, ("auto", "decision")) == "auto" and _is_flat(s._at.instance)
    ax = style.axes(ax)
    return style.add_legend(ax, (_draw_plane if flat else _draw_decision)(ax, s), legend)


def audit(report: Audit, ax: Axes | None = None, *, legend: bool = True) -> Axes:
    """The candidate's boundary over the optimum's; beyond two features, its f against f*."""
    theirs, best = report._at, report.optimum
    if theirs is None or not np.isfinite(theirs.margins).all():
        raise InputError("This candidate has no plane to draw. It needs a finite w or alpha.")
    drawn = style.axes(ax)
    if _is_flat(theirs.instance):
        entries = _draw_plane(drawn, best)
        _contour(drawn, theirs, [0], colors=style.PINK, linewidths=2.2, linestyles="dashdot")
        entries.append(style.line_entry("candidate's f = 0", color=style.PINK, lw=2.2, ls="-."))
    else:
        f = best._at.g + best._at.point.b
        entries = style.draw_rows(drawn, best, f, theirs.g + theirs.point.b)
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
    data = s._at.instance
    X, slipping = dense(data.X), _slipping(s)
    entries = style.draw_rows(ax, s, *X.T) + _line_entries()
    if slipping.any() and isinstance(data.kernel, Linear) and s.w_norm > 1e-9:
        ends = X + np.outer(data.y * s.xi, s.w / (s.w @ s.w))
        entries.append(_draw_slack(ax, X[slipping], ends[slipping], data.y[slipping]))
    elif slipping.any():  # slack is a distance in feature space, which this plane does not show
        colours = np.where(data.y[slipping] > 0, style.ORANGE, style.BLUE)
        ax.scatter(*X[slipping].T, s=30 + 160 * s.xi[slipping], c=colours, alpha=0.25, linewidths=0)
        entries.append(
            style.line_entry("slack, as area", marker="o", ms=11, mew=0, ls="", alpha=0.25)
        )
    lines = {"linestyles": ["dashed", "solid", "dashed"], "linewidths": [0.9, 1.6, 0.9]}
    _contour(ax, s._at, [-1, 0, 1], colors=style.ink(), **lines)
    low, high = _frame(X)
    ax.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]))
    ax.set(xlabel=style.feature_name(data, 0), ylabel=style.feature_name(data, 1))
    if max(high - low) < 3 * min(high - low):
        ax.set_aspect("equal")
    return entries


def _draw_decision(ax: Any, s: Solution) -> list[Any]:
    data, f, slipping = s._at.instance, s._at.g + s._at.point.b, _slipping(s)
    if data.X.shape[1] == 1:
        across, name = dense(data.X)[:, 0], style.feature_name(data, 0)
        curve = np.linspace(*_frame(dense(data.X)), GRID)
        ax.plot(curve, scores(data, s._at.point, curve) + s._at.point.b, color=style.GREY, lw=1)
    else:
        w = getattr(s, "w", None)
        across = style.leading_coordinates(data.X, 1, w)[:, 0]
        name = "leading principal direction" + ("" if w is None else " across w")
    entries = style.draw_rows(ax, s, across, f) + _line_entries()
    for level in (-1, 0, 1):
        ax.axhline(level, color=style.ink(), ls="--" if level else "-", lw=0.9 if level else 1.6)
    if slipping.any():
        starts, ends = (np.column_stack([across, height])[slipping] for height in (f, data.y))
        entries.append(_draw_slack(ax, starts, ends, data.y[slipping]))
    ax.set(xlabel=name, ylabel="f(x)")
    if np.abs(f).max() > 12:
        style.keep_margin_in_view(ax, "y")
    return entries


def _slipping(s: Solution) -> Any:
    return (s.xi > 1e-9) & s._at.instance.included


def _draw_slack(ax: Any, starts: Matrix, ends: Matrix, y: Vector) -> Any:
    colours = np.where(y > 0, style.ORANGE, style.BLUE).tolist()
    lines = LineCollection(list(np.stack([starts, ends], axis=1)), colors=colours, linewidths=0.8)
    lines.set(alpha=float(np.clip(60 / len(y), 0.15, 0.8)), rasterized=len(y) > 2000)
    ax.add_collection(lines, autolim=False)
    return style.line_entry("slack", color=style.GREY, lw=0.8)


def _line_entries() -> list[Any]:
    return [style.line_entry("f = 0", lw=1.6), style.line_entry("f = ±1", lw=0.9, ls="--")]


def _contour(ax: Any, at: Evaluation, levels: list[int], **look: Any) -> None:
    low, high = _frame(dense(at.instance.X))
    grid = np.meshgrid(*np.linspace(low, high, GRID).T)
    f = scores(at.instance, at.point, np.reshape(grid, (2, -1)).T) + at.point.b
    ax.contour(*grid, f.reshape(GRID, GRID), levels, **look)


def _frame(X: Matrix) -> tuple[Vector, Vector]:
    span = np.ptp(X, axis=0)
    room = np.where(span > 0, 0.08 * span, 0.5 * (span.max() or 1.0))
    return X.min(axis=0) - room, X.max(axis=0) + room
