"""The kit passes right solvers, and catches planted bugs with the right code."""

import math
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose
from toy_solvers import pegasos, smo

import svmqp
from svmqp import testing

PENALIZED = testing.cases("easy", "linear", "soft", intercept="penalized")
BUDGETS = (30, 300, 3000, 15_000)


@pytest.mark.parametrize("intercept", ["free", "none", "penalized"])
@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
def test_svmqp_passes_its_own_suite(loss, intercept):
    suite = testing.cases(loss=loss, intercept=intercept)
    testing.check_solver(lambda c: svmqp.solve(c.formulation), suite, tol=1e-10).raise_if_failed()


def test_right_smo_passes():
    suite = testing.cases(exclude=["unscaled", "huge_C"])
    testing.check_solver(partial(smo, steps=20_000), suite, tol=1e-6).raise_if_failed()


@pytest.mark.parametrize(
    ("bug", "code", "tag"),
    [
        ("first label is positive", "labels_flipped", "easy"),
        ("returns rho", "intercept_sign", "easy"),
        ("b averaged over all support vectors", "intercept_wrong", "easy"),
        ("C divided by n", "wrong_C", "easy"),
        ("gamma halved", "wrong_kernel_scale", "easy"),
        ("float32 cache", "float32_kernel", "offset"),
        ("few iterations", "not_converged", "easy"),
        ("second variable not clipped", "box_violated", "easy"),
        ("variables clipped separately", "equality_violated", "easy"),
        ("no guard on curvature", "non_finite", "duplicates"),
    ],
)
def test_smo_bug(bug, code, tag):
    suite = testing.cases(tag, "soft")
    if code.endswith(("converged", "violated")):  # these try every cause: one case of each kernel
        suite = {type(case.kernel): case for case in reversed(suite)}.values()
    verdicts = testing.check_solver(partial(smo, bug=bug, steps=3000), suite)
    assert not verdicts.passed and verdicts.codes == {code}, str(verdicts)


def test_right_pegasos_converges_though_it_fails_a_threshold():
    verdicts = testing.check_convergence(pegasos, PENALIZED, budgets=BUDGETS, tol=1e-7)
    assert {verdict.outcome for verdict in verdicts} == {"converging"}, str(verdicts)
    assert not any(verdict.audit for verdict in verdicts)


@pytest.mark.parametrize(
    ("bug", "code"),
    [
        (None, "penalized_intercept"),
        ("no bias", "no_intercept"),
        ("lambda is 1/C", "wrong_C"),
        ("squared hinge", "squared_hinge"),
    ],
)
def test_pegasos_bug(bug, code):
    suite = PENALIZED[:2] if bug else testing.cases("easy", "linear", "soft")[:2]
    verdicts = testing.check_convergence(partial(pegasos, bug=bug), suite, budgets=BUDGETS)
    assert not verdicts.passed and code in verdicts.codes, str(verdicts)


def test_pegasos_that_updates_on_mistakes_only_stalls():
    perceptron = partial(pegasos, bug="updates on mistakes only")
    verdicts = testing.check_convergence(perceptron, PENALIZED[:2], budgets=BUDGETS)
    assert [verdict.outcome for verdict in verdicts] == ["stalled"] * 2


def test_a_hard_margin_approached_from_inside_is_converging():
    def fit(case, budget):
        s, share = svmqp.solve(case.formulation), 1 - budget**-0.5
        return svmqp.Candidate(w=share * s.w, b=share * s.b)

    (verdict,) = testing.check_convergence(fit, testing.cases("easy", "hard", "linear"))
    assert verdict.outcome == "converging"
    assert_allclose(verdict.errors, np.array([1e2, 1e3, 1e4, 1e5]) ** -0.5)


def test_crashes_skips_and_answers_to_the_impossible():
    def fit(case):
        if "soft" in case.tags:
            raise NotImplementedError if "gaussian" in case.tags else ZeroDivisionError
        return svmqp.Candidate(b=0)

    suite = testing.cases("offset") + testing.cases("not_separable")
    verdicts = testing.check_solver(fit, suite)
    assert [v.outcome for v in verdicts] == ["crashed", "skipped", "failed"]
    assert not testing.check_solver(fit, suite[1:2]).passed
    with pytest.raises(AssertionError, match="ZeroDivisionError"):
        verdicts.raise_if_failed()
    with pytest.raises(svmqp.InputError, match="tags are"):
        testing.cases("linaer")


@pytest.mark.parametrize("case", testing.cases("no_free_vector"))
def test_cases_name_themselves(case, request):
    assert request.node.name.endswith("[no_free_vector]")
    assert "free" not in svmqp.solve(case.formulation).roles


@pytest.mark.parametrize(
    "options",
    [
        {"n": 2, "d": 1},
        {"n": 20_000, "d": 7},
        {"n": 20, "d": 300, "C": 1e-3},
        {"n": 90, "d": 4, "C": math.inf},
        {"n": 90, "d": 2, "w": [1, -2], "b": 7, "n_free": 3, "n_bounded": 30},
    ],
    ids=str,
)
def test_planted_optimum_is_the_optimum(options):
    case = testing.planted(**options)
    s = svmqp.solve(case.formulation)
    assert_allclose([*s.w, s.b, s.dual_objective], [*case.w, case.b, case.objective], atol=1e-9)
    assert s.support.tolist() == np.flatnonzero(case.alpha).tolist()
    testing.assert_optimal(case, svmqp.Candidate(w=case.w, b=case.b, alpha=case.alpha), tol=1e-11)


def test_verdicts_without_a_diagnosis_and_as_plain_values():
    two_points = [case for case in testing.cases() if case.id == "two_points"]
    negated = svmqp.Candidate(w=[1, 0], b=1)  # b is −1
    told, quick = (
        testing.check_solver(lambda case: negated, two_points, diagnose=diagnose).to_dict()
        for diagnose in (True, False)
    )
    assert told["counts"] == quick["counts"] == {"failed": 1}
    assert "intercept_sign" in told["verdicts"][0]["codes"]
    assert "intercept_sign" not in quick["verdicts"][0]["codes"]
