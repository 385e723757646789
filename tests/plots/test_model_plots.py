"""A user's own models are drawn like the built-in ones."""

import cvxpy as cp
import models
import numpy as np
import pytest
from drawing import close_figures, contours, drawn, legend, scattered  # noqa: F401
from matplotlib.colors import to_rgb
from support import blobs

import svmqp
from svmqp.plots.style import PALETTE

pytestmark = pytest.mark.usefixtures("close_figures")
X, y = blobs(24, 2)
LABELS = np.array(["a", "b", "c"])[np.digitize(X[:, 0] + X[:, 1] / 2, [-0.7, 0.7])]


def test_one_plane():
    s = svmqp.solve(models.l1(X, y))
    heights = [line @ s.w + s.b for lines in contours(drawn(s.plot())) for line in lines]
    assert sorted(float(np.round(f.mean(), 6)) for f in heights) == [-1, 0, 1]
    assert "shortfall" in legend(s.plot())


def test_a_plane_for_each_class():
    s = svmqp.solve(models.crammer_singer(X, LABELS))
    ax = drawn(s.plot())
    assert legend(ax)[:3] == ["class a", "class b", "class c"]
    corners = np.asarray(ax.collections[0].get_coordinates())
    centres = ((corners[1:, 1:] + corners[:-1, :-1]) / 2).reshape(-1, 2)
    expected = np.array([to_rgb(colour) for colour in PALETTE])[(centres @ s.w).argmax(axis=1)]
    np.testing.assert_allclose(ax.collections[0].get_array().reshape(-1, 4)[:, :3], expected)

    leads = scattered(drawn(s.plot(view="decision")))[:, 0]
    assert np.maximum(1 - leads, 0).sum() == pytest.approx(s.values["xi"].sum())
    with pytest.raises(svmqp.NotApplicableError, match="one for each class"):
        svmqp.plots.lifted(s)
    with pytest.raises(svmqp.NotApplicableError, match="one for each class"):
        svmqp.audit(s.formulation, s).plot()


def test_no_plane():
    s = svmqp.solve(cp.Problem(cp.Minimize(cp.square(cp.Variable() - 1))))
    with pytest.raises(svmqp.NotApplicableError, match="no plane"):
        s.plot()
    with pytest.raises(svmqp.NotApplicableError, match="no plane"):
        svmqp.compare(s, s).plot()


@pytest.mark.parametrize("show", ["alpha", "decision"])
def test_a_model_against_its_dual(show):
    for model, count in ((models.elastic_net(X, y), 1), (models.crammer_singer(X, LABELS), 3)):
        both = svmqp.compare(svmqp.solve(model), svmqp.solve(model.dual()))
        marks = scattered(drawn(both.plot(show=show)))
        assert len(marks) == count * len(X) and np.ptp(marks) > 0.5
        np.testing.assert_allclose(*marks.T, atol=1e-8)
