"""Judging many iterates: `expansion`, `optimum` and `diagnose`."""

import numpy as np
import pytest
import stress
from support import blobs, dataset, textbook_gram

import svmqp
from svmqp import Candidate, audit, machines

X, Y = blobs(20)
PRIMAL = svmqp.SoftMarginPrimal(X, Y)
CAPPED = PRIMAL.modify({"cap": PRIMAL.variables["w"] <= 0.3})
KERNELS = [svmqp.Linear(gamma=2, offset=3), svmqp.Polynomial(2, offset=1), svmqp.Gaussian(gamma=1)]


@pytest.mark.parametrize("kernel", KERNELS, ids=repr)
def test_an_expansion_has_the_textbook_objective(kernel):
    primal, K = svmqp.SoftMarginPrimal(X, Y, kernel=kernel), textbook_gram(kernel, X, X)
    s, rng = svmqp.solve(primal), np.random.default_rng(0)
    c = s.dual_coef + 0.05 * rng.normal(size=20)  # outside the box, and with Σc ≠ 0
    free_part = c.sum() ** 2 * kernel.offset if kernel is KERNELS[0] else 0  # b takes it on
    objective = (c @ K @ c - free_part) / 2 + np.maximum(1 - Y * (K @ c + 0.2), 0).sum()
    for problem in (primal, primal.modify()):
        b = 0.2 + (kernel.offset * c.sum() if type(kernel) is svmqp.Linear else 0)  # the plane's
        report = audit(problem, Candidate(expansion=c, b=b), diagnose=False)
        assert report.primal_suboptimality == pytest.approx(objective / s.primal_objective - 1)
        assert report.codes == ("undiagnosed",) and report.dual_suboptimality is None
        on_support = Candidate(expansion=s.dual_coef[s.support], support=s.support, b=s.b)
        assert audit(problem, on_support, tol=1e-8)


def test_any_expansion_of_the_optimal_plane_passes():
    problem = svmqp.Dual(machines.EpsilonSVR(), X, X[:, 0] ** 2)
    s = svmqp.solve(problem)
    c = np.linalg.lstsq(X.T, s.w)[0]
    assert audit(problem, Candidate(expansion=c, b=s.b), tol=1e-9)
    assert not audit(problem, Candidate(dual_coef=c, b=s.b), diagnose=False)
    assert svmqp.trace(problem, [Candidate(expansion=c)])["primal_suboptimality"][0] < 1e-9
    assert audit(problem, Candidate(expansion=c * np.nan)).codes == ("non_finite",)
    with pytest.raises(svmqp.InputError, match="both state the plane"):
        audit(problem, Candidate(expansion=c, w=s.w))


@pytest.mark.parametrize("problem", [PRIMAL, CAPPED], ids=["machine", "modified"])
def test_with_the_optimum_and_no_diagnosis_nothing_is_solved(problem, monkeypatch):
    s = svmqp.solve(problem)
    flipped = Candidate(w=-s.w, b=-s.b)
    full = audit(problem, flipped)
    monkeypatch.delattr("svmqp.oracle.compare.solve")
    monkeypatch.delattr("svmqp.oracle.causes.hypothesis.solve")
    quick = audit(problem, flipped, optimum=s, diagnose=False)
    assert quick.primal_suboptimality == pytest.approx(full.primal_suboptimality)
    assert "labels_flipped" in full.codes and "labels_flipped" not in quick.codes
    assert not quick and quick.optimum is s and "not asked for" in quick.not_checked[-1]
    assert audit(problem, Candidate(w=s.w, b=s.b), optimum=s, diagnose=False)


def test_candidates_by_name_share_one_solve():
    s = svmqp.solve(PRIMAL)
    first, second = (audit(PRIMAL, Candidate(values=dict(s.values)), optimum=s) for _ in "ab")
    assert first and first.optimum is second.optimum


@pytest.mark.parametrize(
    ("problem", "make", "message"),
    [
        (PRIMAL, lambda: svmqp.solve(svmqp.SoftMarginPrimal(X, Y, 2)), "another problem"),
        (PRIMAL, lambda: svmqp.solve(svmqp.SoftMarginPrimal(X + 1, Y)), "another problem"),
        (PRIMAL, lambda: svmqp.solve(CAPPED), "another problem"),
        (CAPPED, lambda: svmqp.solve(PRIMAL), "another problem"),
        (PRIMAL, lambda: rough(tol=1e-9), "verified Solution"),
        (PRIMAL, lambda: rough(tol=1e6), "verified only to"),
        (PRIMAL, lambda: 3.2, "verified Solution"),
    ],
)
def test_a_wrong_optimum_is_an_error(problem, make, message):
    with pytest.raises(svmqp.InputError, match=message):
        audit(problem, Candidate(w=[0, 0, 0]), optimum=make())


def rough(tol):
    loose = {"eps_abs": 0.1, "eps_rel": 0.1, "polishing": False}
    return svmqp.solve(PRIMAL, refine=False, tol=tol, solver_options=loose)


@pytest.mark.parametrize("diagnose", ["yes", -1, None])
def test_diagnose_is_a_flag_or_seconds(diagnose):
    with pytest.raises(svmqp.InputError, match="diagnose"):
        audit(PRIMAL, Candidate(b=0), diagnose=diagnose)


def test_the_optimum_passes_its_own_audit():
    dual = svmqp.KernelDual(*dataset("fourclass"), kernel=svmqp.Polynomial(3))
    assert audit(dual, svmqp.solve(dual))


@pytest.mark.parametrize("extreme", [False, True])
def test_so_does_every_optimum_of_the_stress_problems(extreme):
    precisions = set()
    for seed in range(20):
        problem, _ = stress.problem(seed, extreme)
        try:
            s = svmqp.solve(problem)
        except (svmqp.NotSeparableError, svmqp.ConvergenceError):
            continue
        precisions.add(s.precision)
        assert audit(problem, s, tol=1e-8, optimum=s), seed
    assert precisions >= ({"float64", "extended"} if extreme else {"float64"})
