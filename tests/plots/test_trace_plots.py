import matplotlib.pyplot as plt
import numpy as np
import pytest
from drawing import HOSTILE, close_figures, drawn, legend  # noqa: F401
from support import SIDES, blobs, formulate

import svmqp
from svmqp import Candidate

pytestmark = pytest.mark.usefixtures("close_figures")


def test_traces_share_a_figure():
    a, b = (
        svmqp.trace(formulate(side, *blobs(20), 1), iterations=9, label=label)
        for side, label in zip(SIDES, HOSTILE, strict=True)
    )
    grid = a.plot(b)
    assert len(legend(drawn(grid[0, 1]))) == 2
    names = ("primal_suboptimality", "dual_suboptimality", "kkt")
    for ax, name in zip(grid.flat, names, strict=False):
        for line, t in zip(ax.lines, (a, b), strict=True):
            assert np.array_equal(line.get_xydata().T, [t.iteration, t[name]])
    with pytest.raises(svmqp.InputError, match="show="):
        a.plot(ax=plt.gca())
    with pytest.raises(svmqp.InputError, match="ax=ax"):
        a.plot(plt.gca())


def test_zero_and_infinity_stay_in_view():
    planes = [Candidate(w=[w], b=b) for w, b in ((-1, 0), (1, 0.5), (1, 1e-9), (1, 0))]
    t = svmqp.trace(svmqp.HardMarginPrimal([[-1], [1]], [0, 1]), planes)
    assert t["primal_suboptimality"][[0, 1, 3]].tolist() == [np.inf, 3, 0]
    ax = drawn(t.plot(show="primal"))
    curve, infinite = ax.lines
    shown = (ax.transData - ax.transAxes).transform(curve.get_xydata()[1:])[:, 1]
    assert 1 >= shown[0] > shown[1] > shown[2] > 0 and 0 in ax.get_yticks()
    assert infinite.get_xdata().tolist() == [1]
    assert "do not give" in drawn(t.plot(show="dual")).texts[0].get_text()
