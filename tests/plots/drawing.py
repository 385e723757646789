"""Read a figure back."""

import io

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pytest
from matplotlib.collections import LineCollection, PathCollection
from matplotlib.contour import ContourSet

matplotlib.use("agg")
HOSTILE = ["<script>alert(1)</script>", r"_$\frac{$"]


@pytest.fixture
def close_figures():
    yield
    plt.close("all")


def drawn(ax):
    ax.figure.savefig(io.BytesIO(), dpi=30)
    return ax


def scattered(ax):
    return np.vstack([c.get_offsets() for c in ax.collections if isinstance(c, PathCollection)])


def slack_lines(ax):
    (lines,) = (c for c in ax.collections if type(c) is LineCollection)
    return np.array(lines.get_segments())


def contours(ax):
    """For each set of contour lines, the vertices of each level."""
    sets = [c for c in ax.collections if isinstance(c, ContourSet) and not c.filled]
    return [[path.vertices for path in lines.get_paths()] for lines in sets]


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]
