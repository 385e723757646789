"""Every machine is drawn from its task and its terms."""

import math
from dataclasses import dataclass

import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from drawing import HOSTILE, close_figures, contours, drawn, legend, scattered, slack_lines  # noqa: F401
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from support import blobs, corners_of

import svmqp
from svmqp import machines, plots
from svmqp.machines.base import Classifier, Detector, Regressor, Term
from svmqp.machines.declaration import Declaration
from svmqp.plots import subjects

pytestmark = pytest.mark.usefixtures("close_figures")
GAUSSIAN = svmqp.Gaussian(gamma=0.5)
EVERY = [
    machines.CSVC(C=2),
    machines.CSVC(C=2, loss="squared_hinge"),
    machines.NuSVC(nu=0.5),
    machines.HuberHinge(C=2, delta=0.5),
    machines.LeastSquares(C=2),
    machines.EpsilonSVR(C=2, epsilon=0.3),
    machines.EpsilonSVR(C=2, epsilon=0.3, loss="squared_epsilon_insensitive"),
    machines.NuSVR(C=2, nu=0.5),
    machines.QuantileRegression(C=2, tau=0.8),
    machines.OneClass(nu=0.3),
    machines.SVDD(C=0.1),
]


@dataclass(frozen=True, kw_only=True)
class Uneven(Classifier):
    """A user's machine: margins at f = −1 and f = 2, and a role of its own."""

    def primal(self, plane, rows):
        shortfall = cp.pos(np.where(rows.y > 0, 2, 1) - cp.multiply(rows.y, plane.f))
        cost = plane.norm_squared / 2 + rows.costs @ shortfall
        return Declaration(cp.Minimize(cost), plane.variables, {})

    def terms(self, rows):
        return [Term(sign=rows.y, target=np.where(rows.y > 0, 2, -1), cap=rows.costs)]

    def slack_roles(self, f, y, alpha, rounding):
        return np.full(len(f), "short")


def sample(machine, d):
    X, labels = blobs(n=30, d=d)
    targets = np.sin(X[:, 0]) + np.random.default_rng(1).normal(size=len(X)) / 2
    y = targets if isinstance(machine, Regressor) else labels
    return X, None if isinstance(machine, Detector) else y


def solved(machine, d, **options):
    return svmqp.solve(svmqp.Dual(machine, *sample(machine, d), **options))


def same_points(one, other):
    assert_allclose(sorted(one.tolist()), sorted(other.tolist()), atol=1e-9)


@pytest.mark.parametrize("machine", EVERY[5:8], ids=repr)
def test_the_tube_is_epsilon_from_the_fit_and_slack_ends_on_it(machine):
    s, (X, y) = solved(machine, 1, kernel=GAUSSIAN), sample(machine, 1)
    ax, epsilon = s.plot(), s.values.get("epsilon", 0.3)
    fit, *edges = (line.get_xydata() for line in ax.lines)
    assert_allclose(fit[:, 1], s.predict(fit[:, :1]))
    assert_allclose([(edge - fit)[:, 1].mean() for edge in edges], [-epsilon, epsilon])
    same_points(scattered(ax), np.column_stack([X, y]))
    starts, ends = slack_lines(ax).transpose(1, 0, 2)
    sides = np.sign(starts[:, 1] - s.predict(starts[:, :1]))
    assert_allclose(ends[:, 1] - s.predict(ends[:, :1]), sides * epsilon)
    assert {"above tube", "below tube", f"tube, ±{epsilon:.3g}"} <= set(legend(ax))


@pytest.mark.parametrize("machine", [EVERY[8], machines.EpsilonSVR(epsilon=0)], ids=repr)
def test_no_tube_is_drawn_or_named_where_there_is_none(machine):
    ax = solved(machine, 1).plot()
    assert len(ax.lines) == 1 and "above fit" in legend(ax) and "tube" not in str(legend(ax))


@settings(max_examples=10)
@given(st.floats(0.01, 0.9), st.integers(-6, 6), st.sampled_from([0, 1e6]))
def test_the_tube_is_found_at_any_scale_and_offset(epsilon, power, offset):
    (X, y), scale = sample(EVERY[5], 1), 10.0**power
    machine = machines.EpsilonSVR(C=scale, epsilon=epsilon * scale)
    s = svmqp.solve(svmqp.Dual(machine, X, scale * (y + offset)))
    assert_allclose(subjects.tube(s.plane), [-machine.epsilon, machine.epsilon])


@pytest.mark.parametrize("form", ["sparse", "gram"])
def test_more_features_show_the_residuals(form):
    X, y = sample(EVERY[5], 4)
    rows, kernel = (sp.csr_array(X), None) if form == "sparse" else (X @ X.T, svmqp.Precomputed())
    s = svmqp.solve(svmqp.Dual(EVERY[5], rows, y, kernel=kernel))
    ax, f = s.plot(), s.predict(rows)
    same_points(scattered(ax), np.column_stack([f, y - f]))
    assert_allclose([line.get_ydata()[0] for line in ax.lines], [0, -0.3, 0.3])


def test_the_ball_around_a_square_is_its_whole_circumcircle():
    corners = [[1, 1], [1, -1], [-1, 1], [-1, -1], [0, 0.5]]  # so w = 0, and there is a boundary
    ax = svmqp.solve(svmqp.Dual(machines.SVDD(), corners)).plot()
    ((circle,),) = contours(ax)
    assert_allclose(np.hypot(*circle.T), math.sqrt(2), rtol=1e-3)
    assert min(ax.get_xlim()[1], ax.get_ylim()[1]) > math.sqrt(2)


@pytest.mark.parametrize("machine", EVERY[-2:], ids=repr)
def test_a_detector_shows_its_decision_value_and_its_outliers(machine):
    s = solved(machine, 4, kernel=svmqp.Gaussian(gamma=0.05))
    ax, f = s.plot(), s.decision_function(sample(machine, 4)[0])
    assert_allclose(np.sort(scattered(ax)[:, 1]), np.sort(f), atol=1e-12)
    assert_allclose(slack_lines(ax)[:, :, 1], np.outer(f[s.roles == "outlier"], [1, 0]), atol=1e-12)
    assert [line.get_ydata()[0] for line in ax.lines] == [0] and "outlier" in legend(ax)


@pytest.mark.parametrize("machine", [EVERY[2], EVERY[4], Uneven()], ids=repr)
def test_margins_and_slack_are_the_machines_own(machine):
    s, y = solved(machine, 2), sample(machine, 2)[1]
    rho = s.values.get("rho", 1)
    ax, levels = s.plot(), (-1, 0, 2) if machine == Uneven() else (-rho, 0, rho)
    for line, level in zip(*contours(ax), levels, strict=True):
        assert_allclose(s.decision_function(line), level, atol=1e-9)
    own = np.where(y > 0, levels[2], levels[0])[s.xi != 0]
    assert_allclose(s.decision_function(slack_lines(ax)[:, 1]), own)
    assert len(scattered(ax)) == len(y)


@pytest.mark.parametrize("machine", [*EVERY, machines.CSVC(C=math.inf), Uneven()], ids=repr)
def test_every_row_lies_on_the_line_of_the_conditions(machine):
    ax = plots.complementarity(solved(machine, 3, kernel=GAUSSIAN, sample_weight=[1, 2, 3] * 10))
    lines = [line.get_xydata() for line in ax.lines]
    pieces = np.vstack([np.stack([line[:-1], line[1:]], axis=1) for line in lines])
    starts, ends = (pieces[:, k] @ [1, 1j] for k in (0, 1))
    rows = (scattered(ax).data @ [1, 1j])[:, None]
    detours = abs(rows - starts) + abs(rows - ends) - abs(ends - starts)
    assert np.nanmin(detours, axis=1).max() < 1e-9
    assert len(lines) == 1 + (machine == Uneven())


def test_the_line_of_a_quantile_is_one_step():
    (line,) = plots.complementarity(solved(EVERY[8], 1)).lines
    assert_allclose(line.get_xdata()[1:-1], 0, atol=1e-12)
    assert_allclose(np.unique(line.get_ydata()), [-0.2, 0.8])


def test_a_comparison_keeps_a_regressors_signs_and_a_balls_decision():
    s = solved(EVERY[5], 2)
    same_points(scattered(svmqp.compare(s, s).plot()), np.outer(s.dual_coef, [1, 1]))
    s = solved(EVERY[-1], 2)
    inside = s.values["radius_squared"] - ((sample(EVERY[-1], 2)[0] - s.w) ** 2).sum(axis=1)
    same_points(scattered(svmqp.compare(s, s).plot(show="decision")), np.outer(inside, [1, 1]))


@pytest.mark.parametrize("machine", EVERY[-2:], ids=repr)
def test_a_lifted_detector_has_its_free_rows_on_the_plane(machine):
    ax = plots.lifted(solved(machine, 2, kernel=GAUSSIAN))
    free = ax.collections[legend(ax).index("free")]
    assert_allclose(free._offsets3d[2], corners_of(ax.collections[-1])[0, 2], atol=1e-12)


@pytest.mark.parametrize("machine", [EVERY[5], EVERY[-2]], ids=repr)
def test_a_modified_model_is_drawn_without_roles(machine):
    primal = svmqp.Primal(machine, *sample(machine, 1 + (machine == EVERY[-2])), kernel=GAUSSIAN)
    s = svmqp.solve(primal.modify())
    assert "support" in legend(s.plot()) and "free" not in legend(s.plot())
    assert plots.kkt(s).get_xlabel() == "constraint"


def test_an_audit_shows_the_candidates_fit_or_ball():
    line = svmqp.Dual(EVERY[5], *sample(EVERY[5], 1))
    x, f = svmqp.audit(line, svmqp.Candidate(w=[2], b=1)).plot().lines[-1].get_data()
    assert_allclose(f, 2 * x + 1)
    unit_ball = svmqp.Candidate(w=[0, 0], b=0.5)  # R² = 2b + ‖w‖²
    (circle,) = contours(svmqp.audit(solved(EVERY[-1], 2).formulation, unit_ball).plot())[-1]
    assert_allclose(np.hypot(*circle.T), 1, rtol=1e-3)
    s = solved(EVERY[-1], 3)
    shown = scattered(svmqp.audit(s.formulation, svmqp.Candidate(w=[0, 0, 0], b=0.5)).plot())
    inside = 1 - (sample(EVERY[-1], 3)[0] ** 2).sum(axis=1)
    assert_allclose(np.sort(shown[:, 1]), np.sort(inside))


def test_names_stay_text():
    X, y = sample(EVERY[5], 1)
    frame, targets = pd.DataFrame(X, columns=HOSTILE[1:]), pd.Series(y, name=HOSTILE[1])
    s, escaped = svmqp.solve(svmqp.Dual(EVERY[5], frame, targets)), r"_\$\frac{\$"
    ax = drawn(s.plot())
    assert ax.get_xlabel() == ax.get_ylabel() == escaped
    assert drawn(s.plot(view="decision")).get_ylabel() == f"{escaped} − f(x)"


def test_what_cannot_be_drawn_says_why_and_leaves_no_figure():
    regression, none = solved(EVERY[5], 2), solved(machines.NuSVC(nu=0.01), 1)
    for attempt, reason in [
        (lambda: plots.lifted(regression), "a regressor has none"),
        (lambda: plots.lifted(solved(EVERY[-1], 3)), "needs two features"),
        (lambda: plots.witness(regression.formulation, np.ones(30)), "not a classifier"),
        (none.plot, "no boundary"),
    ]:
        with pytest.raises(svmqp.NotApplicableError, match=reason):
            attempt()
    assert not plt.get_fignums()
