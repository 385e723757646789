import itertools
import json
from dataclasses import dataclass

import cvxpy as cp
import models
import numpy as np
import pytest
from support import KERNELS, MACHINES, SIDES, blobs, declare, formulate, task

import svmqp
from svmqp import Candidate
from svmqp.machines import Classifier, Declaration, Term

X, y = blobs(30, 2)
TIGHT = {"eps_abs": 1e-10, "eps_rel": 1e-10, "max_iter": 50_000}


def converges(t):
    assert t.status == "solved"
    for name in ("primal_suboptimality", "dual_suboptimality", "kkt"):
        assert (t[name] >= 0).all() and t[name][-1] < 1e-6 < t[name][:-1].max()
    assert t["support_missing"][-1] == t["support_extra"][-1] == 0
    assert t["support_size"][-1] == t.optimal_support_size


def ends(formulation, **options):
    """The first iterates, and the last of a tight run."""
    return svmqp.trace(formulation, solver_options=TIGHT, **options)


@pytest.fixture
def few_samples(monkeypatch):
    monkeypatch.setattr("svmqp.oracle.trace.SAMPLES", 4)


@pytest.mark.parametrize("machine", MACHINES, ids=repr)
def test_every_machine_from_either_side(machine, few_samples):
    data, optimum = task(machine, n=20), None
    for side in SIDES:
        t = ends(declare(side, machine, *data, kernel=KERNELS[2]), optimum=optimum)
        converges(t)
        optimum = t.optimum
        assert t.optimal_support_size == len(optimum.support)


@pytest.mark.parametrize("side", SIDES)
@pytest.mark.parametrize("intercept", ["free", "none", "penalized"])
def test_a_linear_kernel_with_its_own_scale(side, intercept, few_samples):
    kernel = svmqp.Linear(gamma=3, offset=2)
    converges(ends(formulate(side, X, y, 1, kernel=kernel, intercept=intercept)))


@dataclass(frozen=True, kw_only=True)
class Pinball(Classifier):
    def primal(self, plane, rows):
        u = 1 - cp.multiply(rows.y, plane.f)
        return Declaration(cp.Minimize(plane.norm_squared / 2 + cp.sum(cp.maximum(u, -u / 4))))

    def terms(self, rows):
        return [Term(sign=rows.y, target=rows.y, floor=-0.25, cap=1)]


@pytest.mark.parametrize("side", SIDES)
def test_an_own_machine(side, few_samples):
    converges(ends(declare(side, Pinball(), X, y)))


def test_modified_models(few_samples):
    primal, dual = (formulate(side, X, y, 1, kernel=KERNELS[2]) for side in SIDES)
    converges(ends(primal.modify(penalty=cp.sum_squares(primal.variables["xi"]))))
    converges(ends(dual.modify({"few": cp.sum(dual.variables["alpha"]) <= 5})))


def test_own_models(few_samples):
    model = models.elastic_net(X, y)
    own, derived = ends(model), ends(model.dual())
    converges(own)
    converges(derived)
    assert own.optimal_support_size == derived.optimal_support_size
    converges(ends(models.crammer_singer(X, np.digitize(X[:, 0] + y, [-1, 1]))))


@pytest.mark.parametrize("sign", [1, -1])
def test_a_bare_problem_in_closed_form(sign):
    """min x² + 1 with x ≥ 1 has the optimum 2, the multiplier 2 and the dual 1 + λ − λ²/4."""
    x = cp.Variable(name="x")
    goal = (cp.Minimize if sign > 0 else cp.Maximize)(sign * (cp.square(x) + 1))
    problem, nan = cp.Problem(goal, [x >= 1]), np.nan
    candidates = [
        {"x": 2},
        {"x": 0.5},  # its objective is too good, by ¾; the violation is worth 1
        {"multipliers": {"constraint_0": 1}},
        {"values": {"x": 1}, "multipliers": {"constraint_0": 2}},
        {"x": np.inf},
    ]
    t = svmqp.trace(problem, candidates, optimum=svmqp.solve(problem))
    own, other = ("primal_suboptimality", "dual_suboptimality")[::sign]
    # The constant is no part of the unit, which is 1.
    np.testing.assert_allclose(t[own], [3, 0.25, nan, 0, np.inf], atol=1e-12)
    np.testing.assert_allclose(t[other], [nan, nan, 0.25, 0, np.inf], atol=1e-12)
    np.testing.assert_allclose(t["support_size"], [nan, nan, 1, 1, nan])
    assert t.support_of == "inequalities"
    converges(ends(problem, every=5))


def test_left_out_variables_get_their_best_values():
    w, b = np.array([0.3, -0.2]), 0.1
    hinge = np.maximum(1 - y * (X @ w + b), 0).sum()
    for model, cost in (
        (models.l1(X, y), np.abs(w).sum() + hinge),
        (svmqp.SoftMarginPrimal(X, y), w @ w / 2 + hinge),
    ):
        t = svmqp.trace(model, [{"w": w, "b": b}])
        best = model.problem.solve(cp.CLARABEL)
        assert t["primal_suboptimality"][0] == pytest.approx(cost / best - 1, rel=1e-6)


def test_an_iterate_by_the_textbook():
    primal = svmqp.SoftMarginPrimal(X, y, 2)
    t = svmqp.trace(primal, iterations=7, every=3)
    primal.problem.solve(cp.CLARABEL, tol_gap_abs=1e-12, tol_gap_rel=1e-12, tol_feas=1e-12)
    best = primal.problem.value
    with pytest.warns(UserWarning, match="inaccurate"):
        primal.problem.solve(cp.OSQP, max_iter=6)
    w, b = (primal.variables[name].value for name in ("w", "b"))
    cost = w @ w / 2 + 2 * np.maximum(1 - y * (X @ w + b), 0).sum()
    assert t.iteration.tolist() == [3, 6, 7]
    assert t["primal_suboptimality"][1] == pytest.approx(cost / best - 1, rel=1e-8)


def test_candidates_in_closed_form():
    """On x = ±1 the optimum is w = 1, α = ½, with the objective ½."""
    candidates = [
        Candidate(w=[0.25], b=0),
        Candidate(alpha=[0.25, 0.25]),
        Candidate(alpha=[3, 3]),  # clipped to C
        Candidate(alpha=[0, 0], b=0),
        Candidate(w=[np.nan]),
        Candidate(alpha=[0.5, 0.5], b=0),
    ]
    t, nan = svmqp.trace(svmqp.KernelDual([[-1], [1]], [0, 1], 1), candidates), np.nan
    expected = {
        "primal_suboptimality": [2.0625, 1.25, 35, 3, np.inf, 0],
        "dual_suboptimality": [nan, 0.25, 1, 1, np.inf, 0],
        "dual_feasibility": [nan, 0, 2, 0, nan, 0],
        "support_missing": [nan, 0, 0, 2, nan, 0],
    }
    for name, values in expected.items():
        np.testing.assert_allclose(t[name], values, atol=1e-12)
    assert t.to_frame().loc[2, "dual_suboptimality"] == pytest.approx(0.25)
    assert json.loads(json.dumps(t.to_dict()))["iteration"] == [1, 2, 3, 4, 5, 6]
    assert "dual 2.5e-01" in str(t) and "nan" not in str(t)


def test_a_generator_that_reuses_its_array(monkeypatch):
    def growing(steps):
        w = np.zeros(1)
        for _ in steps:
            w += 0.125
            yield Candidate(w=w, b=0)
        w += 100

    primal = svmqp.SoftMarginPrimal([[-1], [1]], [0, 1], 1)
    optimum = svmqp.solve(primal)
    monkeypatch.delattr("svmqp.oracle.compare.solve")
    w = np.array([2, 4, 5]) / 8
    for steps, most in ((range(5), None), (itertools.count(), 5)):
        t = svmqp.trace(primal, growing(steps), every=2, iterations=most, optimum=optimum)
        assert (t.label, t.iteration.tolist()) == ("growing", [2, 4, 5])
        np.testing.assert_allclose(t["primal_suboptimality"], w * w + 4 * (1 - w) - 1)


def test_solutions_and_fitted_models_agree_with_audit():
    from sklearn.svm import SVC

    dual = svmqp.KernelDual(X, y, 1)
    fits = [SVC(kernel="linear", C=C).fit(X, y) for C in (0.01, 0.1)] + [svmqp.solve(dual)]
    t = svmqp.trace(dual, fits)
    for name in ("primal_suboptimality", "dual_suboptimality"):
        audited = [getattr(svmqp.audit(dual, fit), name) for fit in fits]
        np.testing.assert_allclose(t[name], audited, atol=1e-14)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"solver": "CLARABEL"}, "only OSQP"),
        ({"solver": Candidate(b=0)}, "in a list"),
        ({"solver": []}, "no candidates"),
        ({"solver": [Candidate(b=0), Candidate(w=[1])]}, "At iteration 2"),
        ({"solver": [Candidate()]}, "empty"),
        ({"solver": [], "solver_options": {"rho": 1}}, "are for OSQP"),
        ({"solver_options": {"polishing": True}}, "not an iteration"),
        ({"solver_options": {"adaptive_rho": 2}}, "ρ fixed"),
        ({"solver_options": {"eps": 1}}, "rejected"),
        ({"solver_options": {"rho": -1.0}}, "rejected"),
        ({"solver_options": {"max_iter": 5}, "iterations": 5}, "not both"),
        ({"iterations": 0}, "positive integer"),
        ({"every": 1.5}, "positive integer"),
        ({"optimum": 3.2}, "verified Solution"),
    ],
)
def test_bad_input(options, message, capfd):
    with pytest.raises(svmqp.SvmqpError, match=message):
        svmqp.trace(svmqp.KernelDual(X, y), **options)
    assert capfd.readouterr() == ("", "")


def test_the_optimum_of_another_problem_is_refused():
    dual = svmqp.KernelDual(X, y)
    others = [
        svmqp.KernelDual(X, y, 2),
        svmqp.KernelDual(2 * X, y),
        svmqp.KernelDual(X, y, class_weight={1: 2}),
        dual.modify({"few": cp.sum(dual.variables["alpha"]) <= 5}),
    ]
    for other in others:
        for formulation, solved in ((dual, other), (other, dual)):
            with pytest.raises(svmqp.InputError, match="another problem"):
                svmqp.trace(formulation, optimum=svmqp.solve(solved))


def test_a_candidate_keeps_the_numbers_that_it_was_given():
    w, alpha = np.zeros(2), [0.0, 0.0]
    candidate = Candidate(w=w, values={"alpha": alpha})
    w += 1
    alpha[0] = 1.0
    assert not candidate.w.any() and candidate.values == {"alpha": [0.0, 0.0]}
