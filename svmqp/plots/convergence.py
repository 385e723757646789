"""Traces: how a solver's iterates approach the optimum."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from svmqp.oracle.trace import Trace
from svmqp.plots import style
from svmqp.support.arrays import Vector
from svmqp.support.errors import InputError
from svmqp.support.inputs import one_of

ERRORS = {
    "primal": ("primal_suboptimality", "primal suboptimality"),
    "dual": ("dual_suboptimality", "dual suboptimality"),
    "kkt": ("kkt", "largest KKT residual"),
}
PANELS = (*ERRORS, "support")
UNEQUAL_LENGTHS = 20  # past this ratio, a linear axis would squash the shortest trace
DOTTED_UP_TO = 40  # iterates
MOST_DECADES, MOST_TICKS = 40, 6
LARGEST = 1e20  # past this, a run that diverges would flatten all others


def trace(*traces: Trace, ax: Axes | None = None, show: str = "all", legend: bool = True) -> Any:
    """Draw suboptimality, the largest KKT residual and the support, against the iteration.

    The errors' axes are logarithmic down to a last step to 0. A triangle on the top edge is an
    error that is infinite, or above 1e20.

    Args:
        *traces: Results of `svmqp.trace`.
        ax: The axes to draw on, if one panel is shown.
        show: "all", or one panel: "primal", "dual", "kkt" or "support".
        legend: Whether to add a legend.

    Returns:
        The 2 × 2 array of axes, or the axes of the one panel.

    Raises:
        InputError: There is no trace, or `ax` is given with show="all".
    """
    if not traces or not all(isinstance(t, Trace) for t in traces):
        raise InputError("This plot takes results of svmqp.trace, as in trace(a, b, ax=ax).")
    panels = PANELS if one_of("show", show, ("all", *PANELS)) == "all" else (show,)
    if show == "all" and ax is not None:
        raise InputError(f"One ax holds one panel. Choose it with show=, from {', '.join(PANELS)}.")
    if show == "all":
        grid = plt.figure(figsize=(9, 6), layout="constrained").subplots(2, 2, sharex=True)
    else:
        grid = np.array([[style.axes(ax)]])
    colours, lengths = style.palette(len(traces)), [t.iteration[-1] for t in traces]
    keys: list[Artist] = []
    for panel, drawn in zip(panels, grid.flat, strict=True):
        if panel == "support":
            keys += _draw_support(drawn, traces, colours)
        else:
            keys = _draw_errors(drawn, traces, colours, *ERRORS[panel]) or keys
        if max(lengths) > UNEQUAL_LENGTHS * min(lengths):
            drawn.set_xscale("log")
        else:
            drawn.xaxis.set_major_locator(MaxNLocator(MOST_TICKS, integer=True))
    for drawn in grid[-1]:
        drawn.set_xlabel("iteration")
    named = zip(traces, colours, strict=True)
    entries = [style.line_entry(style.escaped(t.label), color=colour) for t, colour in named]
    if show != "all":
        return style.add_legend(grid[0, 0], entries + keys, legend)
    style.add_legend(grid[0, 1], entries, legend)
    style.add_legend(grid[1, 1], keys, legend)
    return grid


def _draw_errors(
    ax: Axes, traces: Sequence[Trace], colours: style.Strings, column: str, name: str
) -> list[Artist]:
    """Draw one measure of each trace, on an axis that is logarithmic but includes 0."""
    values = np.concatenate([t.columns[column] for t in traces])
    sizes = np.abs(values[(np.abs(values) <= LARGEST) & (values != 0)])
    top = math.floor(math.log10(sizes.max())) + 1 if len(sizes) else 0
    bottom = max(math.floor(math.log10(sizes.min())), top - MOST_DECADES) if len(sizes) else -1
    step = math.ceil((top - bottom) / MOST_TICKS)
    powers = 10.0 ** np.arange(bottom // step * step, top + 1, step)
    ax.set_yscale("symlog", linthresh=powers[0], linscale=0.7 * step)
    negative = bool((values < 0).any())
    ax.set_yticks([*(-powers[::-1] if negative else ()), 0, *powers])
    ax.set_ylim(-(10.0**top) if negative else -0.3 * powers[0], 10.0**top)
    for t, colour in zip(traces, colours, strict=True):
        beyond = t.columns[column] > LARGEST
        ax.plot(t.iteration, np.where(beyond, np.nan, t.columns[column]), **_line_look(t, colour))
        if beyond.any():
            edge: Any = {"transform": ax.get_xaxis_transform(), "clip_on": False, "markersize": 4}
            ax.plot(t.iteration[beyond], np.ones(beyond.sum()), "^", color=colour, **edge)
    _label_panel(ax, name, values)
    if (values > LARGEST).any():
        return [style.marker_entry("^", "infinite, or off the scale")]
    return []


def _draw_support(ax: Axes, traces: Sequence[Trace], colours: style.Strings) -> list[Artist]:
    """Draw the size of each trace's support, and how many of its members are missing or extra."""
    for size in {t.optimal_support_size for t in traces}:
        ax.axhline(size, color=style.GREY, linewidth=0.7)
    for t, colour in zip(traces, colours, strict=True):
        wrong = t.columns["support_missing"] + t.columns["support_extra"]
        ax.plot(t.iteration, t.columns["support_size"], **_line_look(t, colour))
        ax.plot(t.iteration, wrong, linestyle=":", **_line_look(t, colour))
    ax.yaxis.set_major_locator(MaxNLocator(MOST_TICKS, integer=True))
    units = " or ".join(sorted({t.support_of for t in traces}))
    _label_panel(
        ax, f"support, in {units}", np.concatenate([t.columns["support_size"] for t in traces])
    )
    return [
        style.line_entry("size"),
        style.line_entry("the optimum's size", color=style.GREY, lw=0.7),
        style.line_entry("missing or extra", ls=":"),
    ]


def _line_look(t: Trace, colour: str) -> dict[str, Any]:
    """Return a trace's line style. Its dots show a finite value between two that are not."""
    size = 5 if len(t.iteration) <= DOTTED_UP_TO else 1.3
    return {"color": colour, "linewidth": 1.3, "marker": ".", "markersize": size}


def _label_panel(ax: Axes, name: str, values: Vector) -> None:
    """Label the y axis, and write a note in the panel if it has no values."""
    ax.set_ylabel(name)
    if np.isnan(values).all():
        ax.set_yticks([])
        note = "the candidates do not give this"
        ax.text(0.5, 0.5, note, color=style.GREY, ha="center", transform=ax.transAxes)
