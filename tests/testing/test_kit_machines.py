"""The kit for regression, ν and one-class solvers."""

import hashlib
from functools import partial

import pytest
from sklearn import svm
from toy_solvers import terms_smo

import svmqp
from svmqp import machines, testing

LIBRARY = {
    "EpsilonSVR": svm.SVR,
    "NuSVR": svm.NuSVR,
    "NuSVC": svm.NuSVC,
    "OneClass": svm.OneClassSVM,
}


@pytest.mark.parametrize("machine", [*LIBRARY, "SVDD"])
def test_svmqp_passes_its_own_suite(machine):
    suite = testing.cases(machine=machine, exclude="easy")
    testing.check_solver(lambda c: svmqp.solve(c.formulation), suite, tol=1e-10).raise_if_failed()


@pytest.mark.parametrize("machine", LIBRARY)
def test_scikit_learn_passes_the_easy_cases(machine):
    def fit(case):
        parameters = {k: v for k, v in vars(case.machine).items() if k != "loss"}
        return LIBRARY[machine](kernel="precomputed", tol=1e-7, **parameters).fit(case.gram, case.y)

    testing.check_solver(fit, testing.cases("easy", machine=machine), tol=1e-5).raise_if_failed()
    if "SVR" in machine:
        far = testing.cases("offset", "linear", machine=machine)
        assert [v.codes for v in testing.check_solver(fit, far)] == [("float32_kernel",), ()]


@pytest.mark.parametrize(
    ("machine", "bug", "code"),
    [
        *((machine, None, None) for machine in LIBRARY),
        ("EpsilonSVR", "epsilon is the whole width", "wrong_epsilon"),
        ("EpsilonSVR", "alpha* minus alpha", "dual_coef_sign"),
        ("EpsilonSVR", "returns rho", "intercept_sign"),
        ("EpsilonSVR", "few iterations", "not_converged"),
        ("NuSVR", "no signs", "alpha_signed"),
        ("NuSVR", "C divided by n", "wrong_C"),
        ("NuSVR", "nu halved", "wrong_nu"),
        ("NuSVC", "nu halved", "wrong_nu"),
        ("NuSVC", "divided by rho", "wrong_scale"),
        ("OneClass", "alpha adds up to 1", "wrong_scale"),
        ("OneClass", "gamma halved", "wrong_kernel_scale"),
    ],
)
def test_smo_bug(machine, bug, code):
    suite = testing.cases("easy", machine=machine, exclude=["polynomial", "laplacian", "cauchy"])
    # On the two linear cases that overlap most, half of ν gives w = 0.
    suite = [case for case in suite[1:] if not case.id.endswith("ends_linear")]
    verdicts = testing.check_solver(partial(terms_smo, bug=bug), suite)
    assert (verdicts.passed, verdicts.codes - {"ambiguous"}) == (not bug, {code} - {None})
    for verdict in verdicts:  # with no α on its bound, another scale is another ν too
        assert all(code in finding.causes for finding in verdict.audit.findings)
        assert verdict.passed or code.replace("not_converged", "unexplained") in verdict.message


def test_convergence_of_a_regressor():
    def fit(case, budget):
        return terms_smo(case, steps=budget)

    suite = testing.cases("easy", "gaussian", machine=machines.NuSVR)[:1]
    (verdict,) = testing.check_convergence(fit, suite, budgets=(10, 30, 100), tol=1e-9)
    assert verdict.outcome == "converging", verdict.message


def test_the_released_cases_are_unchanged():
    digest = hashlib.sha256()
    for c in (case for case in testing.cases() if not case.id.startswith("ends_")):
        digest.update(repr((c.id, sorted(c.tags), c.X.tolist(), c.y.tolist(), c.C)).encode())
    assert digest.hexdigest()[:16] == "e9fce3155c58802c"


def test_ids_are_distinct_across_machines():
    ids = [case.id for name in machines.BUILT_IN for case in testing.cases(machine=name)]
    assert len(set(ids)) == len(ids)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"machine": "SVR"}, "EpsilonSVR"),
        ({"machine": machines.NuSVC()}, "class or name"),
        ({"machine": "NuSVC", "loss": "squared_hinge"}, "no choice of loss"),
        ({"machine": "OneClass", "intercept": "none"}, "free"),
    ],
)
def test_unusable_arguments(options, message):
    with pytest.raises(svmqp.InputError, match=message):
        testing.cases(**options)
