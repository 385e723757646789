import numpy as np
import pytest
from drawing import close_figures, legend, scattered  # noqa: F401
from gallery import PRIMALS, page
from matplotlib.colors import to_rgb
from numpy.testing import assert_allclose

import svmqp
from svmqp import plots
from svmqp.estimators import MachineClassifier
from svmqp.plots.style import PALETTE

pytestmark = pytest.mark.usefixtures("close_figures")
rng = np.random.default_rng(0)
THREE = np.arange(24) % 3
X, U = rng.normal(size=(24, 2)) + 2 * THREE[:, None], rng.normal(size=(5, 2)) + np.array([0, 9])
COLOURS = np.array([to_rgb(colour) for colour in PALETTE])


def shading(ax):
    corners = np.asarray(ax.collections[0].get_coordinates())
    centres = ((corners[1:, 1:] + corners[:-1, :-1]) / 2).reshape(-1, 2)
    return centres, ax.collections[0].get_array().reshape(-1, 4)[:, :3]


@pytest.mark.parametrize("name", ["twin", "semi", "ordinal"])
def test_both_sides_are_drawn(name):
    s, dual = svmqp.solve(PRIMALS[name]), svmqp.solve(PRIMALS[name].dual())
    assert len(scattered(dual.plot())) == len(scattered(s.plot())) == len(s.expansion)
    assert_allclose(*scattered(svmqp.compare(s, dual).plot()).T, atol=1e-8)
    ax = plots.kkt(s)
    assert set(s.multipliers) <= {label.get_text() for label in ax.get_xticklabels()}
    assert max(line.get_ydata().max(initial=0) for line in ax.lines) == s.kkt.max


def test_regions_follow_the_machines_own_rule():
    twin = MachineClassifier(page.Twin()).fit(X, THREE > 0)
    s = twin.solution_
    at, colours = shading(plots.solution(twin))
    assert_allclose(colours, COLOURS[(abs(at @ s.w + s.b) / s.w_norm).argmin(axis=1)])
    f, colours = shading(s.plot(view="decision"))
    assert_allclose(colours, COLOURS[(abs(f) / s.w_norm).argmin(axis=1)])

    s = svmqp.solve(svmqp.Primal(page.Ordinal(), X, THREE, intercept="none"))
    at, colours = shading(s.plot())
    assert_allclose(colours, COLOURS[np.digitize(at @ s.w, s.values["theta"])])
    with pytest.raises(svmqp.NotApplicableError, match="rule of its own"):
        plots.lifted(s)


def test_an_own_rule_on_three_planes_needs_the_features():
    class Least(page.CrammerSinger):
        def decide(self, f, solution):
            return f.argmin(axis=1)

    with pytest.raises(svmqp.NotApplicableError, match="own rule from 3 planes"):
        svmqp.solve(svmqp.Primal(Least(), X, THREE, intercept="none")).plot(view="decision")


@pytest.mark.parametrize("y", [THREE > 0, THREE])
def test_unlabelled_rows_are_drawn_and_in_view(y):
    model = MachineClassifier(page.Universum()).fit(X, y, unlabelled=U)
    ax = plots.solution(model)
    (marks,) = (c for c in ax.collections if c.get_label() == "unlabelled")
    assert_allclose(marks.get_offsets(), U)
    assert ax.get_ylim()[1] > U[:, 1].max()
    s = model.solutions_[0, 1]
    assert "unlabelled" in legend(plots.lifted(s))
    assert_allclose(scattered(s.plot(view="decision"))[-5:, 1], U @ s.w + s.b)
