"""The rows that move one prediction most."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from svmqp.plots import style
from svmqp.plots.subjects import one_solution
from svmqp.support.errors import InputError
from svmqp.support.inputs import as_vector, positive_integer


def influence(
    solution: Any, rates: Any, ax: Axes | None = None, *, top: int = 12, legend: bool = True
) -> Any:
    """A bar for each of the `top` training rows whose weight moves a prediction most.

    `rates` is `svmqp.influence(solution, [z])`, or one row of a larger result.
    """
    s, top = one_solution(solution, "influence"), positive_integer("top", top)
    data = s.evaluation.instance
    if np.shape(rates) not in ((data.n,), (1, data.n)):
        raise InputError(
            f"rates has shape {np.shape(rates)}. Give one row of svmqp.influence(solution, Z)."
        )
    ax, rates = style.axes(ax), as_vector("rates", np.ravel(rates), data.n)
    rows = np.argsort(-np.abs(rates), kind="stable")[: min(top, np.count_nonzero(rates))]
    names = rows if data.index is None else np.asarray(data.index)[rows]
    colours = style.BLUE if data.classes is None else style.colours(data.y[rows])
    ax.barh(np.arange(len(rows)), rates[rows], color=colours)
    roles = np.char.replace(s.roles[rows], "_", " ")
    labels = [f"{style.plain(name)} ({role})" for name, role in zip(names, roles, strict=True)]
    ax.set_yticks(np.arange(len(rows)), labels)
    ax.yaxis.set_inverted(True)
    ax.axvline(0, color=style.ink(), linewidth=0.8)
    ax.set(xlabel="rate of the decision value in the row's weight", ylabel="training row")
    if not len(rows):
        ax.set_title("No row's weight moves this prediction")
    has_classes = data.classes is not None
    return style.add_legend(
        ax, style.class_entries(data) if has_classes else [], legend and has_classes
    )
