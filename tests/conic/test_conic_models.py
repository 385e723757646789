"""Margin models with cones, against Clarabel, scikit-learn, closed forms and their own duals."""

import pickle

import cvxpy as cp
import numpy as np
import pytest
from gallery import CONIC, PRIMALS, page
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_wine
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import scale

import svmqp
from svmqp.estimators import MachineClassifier

RAW, KINDS = (part[::3] for part in load_wine(return_X_y=True))
Y = np.where(KINDS == 1, 1.0, -1.0)


def hinge(margin):
    return cp.sum(cp.pos(1 - margin))


# Each takes w and the margins yf, and gives a cost and constraints.
MODELS = {
    "norm": lambda w, m: (cp.norm(w) + hinge(m), []),
    "ball": lambda w, m: (hinge(m), [cp.sum_squares(w) <= 0.5]),
    "groups": lambda w, m: (4 * (cp.norm(w[:5]) + cp.norm(w[5:])) + hinge(m), []),
    "p-norm": lambda w, m: (cp.pnorm(w, 1.5) + hinge(m), []),
    "sparse logistic": lambda w, m: (cp.norm1(w) + cp.sum(cp.logistic(-m)), []),
    "boosting": lambda w, m: (cp.sum_squares(w) / 2 + cp.sum(cp.exp(-m)), []),
}


def model(name, X):
    plane = svmqp.Plane(X)
    cost, constraints = MODELS[name](plane.w, cp.multiply(Y, plane.f))
    return svmqp.Model(cp.Minimize(cost), constraints, plane=plane, y=Y)


@pytest.mark.parametrize("X", [scale(RAW), RAW], ids=["scaled", "unscaled"])
@pytest.mark.parametrize("name", MODELS)
def test_the_gap_closes_and_the_bounds_hold(name, X):
    problem = model(name, X)
    primal, dual = svmqp.solve(problem), svmqp.solve(problem.dual())
    assert dual.dual_objective == pytest.approx(primal.primal_objective, rel=1e-9)
    assert_allclose(dual.decision_values, primal.decision_values, rtol=1e-6, atol=1e-6)
    peer = cp.Problem(problem.problem.objective, problem.problem.constraints)
    assert peer.solve(solver="CLARABEL") == pytest.approx(primal.primal_objective, rel=1e-6)
    proof = svmqp.certify(primal)
    assert proof.lower <= primal.primal_objective <= proof.upper and proof.relative_gap < 1e-7


@pytest.mark.parametrize("side", [svmqp.Primal, svmqp.Dual])
@pytest.mark.parametrize("name", CONIC)
def test_a_conic_machine_gets_every_tool(name, side, tmp_path):
    problem = side.of(PRIMALS[name].instance)
    s, X = svmqp.solve(problem), problem.instance.X
    assert svmqp.compare(s, svmqp.solve(PRIMALS[name])).agree
    assert svmqp.certify(s).relative_gap < 1e-7 and svmqp.audit(problem, s, optimum=s).passed
    assert not svmqp.audit(problem, svmqp.Candidate(w=0.7 * s.w, b=s.b), optimum=s).passed
    assert "optimal" in str(s) and problem.to_latex()
    s.save(tmp_path / "s.npz")
    loaded = svmqp.load(tmp_path / "s.npz", machine=type(problem.machine))
    for other in (loaded, pickle.loads(pickle.dumps(s)), svmqp.solve(loaded.formulation.modify())):
        assert_allclose(other.decision_function(X), s.decision_values, atol=1e-8)


@pytest.mark.parametrize("name", CONIC)
def test_derivatives_agree_with_real_solves(name):
    problem, h = PRIMALS[name], 1e-5
    data = problem.instance
    rate = svmqp.derivative(svmqp.solve(problem), "C")
    up, down = (svmqp.solve(problem.on(data.with_machine(C=data.C + k))) for k in (h, -h))
    for part, rated in (("w", rate.w), ("b", rate.b), ("primal_objective", rate.objective)):
        found = (getattr(up, part) - getattr(down, part)) / (2 * h)
        assert_allclose(rated, found, rtol=1e-5, atol=1e-6)


def test_logistic_regression_is_scikit_learns():
    X, y = page.X[:30, :4], page.y[:30]
    peer = LogisticRegression(C=3, solver="newton-cholesky", tol=1e-14)
    problem = svmqp.Primal(page.Logistic(C=3), X, y)
    s = svmqp.solve(problem)
    assert_allclose([*s.w, s.b], [*peer.fit(X, y).coef_[0], *peer.intercept_], atol=1e-10)
    assert svmqp.audit(problem, peer, tol=1e-8).passed
    assert not svmqp.audit(problem, LogisticRegression(C=1).fit(X, y)).passed
    assert_array_equal(MachineClassifier(problem.machine).fit(X, y).predict(X), peer.predict(X))

    refits = [
        peer.fit(np.delete(X, i, 0), np.delete(y, i)).decision_function(X)[i] for i in range(30)
    ]
    assert_allclose(svmqp.leave_one_out(s).decision, refits, atol=1e-8)
    assert svmqp.tune(problem, {"C": [1e-4, 3]}, cv=3).best_params == {"C": 3}


def test_an_unused_block_is_exactly_zero():
    blocks = svmqp.solve(page.multiple).w.reshape(3, -1)
    assert sorted(np.count_nonzero(blocks, axis=1))[0] == 0


def test_the_robust_svm_without_a_radius_is_the_svm():
    labels = np.arange(len(RAW)) % 2  # balanced, so that b has an interval at this C
    for C in (1e-4, 1):
        known = svmqp.solve(svmqp.KernelDual(scale(RAW), labels, C))
        for side in (svmqp.Primal, svmqp.Dual):
            s = svmqp.solve(side(page.Robust(C=C, radius=0), scale(RAW), labels))
            assert_allclose([*s.w, s.b], [*known.w, known.b], atol=1e-9)


def test_a_bare_problem_gets_cvxpys_values_and_multipliers():
    x, c = cp.Variable(3), np.array([3.0, -4.0, 12.0])
    cones = [
        cp.SOC(cp.Constant(2.0), x),
        cp.ExpCone(x[0], 1, 0.55),
        cp.PowCone3D(0.5, 0.5, x[1], 0.3),
    ]
    ours, theirs = (cp.Problem(cp.Minimize(cp.sum_squares(x - c)), cones) for _ in range(2))
    theirs.solve(solver="CLARABEL")
    expected = x.value, *(np.hstack([*map(np.ravel, each.dual_value)]) for each in cones)
    svmqp.solve(ours)
    found = x.value, *(np.hstack([*map(np.ravel, each.dual_value)]) for each in cones)
    for one, other in zip(found, expected, strict=True):
        assert_allclose(one, other, atol=5e-3)
    assert_allclose(x.value, [np.log(0.55), -0.5, np.sqrt(3.75 - np.log(0.55) ** 2)], rtol=1e-13)


def test_the_exponent_is_the_one_that_was_written():
    """CVXPY would round π to 355/113, which moves the answer by 10⁻⁷."""
    x = cp.Variable(name="x")
    s = svmqp.solve(cp.Problem(cp.Minimize(cp.power(x, np.pi) - 10 * x)))
    assert s.values["x"] == pytest.approx((10 / np.pi) ** (1 / (np.pi - 1)), rel=1e-13)


def test_a_quadratic_constraint_keeps_its_small_eigenvalues():
    x, M = cp.Variable(2, name="x"), np.diag([1.0, 1e-12])
    s = svmqp.solve(cp.Problem(cp.Maximize(x[1]), [cp.quad_form(x, M) <= 1]))
    assert s.values["x"][1] == pytest.approx(1e6, rel=1e-12)
    with pytest.raises(svmqp.InputError, match="indefinite"):
        svmqp.solve(cp.Problem(cp.Maximize(x[1]), [cp.quad_form(x, np.diag([1, -1e-3])) <= 1]))


@pytest.mark.parametrize("options", [{"solver": "SCS"}, {"refine": False}, {"strategy": "direct"}])
def test_other_ways_to_solve(options):
    for name in ("p-norm", "boosting", "groups"):
        problem = model(name, scale(RAW))
        s, best = svmqp.solve(problem, **options), svmqp.solve(problem)
        assert s.stages[0].name.upper() == options.get("solver", "CLARABEL")
        assert s.kkt.max < 1e-4
        assert_allclose(s.w, best.w, atol=1e-3 if "refine" in options else 1e-9)


def test_a_margin_wider_than_the_data_allows_is_proven_infeasible():
    plane = svmqp.Plane(scale(RAW))
    constraints = {"margin": cp.multiply(Y, plane.f) >= 1, "unit": cp.norm(plane.w) <= 0.1}
    with pytest.raises(svmqp.InfeasibleError, match="margin, unit"):
        svmqp.solve(svmqp.Model(cp.Minimize(cp.norm(plane.w)), constraints, plane=plane, y=Y))


M = cp.Variable((2, 2), symmetric=True)


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: page.robust.to_qp(), "to_qp takes only quadratic.*second-order"),
        (lambda: svmqp.trace(page.logistic), "Tracing OSQP.*exponential"),
        (lambda: svmqp.solve(page.dwd, solver_options={"rho": 1}), "OSQP takes only"),
        (lambda: svmqp.solve(cp.Problem(cp.Minimize(cp.trace(M)), [M >> 0])), "semidefinite"),
        (
            lambda: svmqp.solve(cp.Problem(cp.Minimize(cp.lambda_max(M)))),
            "lambda_max.*semidefinite",
        ),
        (lambda: svmqp.Model(cp.Minimize(cp.norm(cp.Variable(2, integer=True)))), "integer"),
    ],
)
def test_what_cannot_hold_a_cone_says_so(attempt, message):
    with pytest.raises(svmqp.InputError, match=message):
        attempt()
