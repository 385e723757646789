"""Traces: how a solver's iterates approach the optimum."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import cycle
from typing import Any, NamedTuple

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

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
DASHES = ("-", "--", "-.", (0, (5, 1, 1, 1, 1, 1)))  # to tell the traces apart in print


class Curve(NamedTuple):
    """A trace, with its places along the x axis and its look."""

    trace: Trace
    x: NDArray[Any]
    colour: str
    dashes: Any

    def draw(self, ax: Axes, values: Vector) -> None:
        """Draw one line. Its dots show a finite value between two that are not."""
        size = 5 if len(self.x) <= DOTTED_UP_TO else 1.3
        ax.plot(self.x, values, color=self.colour, ls=self.dashes, lw=1.3, marker=".", ms=size)


def trace(
    *traces: Trace,
    ax: Axes | None = None,
    show: str = "all",
    x: str = "iteration",
    legend: bool = True,
) -> Any:
    """Draw suboptimality, the largest KKT residual and the support, against iteration or time.

    The errors' axes are logarithmic down to a last step to 0. A triangle on the top edge is an
    error that is infinite, or above 1e20.

    Args:
        *traces: Results of `svmqp.trace`.
        ax: The axes to draw on, if one panel is shown.
        show: "all", or one panel: "primal", "dual", "kkt" or "support".
        x: "iteration", or "seconds" to compare solvers whose steps differ in cost.
        legend: Whether to add a legend.

    Returns:
        The 2 × 2 array of axes, or the axes of the one panel.

    Raises:
        InputError: There is no trace, or `ax` is given with show="all".
        NotApplicableError: x="seconds", and a trace has no times.
    """
    if not traces or not all(isinstance(t, Trace) for t in traces):
        raise InputError("This plot takes results of svmqp.trace, as in trace(a, b, ax=ax).")
    panels = PANELS if one_of("show", show, ("all", *PANELS)) == "all" else (show,)
    if show == "all" and ax is not None:
        raise InputError(f"One ax holds one panel. Choose it with show=, from {', '.join(PANELS)}.")
    if one_of("x", x, ("iteration", "seconds")) == "seconds":
        for t in traces:
            t.require_seconds()
    if show == "all":
        grid = plt.figure(figsize=(9, 6), layout="constrained").subplots(2, 2, sharex=True)
    else:
        grid = np.array([[style.axes(ax)]])
    places = [t.iteration if x == "iteration" else t.seconds for t in traces]
    curves = [*map(Curve, traces, places, style.palette(len(traces)), cycle(DASHES))]
    lengths = [t.iteration[-1] for t in traces]
    keys: list[Artist] = []
    for panel, drawn in zip(panels, grid.flat, strict=True):
        if panel == "support":
            keys += _draw_support(drawn, curves)
        else:
            keys = _draw_errors(drawn, curves, *ERRORS[panel]) or keys
        if x == "seconds" or max(lengths) > UNEQUAL_LENGTHS * min(lengths):
            drawn.set_xscale("log")
        else:
            drawn.xaxis.set_major_locator(MaxNLocator(MOST_TICKS, integer=True))
    for drawn in grid[-1]:
        drawn.set_xlabel(x)
    entries = [
        style.line_entry(style.escaped(c.trace.label), color=c.colour, ls=c.dashes) for c in curves
    ]
    if show != "all":
        return style.add_legend(grid[0, 0], entries + keys, legend)
    style.add_legend(grid[0, 1], entries, legend)
    style.add_legend(grid[1, 1], keys, legend)
    return grid


def _draw_errors(ax: Axes, curves: Sequence[Curve], column: str, name: str) -> list[Artist]:
    """Draw one measure of each trace, on an axis that is logarithmic but includes 0."""
    values = np.concatenate([curve.trace[column] for curve in curves])
    sizes = np.abs(values[(np.abs(values) <= LARGEST) & (values != 0)])
    top = math.floor(math.log10(sizes.max())) + 1 if len(sizes) else 0
    bottom = max(math.floor(math.log10(sizes.min())), top - MOST_DECADES) if len(sizes) else -1
    step = math.ceil((top - bottom) / MOST_TICKS)
    powers = 10.0 ** np.arange(bottom // step * step, top + 1, step)
    ax.set_yscale("symlog", linthresh=powers[0], linscale=0.7 * step)
    negative = bool((values < 0).any())
    ax.set_yticks([*(-powers[::-1] if negative else ()), 0, *powers])
    ax.set_ylim(-(10.0**top) if negative else -0.3 * powers[0], 10.0**top)
    for curve in curves:
        beyond = curve.trace[column] > LARGEST
        curve.draw(ax, np.where(beyond, np.nan, curve.trace[column]))
        if beyond.any():
            edge: Any = {"transform": ax.get_xaxis_transform(), "clip_on": False, "markersize": 4}
            ax.plot(curve.x[beyond], np.ones(beyond.sum()), "^", color=curve.colour, **edge)
    _label_panel(ax, name, values)
    if (values > LARGEST).any():
        return [style.marker_entry("^", "infinite, or off the scale")]
    return []


def _draw_support(ax: Axes, curves: Sequence[Curve]) -> list[Artist]:
    """Draw the size of each trace's support, and how many of its members are missing or extra."""
    traces = [curve.trace for curve in curves]
    for size in {t.optimal_support_size for t in traces}:
        ax.axhline(size, color=style.GREY, linewidth=0.7)
    for curve, t in zip(curves, traces, strict=True):
        curve.draw(ax, t["support_size"])
        curve._replace(dashes=":").draw(ax, t["support_missing"] + t["support_extra"])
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


def _label_panel(ax: Axes, name: str, values: Vector) -> None:
    """Label the y axis, and write a note in the panel if it has no values."""
    ax.set_ylabel(name)
    if np.isnan(values).all():
        ax.set_yticks([])
        note = "the candidates do not give this"
        ax.text(0.5, 0.5, note, color=style.GREY, ha="center", transform=ax.transAxes)
