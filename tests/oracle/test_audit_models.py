"""Audits of own and modified models, against closed forms, Clarabel and LIBLINEAR."""

import json

import cvxpy as cp
import models
import numpy as np
import pytest
from sklearn.datasets import load_wine
from sklearn.preprocessing import scale
from sklearn.svm import SVC, LinearSVC

import svmqp
from svmqp import Candidate, audit
from svmqp.files.json_io import parse_candidates, to_json

X, LABELS = (part[::3] for part in load_wine(return_X_y=True))
Z, Y = scale(X), np.where(LABELS == 1, 1, -1)
LINE = np.arange(6.0)[:, None], [0, 0, 1, 0, 1, 1]


def capped(**options):
    """w = ½ and b = −1¼ are optimal, at 3⅛. Without the cap, w = ⅔ gives 26/9."""
    primal = svmqp.SoftMarginPrimal(*LINE, **options)
    return primal.modify({"cap": primal.variables["w"] <= 0.5})


def projection():
    """The optimum is v = (0, 1), with multipliers 2 and (2, 0), and the objective is 1."""
    v = cp.Variable(2, name="v")
    cost = cp.Minimize(cp.sum_squares(v - np.array([0, 2])))
    return svmqp.Model(cost, {"total": cp.sum(v) == 1, "sign": v >= 0})


@pytest.mark.parametrize("build", [models.l1, models.fair, models.pinball, models.crammer_singer])
def test_clarabel_passes_and_a_longer_w_fails(build):
    model = build(X, LABELS if build is models.crammer_singer else Y)
    model.problem.solve(solver="CLARABEL", tol_gap_abs=1e-11, tol_gap_rel=1e-11, tol_feas=1e-11)
    values = {name: v.value for name, v in model.variables.items()}
    multipliers = {name: c.dual_value for name, c in model.constraints.items()}
    report = audit(model, Candidate(values=values, multipliers=multipliers))
    assert report.passed, report
    s = report.optimum
    assert audit(model, s, tol=1e-9).passed
    assert audit(model, parse_candidates(to_json(s.to_dict()), "s.json")[0][0], tol=1e-9).passed
    assert not audit(model, Candidate(w=1.1 * s.w, b=1.1 * s.b)).passed


def test_slacks_get_their_best_values():
    report = audit(capped(), Candidate(w=[0.25], b=-0.625))
    assert report.codes == ("not_converged",)
    assert report.primal_suboptimality == pytest.approx((1 / 32 + 4.25) / 3.125 - 1)
    assert report.w_distance == pytest.approx(0.25)
    assert report.not_checked[0].startswith("xi: not given")
    assert (report.kkt, report.dual_suboptimality) == (None, None)
    with pytest.raises(svmqp.AuditError, match="unexplained"):
        report.raise_if_failed()


@pytest.mark.parametrize("tol", [1e-9, 1e-3, 0.9])
def test_a_better_objective_does_not_excuse_a_violation(tol):
    report = audit(capped(), svmqp.solve(svmqp.SoftMarginPrimal(*LINE)), tol=tol)
    assert report.codes == ("constraint_violated",)
    assert report.findings[0].details["violation"] == pytest.approx(1 / 6)
    assert report.violations == pytest.approx({"cap": 1 / 3, "margin": 0, "slack": 0})
    assert json.loads(json.dumps(report.to_dict()))["violations"] == report.violations


def test_a_small_violation_that_buys_much_fails():
    v = cp.Variable(2, name="v")
    model = svmqp.Model(cp.Minimize(v[0] - v[1]), {"low": v[0] >= 1e8 + 1, "high": v[1] <= 1e8})
    report = audit(model, Candidate(values={"v": [1e8 + 0.5, 1e8]}))
    assert [finding.details["constraint"] for finding in report.findings] == ["low"]


def test_a_violation_is_named_through_what_cvxpy_adds():
    v, u = cp.Variable(2, name="v"), cp.Variable(name="u", nonneg=True)
    model = svmqp.Model(cp.Maximize(cp.sum(v) - u), {"ball": cp.norm1(v) <= 1})
    report = audit(model, Candidate(values={v: [1, 0.5], u: -1}))
    misses = {f.details["constraint"]: f.details["violation"] for f in report.findings}
    assert misses == pytest.approx({"ball": 0.5, "auxiliary": 1})
    report = audit(model.problem, Candidate(values={"v": [0.25, 0.5]}))
    assert (report.primal_suboptimality, report.dual_suboptimality) == (None, pytest.approx(0.25))


@pytest.mark.parametrize(
    ("w", "b", "code"),
    [
        (-0.5, 1.25, "labels_flipped"),
        (0.5, 1.25, "intercept_sign"),
        (0.5, 3.0, "intercept_wrong"),
        (np.nan, 0.0, "non_finite"),
        (1e300, 0.0, "non_finite"),
    ],
)
def test_slips_are_named(w, b, code):
    assert audit(capped(), Candidate(w=[w], b=b)).codes == (code,)


def test_multipliers_are_judged_on_the_dual():
    model = projection()
    report = audit(model, Candidate(values={"v": [0, 1]}, multipliers={"total": 2, "sign": [2, 0]}))
    assert report.passed
    assert report.kkt.max < 1e-12
    # With ν = 1 for the sum, the Lagrangian is least over v ≥ 0 at (0, 1.5), where it is ¾.
    assert audit(model, Candidate(multipliers={"total": 1})).dual_suboptimality == pytest.approx(
        0.25
    )
    assert audit(model, Candidate(multipliers={"sign": [2, -1]})).codes == ("multiplier_negative",)
    report = audit(capped(), Candidate(multipliers={"margin": [0, 0, 1, 0, 0, 0]}))
    assert [(f.code, f.details["variable"]) for f in report.findings] == [
        ("stationarity_violated", "b")
    ]


def test_a_constant_hides_nothing_and_an_optimum_of_zero_can_be_met():
    v = cp.Variable(name="v")
    assert not audit(cp.Problem(cp.Minimize(v + 1e9), [v >= 1]), Candidate(values={"v": 2}))
    exact_fit = cp.Problem(cp.Minimize(cp.square(3 * v - 1)), [v >= 0])
    assert audit(exact_fit, Candidate(values={"v": 1 / 3}), tol=1e-9)
    assert not audit(exact_fit, Candidate(values={"v": 0.5}))


def test_fitted_models():
    options = {
        "multi_class": "crammer_singer",
        "fit_intercept": False,
        "random_state": 0,
        "max_iter": 10**5,
    }
    model = models.crammer_singer(Z, LABELS, C=0.1)
    assert audit(model, LinearSVC(C=0.1, tol=1e-8, **options).fit(Z, LABELS))
    assert not audit(model, LinearSVC(C=0.01, **options).fit(Z, LABELS))
    biased = LinearSVC(C=0.1, **options | {"fit_intercept": True}).fit(Z, LABELS)
    assert "free_intercept" in audit(model, biased).codes

    plane = svmqp.Plane(Z, intercept="none")
    cost = cp.norm1(plane.w) + cp.sum_squares(cp.pos(1 - cp.multiply(Y, plane.f)))
    sparse = LinearSVC(penalty="l1", fit_intercept=False, tol=1e-6, max_iter=10**5, random_state=0)
    assert audit(svmqp.Model(cp.Minimize(cost), plane=plane, y=Y), sparse.fit(Z, Y))

    fitted, kernel = SVC(gamma=0.1, tol=1e-6).fit(Z, Y), svmqp.Gaussian(gamma=0.1)
    assert audit(models.pinball(Z, Y, tau=0.0, kernel=kernel), fitted)
    assert audit(svmqp.KernelDual(Z, Y, kernel=kernel).modify(), fitted)
    assert not audit(models.pinball(Z, Y, tau=0.5, kernel=kernel), fitted)


def test_w_is_in_the_users_units_and_names_work_on_a_machine():
    model = capped(kernel=svmqp.Linear(gamma=4.0))
    assert audit(model, Candidate(w=[0.5], b=-1.25), tol=1e-9)
    assert audit(model, Candidate(values={"w": [0.5], "b": -1.25}), tol=1e-9)
    primal = svmqp.SoftMarginPrimal(*LINE)
    assert audit(primal, Candidate(values={"w": [2 / 3], "b": -5 / 3}), tol=1e-9)
    assert not audit(primal, Candidate(values={"w": [2 / 3], "b": -5 / 3, "xi": np.zeros(6)}))


def test_raw_loaded_and_dual_solutions(tmp_path):
    model = models.elastic_net(Z, Y)
    raw = svmqp.solve(model, refine=False, solver="CLARABEL")
    raw.save(tmp_path / "raw.npz")
    assert audit(model, svmqp.load(tmp_path / "raw.npz")).passed
    assert not audit(model, raw, tol=1e-13).passed
    report = audit(model, svmqp.solve(model.dual()), tol=1e-9)
    assert report.passed
    assert report.dual_suboptimality < 1e-12


@pytest.mark.parametrize(
    ("candidate", "message"),
    [
        (Candidate(), "gives nothing"),
        (Candidate(w=[1, 2]), "gives nothing"),
        (Candidate(values=[1, 2]), "must be a dict"),
        (Candidate(values={"x": 1}), r"variables are \[v\]"),
        (Candidate(values={"v": [1, 2, 3]}), "must have the shape"),
        (Candidate(multipliers={"v": 1}), "constraints are"),
        (LinearSVC(), "no planes"),
    ],
)
def test_bad_candidates_are_refused(candidate, message):
    with pytest.raises(svmqp.InputError, match=message):
        audit(projection(), candidate)
