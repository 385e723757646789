"""Audits of every machine but C-SVC."""

from dataclasses import fields, replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import svm
from support import blobs, svmutil

import svmqp
from svmqp import Candidate, audit, machines

X, LABELS = blobs(30)
X = X + 2
TARGETS = 5 + X @ [1, -0.5, 0.3] + np.sin(3 * X[:, 0])
WEIGHTS = np.arange(30) % 3
GAUSSIAN = svmqp.Gaussian(gamma=0.5)
SVR, NU_SVR = machines.EpsilonSVR(C=2, epsilon=0.3), machines.NuSVR(C=2, nu=0.45)
NU_SVC, ONE_CLASS = machines.NuSVC(nu=0.65), machines.OneClass(nu=0.45)
SQUARED = replace(SVR, loss="squared_epsilon_insensitive")
QUANTILE, HUBER = machines.QuantileRegression(tau=0.3), machines.HuberHinge(delta=0.5)
SQUARES, SVDD = machines.LeastSquares(), machines.SVDD(C=0.11)
ALL = [SVR, SQUARED, NU_SVR, NU_SVC, ONE_CLASS, QUANTILE, HUBER, SQUARES, SVDD]


def y_for(machine):
    if isinstance(machine, machines.Detector):
        return None
    return TARGETS if isinstance(machine, machines.Regressor) else LABELS


def posed(machine, **options):
    return svmqp.Dual(machine, X, y_for(machine), **options)


@pytest.mark.parametrize("machine", ALL, ids=repr)
def test_any_part_of_the_optimum_passes(machine):
    problem = posed(machine, kernel=svmqp.Linear(gamma=2, offset=3), sample_weight=WEIGHTS)
    s = svmqp.solve(problem)
    values = s.evaluation.values
    saved = Candidate(**{field.name: s.to_dict().get(field.name) for field in fields(Candidate)})
    for candidate in (
        s,
        saved,
        Candidate(w=s.w),
        Candidate(w=s.w, **values),
        Candidate(dual_coef=s.dual_coef[s.support], support=s.support, b=s.b),
    ):
        report = audit(problem, candidate, tol=1e-9)
        assert report.passed, str(report)
        assert report.w_distance < 1e-9
    assert report.kkt.max < 1e-8 and len(report.support_extra) == len(report.support_missing) == 0
    differences = report.prediction_differences
    assert differences is None if y_for(machine) is TARGETS else len(differences) == 0


@settings(max_examples=10, derandomize=True, deadline=None)
@given(seed=st.integers(0, 10**6), machine=st.sampled_from([SVR, NU_SVR, NU_SVC, ONE_CLASS]))
def test_the_error_is_the_textbook_objectives(seed, machine):
    """With the best ε or ρ found by trying every kink."""
    problem, rng = posed(machine), np.random.default_rng(seed)
    s = svmqp.solve(problem)
    w, b = s.w + 0.1 * rng.normal(size=3), s.b + 0.1 * rng.normal()
    f = X @ w + b
    misses, margins = np.abs(TARGETS - f), np.where(LABELS > 0, f, -f)
    loss = {
        SVR: 2 * np.maximum(misses - 0.3, 0).sum(),
        NU_SVR: min(2 * (13.5 * e + np.maximum(misses - e, 0).sum()) for e in misses),
        NU_SVC: min(np.maximum(rho - margins, 0).sum() - 19.5 * rho for rho in margins),
        ONE_CLASS: 13.5 * b + np.maximum(-f, 0).sum(),
    }[machine]
    expected = (w @ w / 2 + loss - s.primal_objective) / abs(s.primal_objective)
    report = audit(problem, Candidate(w=w, b=b), tol=10 * expected)
    assert report.primal_suboptimality == pytest.approx(expected, rel=1e-7)


LIBRARY = [
    (SVR, svm.SVR(C=2, epsilon=0.3), "-s 3 -c 2 -p 0.3"),
    (NU_SVR, svm.NuSVR(C=2, nu=0.45), "-s 4 -c 2 -n 0.45"),
    (NU_SVC, svm.NuSVC(nu=0.65), "-s 1 -n 0.65"),
    (ONE_CLASS, svm.OneClassSVM(nu=0.45), "-s 2 -n 0.45"),
]


@pytest.mark.parametrize(("machine", "model", "flags"), LIBRARY, ids=lambda v: type(v).__name__)
def test_scikit_learn_and_libsvm(machine, model, flags, tmp_path):
    y, name = y_for(machine), "nu" if hasattr(machine, "nu") else "epsilon"
    model.set_params(gamma=0.5, tol=1e-7).fit(X, y, sample_weight=WEIGHTS)
    assert audit(posed(machine, kernel=GAUSSIAN, sample_weight=WEIGHTS), model, tol=1e-5)
    targets = np.ones(30) if y is None else y
    trained = svmutil.svm_train(targets, X, f"{flags} -g 0.5 -e 1e-7 -q")
    svmutil.svm_save_model(str(tmp_path / "model"), trained)
    saved = svmqp.read_libsvm_model(tmp_path / "model")
    assert audit(posed(machine, kernel=GAUSSIAN), saved, tol=1e-5)
    (finding,) = audit(posed(replace(machine, **{name: 0.2}), kernel=GAUSSIAN), saved).findings
    assert finding.code == f"wrong_{name}"
    assert finding.details[name] == pytest.approx(getattr(machine, name), rel=1e-3)


@pytest.mark.parametrize(
    ("machine", "change", "part"),
    [
        (SVR, {"epsilon": 0.0}, "dual_coef"),
        (SVR, {"epsilon": 0.7}, "w"),
        (NU_SVR, {"C": 0.05}, "w"),
        (QUANTILE, {"tau": 0.7}, "dual_coef"),
        (HUBER, {"delta": 2.0}, "dual_coef"),
        (SQUARES, {"C": 0.1}, "dual_coef"),
        (SVDD, {"C": 0.3}, "dual_coef"),
    ],
    ids=str,
)
def test_the_parameter_that_fits(machine, change, part):
    other, (name,) = svmqp.solve(posed(replace(machine, **change))), change
    candidate = Candidate(**{part: getattr(other, part)}, b=other.b)
    finding = audit(posed(machine), candidate).findings[0]
    assert finding.code == f"wrong_{name}"
    fitted = svmqp.solve(posed(replace(machine, **finding.details)))  # a range of values may fit
    assert fitted.w == pytest.approx(other.w, abs=1e-5)


def test_variants_of_regression():
    model = svm.LinearSVR(C=2, epsilon=0.3, loss=SQUARED.loss, dual=False, tol=1e-10)
    model.fit(X, TARGETS)
    for candidate in (model, Candidate(w=model.coef_, b=model.intercept_)):
        assert set(audit(posed(SVR), candidate).codes) == {"squared_loss", "penalized_intercept"}
    assert audit(posed(SQUARED, intercept="penalized"), model, tol=1e-6)


def test_alpha_and_alpha_star():
    s = svmqp.solve(posed(SVR))
    pair = np.array([s.values["alpha"], s.values["alpha_star"]])
    assert audit(s.formulation, Candidate(alpha=pair, b=s.b), tol=1e-9)
    assert audit(s.formulation, Candidate(alpha=pair[:, s.support], support=s.support), tol=1e-9)
    assert "box_violated" in audit(s.formulation, Candidate(alpha=pair - 0.1)).codes
    assert not audit(s.formulation, Candidate(alpha=pair + 0.1 * (s.alpha == 0)))


def test_a_stated_rho_or_epsilon_is_judged():
    for machine, name in ((NU_SVC, "rho"), (NU_SVR, "epsilon")):
        s = svmqp.solve(posed(machine))
        report = audit(s.formulation, Candidate(w=s.w, b=s.b, **{name: 2 * s.values[name]}))
        assert report.codes == ("margin_wrong",)
        assert report.findings[0].details[name] == pytest.approx(s.values[name])
    s = svmqp.solve(posed(ONE_CLASS))
    assert audit(s.formulation, Candidate(alpha=s.alpha, rho=s.b)).codes == ("intercept_sign",)
    s = svmqp.solve(posed(SVR))
    report = audit(s.formulation, Candidate(w=s.w, b=s.b, rho=7))
    assert report.passed and report.not_checked[-1].startswith("rho:")


def test_an_optimum_of_zero_is_not_lenient():
    tube = svmqp.Dual(replace(SVR, C=1e6, epsilon=0.25), [[0], [1], [2], [3]], [0, 0, 0, 0.375])
    for b in (0.125, 0.25):
        assert audit(tube, Candidate(dual_coef=[0] * 4, b=b), tol=1e-12)
    assert audit(tube, Candidate(dual_coef=[-1e-12, 0, 0, 2e-12]))
    assert audit(tube, Candidate(w=[0], b=0.26)).codes == ("intercept_wrong",)
    assert not audit(tube, Candidate(w=[0.05], b=0.1))  # it too holds every target


def test_a_wide_kernel_does_not_pass_every_feasible_alpha():
    wide = posed(ONE_CLASS, kernel=svmqp.Gaussian(gamma=1e-5))
    assert audit(wide, Candidate(alpha=[0.3, 0.6, 0.4, 0.5, 0.45] * 6)).codes == ("not_converged",)


@pytest.mark.parametrize("value", [np.nan, 1e300, 0])
@pytest.mark.parametrize("machine", [NU_SVC, SVDD], ids=repr)
def test_wild_numbers_are_findings(machine, value):
    report = audit(posed(machine, kernel=GAUSSIAN), Candidate(dual_coef=[value] * 30, b=value))
    assert not report.passed and report.codes


@pytest.mark.parametrize(
    ("machine", "make", "message"),
    [
        (SVR, lambda: Candidate(alpha=[0] * 30), "no sign"),
        (SVR, lambda: Candidate(alpha=np.zeros((30, 2))), "the pair"),
        (SVR, lambda: Candidate(rho=1), "empty"),
        (SVR, lambda: svm.SVC().fit(X, LABELS), "is a classifier"),
        (SVR, lambda: svm.OneClassSVM().fit(X), "is a novelty detector"),
        (NU_SVC, lambda: svmqp.solve(posed(SVR)), "is a regressor"),
        (ONE_CLASS, lambda: Candidate(b=1, rho=1), "means b = -1"),
    ],
)
def test_unusable_candidate(machine, make, message):
    with pytest.raises(svmqp.InputError, match=message):
        audit(posed(machine), make())
