"""Derivatives of machines that state only their primal."""

import pickle
from dataclasses import dataclass, replace

import cvxpy as cp
import numpy as np
import pytest
from gallery import PRIMALS, page

import svmqp
from svmqp import machines
from svmqp.machines import Declaration

rng = np.random.default_rng(3)
y = np.tile([-1, 1], 12)
X, Z = rng.normal(size=(24, 2)) + 0.7 * y[:, None], rng.normal(size=(4, 2))
ALONG = rng.normal(size=24)


@dataclass(frozen=True, kw_only=True)
class Hinge(machines.Classifier):
    C: float = 1.0
    share: float = 1.0

    def primal(self, plane, rows):
        xi = cp.Variable(len(rows), name="xi")
        constraints = {"margin": cp.multiply(rows.y, plane.f) >= 1 - xi, "slack": xi >= 0}
        cost = self.penalty() * plane.norm_squared / 2 + rows.costs @ xi
        return Declaration(cp.Minimize(cost), constraints=constraints)

    def penalty(self):
        return 1 / self.share


def pair(C, side=svmqp.Primal, X=X, y=y, **options):
    """Return the solution from the primal alone, and the built-in one."""
    return [svmqp.solve(side(m(C=C), X, y, **options)) for m in (Hinge, machines.CSVC)]


def assert_same(solutions, *arguments, but=(), **options):
    own, known = (svmqp.derivative(s, *arguments, **options) for s in solutions)
    parts = known.to_dict().keys() - {"notes", *but}
    assert own.to_dict().keys() - {"notes"} == parts
    for name in parts:
        assert getattr(own, name) == pytest.approx(getattr(known, name), rel=1e-8, abs=1e-9), name
    if "b" in parts:
        assert own.decision_function(Z) == pytest.approx(known.decision_function(Z), abs=1e-9)
    return own


@pytest.mark.parametrize(
    ("side", "options"),
    [
        (svmqp.Primal, {}),
        (svmqp.Dual, {"kernel": svmqp.Gaussian(gamma=0.5), "class_weight": "balanced"}),
        (svmqp.Dual, {"kernel": svmqp.Linear(gamma=2, offset=3), "intercept": "penalized"}),
        (svmqp.Primal, {"intercept": "none", "sample_weight": np.arange(24.0) % 5}),
    ],
)
def test_the_c_svc_from_its_primal_has_the_built_in_rates(side, options):
    solutions = pair(2, side, **options)
    assert_same(solutions, "C")
    assert_same(solutions, "sample_weight", ALONG * solutions[0].data.included, side=-1)


@pytest.mark.parametrize("side", [svmqp.Primal, svmqp.Dual])
def test_the_sides_differ_at_a_breakpoint(side):
    solutions = pair(0.5, side, np.array([[-1.0, 0], [1, 0]]), [0, 1])
    rates = [assert_same(solutions, "C", side=s).w[0] for s in (1, -1)]
    assert rates == pytest.approx([0, 2])


@pytest.mark.parametrize("steps", [40, 50, 60, 70, 80, 100])
def test_a_breakpoint_is_found_wherever_osqp_stops(steps):
    problem = svmqp.Primal(Hinge(C=0.5), [[-1.0, 0], [1, 0]], [0, 1])
    s = svmqp.solve(problem, solver_options={"max_iter": steps, "eps_abs": 1e-9, "eps_rel": 1e-9})
    assert [svmqp.derivative(s, "C", side=side).w[0] for side in (1, -1)] == pytest.approx([0, 2])


def test_b_follows_the_middle_of_its_interval_or_jumps():
    solutions = pair(0.01)
    assert "b is not unique" in assert_same(solutions, "C").notes[0]
    jumping = assert_same(solutions, "sample_weight", ALONG)
    with pytest.raises(svmqp.NotApplicableError, match="b is not unique here, and jumps"):
        jumping.decision_function(Z)


def test_repeated_rows_leave_all_but_dual_coef():
    solutions = pair(2, X=np.vstack([X, X]), y=np.tile(y, 2))
    assert_same(solutions, "sample_weight", np.append(ALONG, 0 * ALONG), but=["dual_coef"])


def test_a_w_that_is_not_unique_has_no_rate():
    d = svmqp.derivative(svmqp.solve(svmqp.Primal(page.OneNorm(), X[:, [0, 0]], y)), "C")
    assert "objective" in pickle.loads(pickle.dumps(d)).to_dict()
    with pytest.raises(svmqp.NotApplicableError, match="w is not unique"):
        d.decision_function(Z)


def test_a_parameter_that_is_no_polynomial():
    own, known = pair(1)  # share scales C, and divides the objective
    d, in_C = svmqp.derivative(own, "share"), svmqp.derivative(known, "C")
    assert d.w == pytest.approx(in_C.w, abs=1e-8)
    assert d.objective == pytest.approx(-(known.w_norm**2) / 2, rel=1e-8)


def assert_matches_solves(d, s, moved, h):
    after = svmqp.solve(moved, start=s)
    rows = s.data.X[:5]
    change = (after.primal_objective - s.primal_objective) / h
    assert d.objective == pytest.approx(change, rel=1e-4, abs=1e-6)
    change = (after.decision_function(rows) - s.decision_function(rows)) / h
    assert d.decision_function(rows) == pytest.approx(change, rel=1e-4, abs=1e-6)
    for name in d.to_dict().keys() - {"objective", "notes"}:
        change = (getattr(after, name) - getattr(s, name)) / h
        assert getattr(d, name) == pytest.approx(change, rel=1e-4, abs=1e-6), name


@pytest.mark.parametrize(
    ("name", "parameter"),
    [
        ("one_norm", "C"),
        ("twin", "ridge"),
        ("svm_plus", "gamma"),
        ("fair", "c"),
        ("semi", "gamma_A"),
        ("universum", "epsilon"),
        ("ordinal", "C"),
        ("crammer_singer", "C"),
    ],
)
def test_the_gallery_agrees_with_real_solves(name, parameter):
    primal = PRIMALS[name]
    s, data, value = svmqp.solve(primal), primal.instance, getattr(primal.machine, parameter)
    moved = primal.on(data.with_machine(**{parameter: value * (1 + 1e-6)}))
    assert_matches_solves(svmqp.derivative(s, parameter), s, moved, 1e-6 * value)


@pytest.mark.parametrize("name", ["one_norm", "svm_plus"])
def test_weights_agree_with_real_solves(name):
    primal = PRIMALS[name]
    s, data = svmqp.solve(primal), primal.instance
    along = np.random.default_rng(0).normal(size=data.n)
    moved = primal.on(replace(data, weights=data.weights - 1e-7 * along))
    assert_matches_solves(svmqp.derivative(s, "sample_weight", along, side=-1), s, moved, -1e-7)


def test_three_balanced_classes():
    def posed(weights):
        options = {"sample_weight": weights, "class_weight": "balanced", "intercept": "none"}
        return svmqp.Dual(page.CrammerSinger(), X, np.digitize(X[:, 0], [-1, 0.5]), **options)

    s = svmqp.solve(posed(np.ones(24)))
    d = svmqp.derivative(s, "sample_weight", ALONG)
    assert_matches_solves(d, s, posed(1 + 1e-7 * ALONG), 1e-7)


def test_the_targets_of_a_regressor():
    class Tube(machines.EpsilonSVR):
        terms = None

    sides = (svmqp.Primal(m(C=1, epsilon=0.2), X, X[:, 0] + ALONG) for m in (Tube, Tube.__base__))
    assert_same([svmqp.solve(side) for side in sides], "y", ALONG[::-1])


def test_influence_is_the_built_in_one():
    own, known = pair(1, X=X[:6], y=y[:6], kernel=svmqp.Gaussian(gamma=0.5))
    rates = svmqp.influence(own, Z)
    assert rates.any()
    assert rates == pytest.approx(svmqp.influence(known, Z), abs=1e-9)
    assert svmqp.plots.influence(own, rates[0]).patches


class Stairs(Hinge):
    def penalty(self):
        return np.floor(128 * self.share)


def test_what_has_no_rate_says_why():
    s = svmqp.solve(svmqp.Primal(Stairs(), X, y, sample_weight=np.arange(24.0)))
    assert svmqp.derivative(s, "share").objective == 0
    for cause, arguments in [
        ("does not change smoothly", (s, "share", None, -1)),
        ("needs `terms`", (s, "gamma")),
        ("needs `terms`", (s, "X", X)),
        ("weight of row 0 is 0", (s, "sample_weight", np.ones(24))),
        ("neighbours is a whole number", (svmqp.solve(PRIMALS["semi"]), "neighbours")),
    ]:
        with pytest.raises(svmqp.NotApplicableError, match=cause):
            svmqp.derivative(*arguments)


def test_a_dual_whose_w_cancels():
    assert_same(pair(1, svmqp.Dual, X * [1000, 1] + [5000, 0]), "C")
