"""The plots of a solution and of an audit, which choose the view that suits the data."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from svmqp.data.tasks import REGRESSION
from svmqp.data.training_set import TrainingSet
from svmqp.oracle.auditing.report import Audit
from svmqp.plots import plane, regions, slices, style, subjects
from svmqp.plots.subjects import ColumnNames, PairSolutions, one_solution, unpacked
from svmqp.solving.solution import Solution
from svmqp.support.arrays import Matrix
from svmqp.support.errors import InputError
from svmqp.support.inputs import one_of


def _rows_may_come_second(plot: Callable[..., Axes]) -> Callable[..., Axes]:
    """Let a plot be called as plot(model, X, y), as well as plot(model, ax)."""

    @wraps(plot)
    def called(s: object, *rest: Any, **options: Any) -> Axes:
        if len(rest) in (1, 2) and not isinstance(rest[0], Axes | None):
            return plot(s, **dict(zip("Xy", rest, strict=False)), **options)
        return plot(s, *rest, **options)

    return called


@_rows_may_come_second
def solution(
    s: object,
    ax: Axes | None = None,
    *,
    X: Any = None,
    y: Any = None,
    features: Sequence[Any] | None = None,
    view: str = "auto",
    legend: bool = True,
) -> Axes:
    """Draw the rows by role, with the boundary and margins or the fit and tube, and the slack.

    With rows, as in `solution(pipeline, X, y, features=("length", "mass"))`, it draws them over two
    features in their own units, on what is predicted when the other features are typical.

    Args:
        s: A Solution, a one-against-one result, a fitted svmqp estimator or a pipeline that ends
            in one.
        ax: The axes to draw on. By default a new figure is made.
        X, y: Rows as the model takes them, and their targets. They may come right after `s`.
        features: Two columns, by name or by position from 0. The others are held at their median,
            or their most common category. Only a pipeline needs X for this.
        view: "auto" draws over the features if they fit in a plane. Otherwise, or with "decision",
            a classifier or detector shows its decision value against a leading direction, a
            regressor y − f against f, and more than two classes each row's least margin. Every
            row's side and slack are still exact. A Multiclass with its own rule shows that rule's
            regions over the f of its planes.
        legend: Whether to add a legend.

    Returns:
        The axes.

    Raises:
        InputError: `s` is not solved or fitted, or its kernel fails between the rows.
        NotApplicableError: The model has no plane, f is 0 everywhere, or its own rule has
            neither features nor planes that fit in two dimensions.
    """
    auto = one_of("view", view, ("auto", "decision")) == "auto"
    if X is not None or features is not None:
        drawn = style.axes(ax)
        return style.add_legend(drawn, slices.draw_slice(drawn, s, X, y, features), legend)
    subject, data, columns = unpacked(s)
    if isinstance(subject, PairSolutions) or subject.is_multiclass:
        flat = auto and style.feature_count(data.X, data.kernel) in (1, 2)
        draw_classes, drawn = regions.view_of(subject, flat), style.axes(ax)
        return style.add_legend(drawn, draw_classes(drawn, subject, columns), legend)
    draw, drawn = _view(subject, auto and _is_flat(data)), style.axes(ax)
    return style.add_legend(drawn, draw(drawn, subject, columns), legend)


def _is_flat(data: TrainingSet) -> bool:
    """Return whether the features, with a regressor's y, make exactly two dimensions."""
    return style.feature_count(data.X, data.kernel) == (1 if data.task == REGRESSION else 2)


def _view(s: Solution, flat: bool) -> Callable[[Axes, Solution, ColumnNames], list[Artist]]:
    """Return the function that draws this solution."""
    if s.data.task == REGRESSION:
        return plane.draw_fit if flat else plane.draw_residuals
    subjects.require_plane(s)
    return plane.draw_plane if flat else plane.draw_decision


def audit(report: Audit, ax: Axes | None = None, *, legend: bool = True) -> Axes:
    """Draw a candidate's boundary or fit over the optimum's; with more features, f against f*.

    Args:
        report: A result of `svmqp.audit`.
        ax: The axes to draw on. By default a new figure is made.
        legend: Whether to add a legend.

    Returns:
        The axes.

    Raises:
        InputError: The candidate has no finite plane.
        NotApplicableError: The model has no plane, or is a multiclass one.
    """
    best, theirs = one_solution(report.optimum, "audit"), report.plane
    if theirs is None or not np.isfinite(theirs.f).all():
        raise InputError("This candidate has no plane to draw. It needs a finite w or alpha.")
    data, drawn = theirs.data, style.axes(ax)
    if _is_flat(data) and not best.is_degenerate:
        entries = _view(best, flat=True)(drawn, best, data.columns)
        # The candidate is drawn across the same view, within the box where the kernel is defined.
        shown = np.transpose([drawn.get_xlim(), drawn.get_ylim()])[:, : data.X.shape[1]]
        low, high = style.domain(*style.all_rows(data), data.kernel, max(plane.PADDINGS))
        box = np.maximum(shown[0], low), np.minimum(shown[1], high)
        mesh, f = style.on_grid(box, theirs.decision_function)
        entries += _draw_candidate(drawn, mesh, f, subjects.margins(theirs))
    else:
        name = subjects.decision_name(best)
        entries = style.draw_rows(drawn, best, best.decision_values, theirs.decision_values)
        entries.append(style.draw_diagonal(drawn, best.decision_values))
        if data.task != REGRESSION:
            for line in (drawn.axhline, drawn.axvline):
                line(0, color=style.GREY, linewidth=0.5)
        drawn.set(xlabel=f"optimal {name}", ylabel=f"candidate's {name}")
    drawn.set_title("Passed" if report.passed else "Failed: " + ", ".join(report.codes[:2]))
    return style.add_legend(drawn, entries, legend)


def _draw_candidate(
    ax: Axes, mesh: Sequence[Matrix], f: Matrix, levels: list[float]
) -> list[Artist]:
    """Draw the candidate's fit over one feature, or its boundary and margins over two."""
    if len(mesh) == 1:
        ax.set_ylim(min(ax.get_ylim()[0], f.min()), max(ax.get_ylim()[1], f.max()))
        return [*ax.plot(*mesh, f, color=style.PINK, lw=2.2, ls="-.", label="candidate's fit")]
    # Its margins show a wrong scale, and their two patterns a wrong sign.
    looks = {-1: (":", 1.4), 0: ("-.", 2.2), 1: ("--", 1.4)}
    levels = sorted([0, *levels])
    patterns, widths = zip(*(looks[np.sign(level)] for level in levels), strict=True)
    ax.contour(*mesh, f, levels, colors=style.PINK, linestyles=patterns, linewidths=widths)
    names = [f"f = {level:+.3g}".replace("-", "−") if level else "boundary" for level in levels]
    return [
        style.line_entry(f"candidate's {name}", color=style.PINK, lw=lw, ls=ls)
        for name, ls, lw in zip(names, patterns, widths, strict=True)
    ]
