"""Draw any fitted model over two chosen features, in their own units."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import Normalize, to_rgba_array
from matplotlib.patches import Patch

from svmqp.data.tasks import DETECTION, REGRESSION
from svmqp.plots import regions, style, subjects
from svmqp.plots.subjects import PairSolutions
from svmqp.support.arrays import Matrix, dense
from svmqp.support.errors import InputError, NotApplicableError
from svmqp.support.report import listing
from svmqp.support.tables import column_names

POINTS = 200  # along each axis
BLOCK_CELLS = 2_000_000  # of the grid's rows, held at a time


def draw_slice(ax: Axes, model: Any, X: Any, y: Any, features: Any) -> list[Artist]:
    """Draw the rows X on what the model predicts when its other features are typical."""
    subject, data, columns = subjects.unpacked(model, in_own_units=True)
    if data.kernel.is_precomputed:
        raise NotApplicableError("A precomputed kernel has no features. Use view='decision'.")
    if X is None:
        X, y = _training_rows(model, subject, columns)
    table = pd.DataFrame(X.toarray() if sp.issparse(X) else X, columns=column_names(X))
    chosen = _chosen(table, features)
    rows, typical = table[chosen].to_numpy(float), _typical_row(table)

    def on_slice(function: Callable[[Any], Any]) -> Callable[[Matrix], Any]:
        def at(block: Matrix) -> Any:
            whole = typical.loc[[0] * len(block)].reset_index(drop=True)
            whole[chosen] = block
            return function(whole if isinstance(X, pd.DataFrame) else whole.to_numpy())

        blocks = 1 + POINTS**2 * table.shape[1] // BLOCK_CELLS
        return lambda grid: np.concatenate([*map(at, np.array_split(grid, blocks))])

    box, fitted = style.frame(rows, np.ones(len(rows), bool)), model.predict(X)
    truth = fitted if y is None else np.ravel(y)
    if len(truth) != len(rows):
        raise InputError(f"X has {len(rows):,} rows but y has {len(truth):,}. Give one y for each.")
    mesh, predicted = style.on_grid(box, on_slice(model.predict), POINTS)
    size: Any = {"s": 26 * style.thinning(len(rows)), "edgecolors": style.foreground(), "lw": 0.3}
    if data.task == REGRESSION:
        scale: Any = {"norm": Normalize(truth.min(), truth.max()), "cmap": "viridis"}
        image = ax.pcolormesh(*mesh, predicted, shading="nearest", rasterized=True, **scale)
        ax.figure.colorbar(image, ax=ax, label="prediction, and y at the rows")
        ax.scatter(rows[:, 0], rows[:, 1], c=truth, **size, **scale)
        entries = []
    else:
        entries = _draw_classes(ax, mesh, predicted, rows, truth, fitted, size)
    names = tuple(chosen if column_names(X) else (f"column {j}" for j in chosen))
    style.set_view(ax, box, names)
    ax.set_aspect("auto")  # the two units need have nothing in common
    if table.shape[1] > 2:
        ax.set_title("The other features are held at typical values", fontsize="medium")
    return entries


def _draw_classes(
    ax: Axes,
    mesh: Sequence[Matrix],
    predicted: Any,
    rows: Matrix,
    truth: Any,
    fitted: Any,
    size: Any,
) -> list[Artist]:
    """Shade each class's region, draw the rows by class, and cross those that are misclassified."""
    classes = np.unique(np.concatenate([predicted.ravel(), truth]))
    colours = style.palette(len(classes))
    shades = to_rgba_array(colours, alpha=2 * style.SHADE)[np.searchsorted(classes, predicted)]
    ax.pcolormesh(*mesh, shades, shading="nearest", rasterized=True)
    ax.scatter(rows[:, 0], rows[:, 1], c=colours[np.searchsorted(classes, truth)], **size)
    named = zip(colours, classes.tolist(), strict=True)
    entries: list[Artist] = [Patch(color=c, label=f"class {style.escaped(k)}") for c, k in named]
    entries = entries if len(entries) <= regions.LEGEND_CLASSES else []
    if (wrong := fitted != truth).any():
        look: Any = {"marker": "x", "color": style.foreground(), "lw": 0.9, "s": 2 * size["s"]}
        entries.append(ax.scatter(*rows[wrong].T, **look, label="misclassified, by all features"))
    return entries


def _training_rows(model: Any, subject: Any, columns: Any) -> tuple[Any, Any]:
    """Return the X and y that a solution or an estimator keeps."""
    if hasattr(model, "steps"):
        raise InputError(
            "A pipeline does not keep its rows in their own units. Give them too, as in "
            "solution(pipeline, X, y, features=(first, second))."
        )
    if isinstance(subject, PairSolutions):
        every = regions.RowsOfPairs(subject)
        data, y = every.first, every.classes[every.member]
        X = every.features()[: len(y)]
    else:
        data, X = subject.data, dense(subject.data.X)
        y = subject.classes[subject.class_numbers] if subject.is_multiclass else data.targets
    X = X if data.scaling is None else data.scaling.inverse(X)
    named = pd.DataFrame(X, columns=columns) if isinstance(columns, tuple) else X
    return named, None if data.task == DETECTION else y


def _chosen(table: pd.DataFrame, features: Any) -> list[Any]:
    """Return the two columns that are given by name, or by position from 0."""
    names = table.columns.tolist()
    known = dict(enumerate(names)) | {name: name for name in names}
    wanted = [0, 1] if features is None else [] if isinstance(features, str) else list(features)
    chosen = [known[each] for each in wanted if each in known]
    if len(wanted) != 2 or len(set(chosen)) != 2:
        raise InputError(f"features must be two of {listing(names, most=40)}, not {features!r}.")
    if text := [name for name in chosen if not pd.api.types.is_numeric_dtype(table[name])]:
        raise InputError(f"The feature {text[0]!r} is not numeric. Choose two that are.")
    return chosen


def _typical_row(table: pd.DataFrame) -> pd.DataFrame:
    """Return one row with each number's median, and each category's most common value."""
    row = table.iloc[:1].reset_index(drop=True)
    for name, column in table.items():
        is_number = column.dtype.kind in "iuf"
        row[name] = column.median() if is_number else column.mode().iloc[:1]
    families = pd.Series([str(name).partition("=")[0] for name in table], table.columns)
    for _, members in families[families.duplicated(keep=False)].groupby(families):
        if table[members.index].isin([0, 1]).all(axis=None):  # the 0/1 columns of one category
            row[members.index] = 1.0 * (members.index == table[members.index].sum().idxmax())
    return row
