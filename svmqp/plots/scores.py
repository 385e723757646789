"""The scores of a grid search."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from svmqp.plots import style
from svmqp.support.arrays import spread
from svmqp.support.errors import InputError

VISIBLE_RANGE = 8  # times the distance from the best score to the median
MOST_TICKS = 12


def tuning(result: Any, ax: Axes | None = None) -> Axes:
    """A heat map over the first two parameters that vary, through the best cell; or one's curve."""
    if not hasattr(result, "fold_scores"):
        raise InputError(f"This plot takes the result of svmqp.tune, not {type(result).__name__}.")
    grid, best, drawn = list(result.grid.items()), result.best_index, style.axes(ax)
    shown = [k for k, (_, values) in enumerate(grid) if len(values) > 1][:2] or [0]
    through = tuple(slice(None) if k in shown else place for k, place in enumerate(best))
    scores, name = result.scores[through], style.plain(result.scoring)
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
        floor = max(least, top - VISIBLE_RANGE * (top - middle)) if top > middle else least
        image = drawn.imshow(scores, origin="lower", aspect="auto", cmap="viridis", vmin=floor)
        drawn.figure.colorbar(
            image,
            cax=drawn.inset_axes((1.03, 0, 0.04, 0.8)),
            label=name,
            extend="min" if floor > least else "neither",
        )
        star, crosses, frame = (best[shown[1]], best[shown[0]]), failed, drawn.transData
        entries = []
    entries += drawn.plot(*star, "*", color="white", mec="black", markersize=15, label="best")
    if len(failed[0]):
        entries += drawn.plot(*crosses, "x", color=style.ink(), transform=frame, label="failed")
    for axis, k in zip((drawn.xaxis, drawn.yaxis), shown[::-1], strict=False):
        parameter, values = grid[k]
        ticks = spread(len(values), MOST_TICKS)
        axis.set_ticks(ticks, [_text(values[j]) for j in ticks], fontsize="small")
        axis.set_label_text(style.plain(parameter))
    drawn.tick_params(axis="x", labelrotation=45)
    at = ", ".join(f"{style.plain(k)} = {_text(v)}" for k, v in result.best_params.items())
    drawn.set_title(f"Best {result.best_score:.4g}, at {at}")
    return style.add_legend(drawn, entries, True)


def _text(value: Any) -> str:
    if not isinstance(value, float):
        return style.plain(value)
    return f"{value:g}" if value.is_integer() else f"{value:.3g}"
