"""The frame around the rows, and a function's values across it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from svmqp.kernels import Kernel, Precomputed
from svmqp.kernels.given import Function
from svmqp.plots import style
from svmqp.support.arrays import Mask, Matrix, Vector, numeric
from svmqp.support.errors import InputError

Box = tuple[Vector, Vector]
POINTS = {1: 600, 2: 160}  # along each axis, by the number of features
ROOM = 0.08


def width(X: Any, kernel: Kernel) -> int:
    """The number of features. A given Gram matrix has none to draw."""
    return 0 if isinstance(kernel, Precomputed) else numeric(X).shape[1]


def frame(X: Matrix, included: Mask, room: float = ROOM) -> Box:
    """A box around the rows that count, and around excluded ones unless they are far off."""
    reach = 1.5 * np.ptp(X[included], axis=0)
    X = X[included | (np.abs(X - X[included].mean(axis=0)) <= reach).all(axis=1)]
    span = np.ptp(X, axis=0)
    border = room * np.where(span > 0, span, 6 * (span.max() or 1.0))
    return X.min(axis=0) - border, X.max(axis=0) + border


def domain(X: Matrix, included: Mask, kernel: Kernel, room: float = ROOM) -> Box:
    """The frame; but a user's kernel may be undefined past the data, so it stays within."""
    return frame(X, included, 0.0 if isinstance(kernel, Function) else room)


def across(
    box: Box, function: Callable[[Matrix], Any], points: int | None = None
) -> tuple[Any, Any]:
    """A grid's coordinates, and the function on it."""
    grid = np.meshgrid(*np.linspace(*box, points or POINTS[len(box[0])]).T)
    try:
        values = function(np.reshape(grid, (len(grid), -1)).T)
    except InputError as error:
        raise InputError(
            "The kernel fails between the rows, so f cannot be drawn there. "
            "Plot the solution with view='decision'."
        ) from error
    return grid, values.reshape(grid[0].shape)


def show(ax: Any, box: Box, columns: Any) -> None:
    """Make the box the view, and name its axes."""
    for j, (axis, *limits) in enumerate(zip("xy", *box, strict=False)):
        ax.set(**{f"{axis}lim": limits, f"{axis}label": style.feature_name(columns, j)})
    sides = box[1] - box[0]
    if len(sides) == 2 and max(sides) < 3 * min(sides):
        ax.set_aspect("equal")
