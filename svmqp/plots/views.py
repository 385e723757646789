"""Which view a solution, an estimator or an audit gets."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from svmqp.data.training_set import TrainingSet
from svmqp.oracle.auditing.report import Audit
from svmqp.plots import margins, plane, regions, style
from svmqp.plots.subjects import Pairs, Planes, one_solution, unpacked
from svmqp.solving.solution import Solution
from svmqp.support.arrays import dense
from svmqp.support.errors import InputError
from svmqp.support.inputs import one_of


def solution(s: Any, ax: Axes | None = None, *, view: str = "auto", legend: bool = True) -> Axes:
    """The rows by role, with the boundary and margins or the fit and its tube, and the slack.

    `s` is a Solution, a one-against-one result or a fitted svmqp estimator. It is drawn over its
    features where they fit on the page. Otherwise, or with view="decision", every row's side and
    slack are still exact: a classifier or detector shows its decision value against a leading
    direction, a regressor y − f against f, and more than two classes each row's least margin.
    """
    auto = one_of("view", view, ("auto", "decision")) == "auto"
    subject, data, columns = unpacked(s)
    draw: Any
    if isinstance(subject, Pairs | Planes):
        flat = auto and style.width(data.X, data.kernel) in (1, 2)
        draw = regions.draw_regions if flat else regions.draw_least_margins
    else:
        draw = _view(subject, auto and _is_flat(data))
    drawn = style.axes(ax)
    return style.add_legend(drawn, draw(drawn, subject, columns), legend)


def _is_flat(data: TrainingSet) -> bool:
    """Whether the features, with a regressor's y, make a plane."""
    return style.width(data.X, data.kernel) + margins.is_regression(data) == 2


def _view(s: Solution, flat: bool) -> Callable[[Any, Solution, Any], list[Any]]:
    if margins.is_regression(s.data):
        return plane.draw_fit if flat else plane.draw_residuals
    margins.require_plane(s)
    return plane.draw_plane if flat else plane.draw_decision


def audit(report: Audit, ax: Axes | None = None, *, legend: bool = True) -> Axes:
    """The candidate's boundary or fit over the optimum's; with more features, its f against f*."""
    theirs, best = report.plane, one_solution(report.optimum, "audit")
    if theirs is None or not np.isfinite(theirs.f).all():
        raise InputError("This candidate has no plane to draw. It needs a finite w or alpha.")
    data, drawn = theirs.data, style.axes(ax)
    if _is_flat(data) and not best.is_degenerate:
        entries = _view(best, flat=True)(drawn, best, data.columns)
        # The candidate is drawn across the same view, as far as the kernel may be asked.
        shown = np.transpose([drawn.get_xlim(), drawn.get_ylim()])[:, : data.X.shape[1]]
        low, high = style.domain(
            dense(data.X), data.included, data.kernel, room=max(plane.WIDER_ROOMS)
        )
        box = np.maximum(shown[0], low), np.minimum(shown[1], high)
        mesh, f = style.across(box, theirs.decision_function)
        entries += _draw_candidate(drawn, mesh, f, margins.margins(theirs))
    else:
        name = margins.decision_name(best)
        entries = style.draw_rows(drawn, best, best.decision_values, theirs.decision_values)
        entries.append(style.draw_diagonal(drawn, best.decision_values))
        if not margins.is_regression(data):
            for line in (drawn.axhline, drawn.axvline):
                line(0, color=style.GREY, linewidth=0.5)
        drawn.set(xlabel=f"optimal {name}", ylabel=f"candidate's {name}")
    drawn.set_title("Passed" if report.passed else "Failed: " + ", ".join(report.codes[:2]))
    return style.add_legend(drawn, entries, legend)


def _draw_candidate(ax: Any, mesh: Any, f: Any, levels: list[float]) -> list[Any]:
    if len(mesh) == 1:
        ax.set_ylim(min(ax.get_ylim()[0], f.min()), max(ax.get_ylim()[1], f.max()))
        return ax.plot(*mesh, f, color=style.PINK, lw=2.2, ls="-.", label="candidate's fit")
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
