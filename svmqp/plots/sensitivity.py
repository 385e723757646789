"""Plots of a grid search's scores, and of the training rows' influence on a prediction."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from svmqp.plots import style
from svmqp.plots.subjects import one_solution
from svmqp.support.arrays import spread
from svmqp.support.errors import InputError
from svmqp.support.inputs import as_vector, positive_integer

if TYPE_CHECKING:
    from svmqp.sensitivity.tuning import Tuning

VISIBLE_RANGE = 8  # times the distance from the best score to the median
MOST_TICKS = 12


def tuning(result: Tuning, ax: Axes | None = None) -> Axes:
    """Draw the scores as a heat map through the best cell, or a curve if one parameter varies.

    Args:
        result: A result of `svmqp.tune`. The first two parameters that vary are shown.
        ax: The axes to draw on. By default a new figure is made.

    Returns:
        The axes.

    Raises:
        InputError: `result` is something else.
    """
    from svmqp.sensitivity.tuning import Tuning

    if not isinstance(result, Tuning):
        raise InputError(f"This plot takes the result of svmqp.tune, not {type(result).__name__}.")
    grid, best, drawn = list(result.grid.items()), result.best_index, style.axes(ax)
    shown = [k for k, (_, values) in enumerate(grid) if len(values) > 1][:2] or [0]
    through = tuple(slice(None) if k in shown else place for k, place in enumerate(best))
    scores, name = result.scores[through], style.escaped(result.scoring)
    failed = np.nonzero(np.isnan(scores))[::-1]
    if len(shown) == 1:
        places = np.arange(len(scores))
        drawn.plot(places, result.fold_scores[through], ".", color=style.GREY, markersize=4)
        entries = drawn.plot(places, scores, "o-", color=style.BLUE, label="mean")
        entries.append(style.marker_entry(".", "folds"))
        drawn.set(ylabel=name, xlim=(-0.5, len(scores) - 0.5))
        star, crosses = (best[shown[0]], result.best_score), (*failed, 0.04 + 0 * failed[0])
        frame = drawn.get_xaxis_transform()
    else:
        # One very bad cell must not leave all the others a single colour.
        top, middle, least = np.nanquantile(scores, [1, 0.5, 0])
        lowest_shown = max(least, top - VISIBLE_RANGE * (top - middle)) if top > middle else least
        image = drawn.imshow(
            scores, origin="lower", aspect="auto", cmap="viridis", vmin=lowest_shown
        )
        drawn.figure.colorbar(
            image,
            cax=drawn.inset_axes((1.03, 0, 0.04, 0.8)),
            label=name,
            extend="min" if lowest_shown > least else "neither",
        )
        star, crosses, frame = (best[shown[1]], best[shown[0]]), failed, drawn.transData
        entries = []
    marker = drawn.plot(*star, "*", color="white", mec="black", markersize=15, label="best")
    entries += marker if len(shown) == 1 else []  # on a heat map, it would look like a second one
    if len(failed[0]):
        entries += drawn.plot(
            *crosses, "x", color=style.foreground(), transform=frame, label="failed"
        )
    for axis, k in zip((drawn.xaxis, drawn.yaxis), shown[::-1], strict=False):
        parameter, values = grid[k]
        ticks = spread(len(values), MOST_TICKS)
        axis.set_ticks(ticks, [_text(values[j]) for j in ticks], fontsize="small")
        axis.set_label_text(style.escaped(parameter))
    drawn.tick_params(axis="x", labelrotation=45)
    at = ", ".join(f"{style.escaped(k)} = {_text(v)}" for k, v in result.best_params.items())
    drawn.set_title(f"Best {result.best_score:.4g}, at {at}")
    return style.add_legend(drawn, entries, True)


def _text(value: object) -> str:
    if not isinstance(value, float):
        return style.escaped(value)
    return f"{value:g}" if value.is_integer() else f"{value:.3g}"


def influence(
    solution: object,
    rates: ArrayLike,
    ax: Axes | None = None,
    *,
    top: int = 12,
    legend: bool = True,
) -> Axes:
    """Draw a bar for each of the training rows whose weight moves a prediction most.

    Args:
        solution: A Solution, or a fitted svmqp estimator that holds just one.
        rates: `svmqp.influence(solution, [z])`, or one row of a larger result.
        ax: The axes to draw on. By default a new figure is made.
        top: The most rows to show.
        legend: Whether to add a legend.

    Returns:
        The axes.

    Raises:
        InputError: `rates` does not have one number for each training row.
        NotApplicableError: `solution` is not one unmodified machine's.
    """
    s, top = one_solution(solution, "influence"), positive_integer("top", top)
    data = s.data
    if np.shape(rates) not in ((data.n,), (1, data.n)):
        raise InputError(
            f"rates has shape {np.shape(rates)}. Give one row of svmqp.influence(solution, Z)."
        )
    ax, rates = style.axes(ax), as_vector("rates", np.ravel(rates), data.n)
    rows = np.argsort(-np.abs(rates), kind="stable")[: min(top, np.count_nonzero(rates))]
    names = rows if data.index is None else np.asarray(data.index)[rows]
    colours = style.BLUE if data.classes is None else style.colours(data.y[rows])
    ax.barh(np.arange(len(rows)), rates[rows], color=colours)
    roles = np.char.replace(s.plain_roles[rows], "_", " ")
    labels = [f"{style.escaped(name)} ({role})" for name, role in zip(names, roles, strict=True)]
    ax.set_yticks(np.arange(len(rows)), labels)
    ax.yaxis.set_inverted(True)
    ax.axvline(0, color=style.foreground(), linewidth=0.8)
    ax.set(xlabel="rate of the decision value in the row's weight", ylabel="training row")
    if not len(rows):
        ax.set_title("No row's weight moves this prediction")
    return ax if data.classes is None else style.add_legend(ax, style.class_entries(data), legend)
