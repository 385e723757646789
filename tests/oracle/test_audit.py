import json
import math

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.svm import SVC, LinearSVC
from support import KERNELS, blobs, dataset

import svmqp
from svmqp import Candidate, audit

X, Y = blobs(80)
X += 1
PRIMAL = svmqp.SoftMarginPrimal(X, Y)


@pytest.mark.parametrize("parts", ["w", "b", "alpha", "w b", "b alpha", "w alpha", "w b alpha"])
@pytest.mark.parametrize("intercept", ["free", "none", "penalized"])
@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
@pytest.mark.parametrize("kernel", [KERNELS[0], svmqp.Linear(gamma=2, offset=3)], ids=repr)
def test_any_part_of_the_optimum_passes(parts, intercept, loss, kernel):
    primal = svmqp.SoftMarginPrimal(X, Y, kernel=kernel, loss=loss, intercept=intercept)
    s = svmqp.solve(primal, strategy="working_set")
    report = audit(
        primal, Candidate(**{part: getattr(s, part) for part in parts.split()}), tol=1e-9
    )
    assert report.passed and not report.findings, str(report)
    assert (report.dual_suboptimality is None) == ("alpha" not in parts)
    assert any(text.startswith("b:") for text in report.not_checked) == ("b" not in parts.split())


def test_another_optimal_b_or_alpha_is_no_fault():
    interval = svmqp.SoftMarginPrimal([[0], [1], [2], [6]], [-1, -1, 1, 1], 0.01)
    for b in (-1, 0.58):
        report = audit(interval, Candidate(w=[0.07], b=b), tol=1e-12)
        assert report.passed and len(report.prediction_differences) == 0
    assert audit(interval, Candidate(w=[0.07], b=1.5)).codes == ("intercept_wrong",)
    square = svmqp.KernelDual([[0, 0], [0, 2], [2, 0], [2, 2]], [-1, -1, 1, 1], 10)
    report = audit(square, Candidate(alpha=[0.5, 0.5], support=[0, 2], b=-1), tol=1e-12)
    assert report.passed and len(report.support_missing) == 0


def test_libsvm_far_from_the_origin():
    X, y = [[5000], [5001], [5003], [5004]], [-1, -1, 1, 1]
    report = audit(svmqp.SoftMarginPrimal(X, y), SVC(kernel="linear").fit(X, y))
    assert report.codes == ("float32_kernel",)
    assert (report.w_distance, report.primal_suboptimality) == pytest.approx((1, 3))
    with pytest.raises(AssertionError, match="float32"):
        report.raise_if_failed()


def test_libsvm_on_unscaled_data():
    X, y = dataset("sklearn:breast_cancer")
    report = audit(svmqp.SoftMarginPrimal(X, y), SVC(kernel="linear").fit(X, y))
    assert report.codes == ("float32_kernel",) and report.primal_suboptimality > 0.01
    assert len(report.worst_rows["complementarity_margin"]) == 5
    assert json.loads(json.dumps(report.to_dict()))["findings"][0]["code"] == "float32_kernel"


def test_default_liblinear_is_explained_by_its_numbers_alone():
    model = LinearSVC().fit(X, Y)
    for candidate in (model, Candidate(w=model.coef_, b=model.intercept_)):
        assert set(audit(PRIMAL, candidate).codes) == {"squared_hinge", "penalized_intercept"}
    own = svmqp.SoftMarginPrimal(X, Y, loss="squared_hinge", intercept="penalized")
    assert audit(own, model, tol=1e-6).passed


@pytest.mark.parametrize("form", [np.asarray, sp.csr_matrix])
def test_svc_with_zero_weights_and_text_labels(form):
    weights, labels = np.arange(80) % 3, np.where(Y > 0, "yes", "no")
    model = SVC(gamma=0.5, tol=1e-6).fit(form(X), labels, weights)
    dual = svmqp.KernelDual(X, labels, kernel=KERNELS[2], sample_weight=weights)
    assert audit(dual, model, tol=1e-5).passed


@pytest.mark.parametrize("C", [0.03, 40])
def test_the_C_that_fits(C):
    other = svmqp.solve(svmqp.SoftMarginPrimal(X, Y, C))
    by_alpha = audit(PRIMAL, Candidate(alpha=other.alpha), tol=1e-6).findings[0]
    assert (by_alpha.code, by_alpha.details["C"]) == ("wrong_C", pytest.approx(C))
    by_plane = audit(PRIMAL, Candidate(w=other.w, b=other.b), tol=1e-6).findings[0]
    assert svmqp.solve(svmqp.KernelDual(X, Y, by_plane.details["C"])).w == pytest.approx(other.w)


def test_a_small_fault_under_a_large_C_is_not_blamed_on_C():
    primal = svmqp.SoftMarginPrimal(*blobs(gap=4), C=1e4)
    s = svmqp.solve(primal)
    noise = 1e-5 * np.random.default_rng(0).normal(size=3)
    assert audit(primal, Candidate(w=s.w * (1 - 1e-4) + noise, b=s.b)).codes == ("not_converged",)


def test_slips_in_assembling_the_answer():
    s = svmqp.solve(PRIMAL)
    assert audit(PRIMAL, s) and not audit(PRIMAL, Candidate(w=[0, 0, 0]))
    assert audit(PRIMAL, Candidate(alpha=s.alpha * Y)).codes == ("alpha_signed",)
    assert audit(PRIMAL, Candidate(w=s.w / 2, b=s.b, alpha=s.alpha)).codes == ("w_inconsistent",)


def test_settings_do_not_hide_another_fault():
    model = LinearSVC(C=0.01).fit(X, Y)
    assert set(audit(PRIMAL, model).codes) == {"wrong_C", "squared_hinge", "penalized_intercept"}


def test_rounding_noise_is_not_blamed_on_float32():
    case = svmqp.testing.cases("unbalanced")[0]
    other = svmqp.solve(svmqp.KernelDual(case.X, case.y, intercept="none"))
    assert "no_intercept" in audit(case.formulation, Candidate(alpha=other.alpha, b=0)).codes


def test_a_reference_short_of_full_precision_will_do():
    far = svmqp.SoftMarginPrimal(X + 1e8, Y)
    assert audit(far, Candidate(w=svmqp.solve(PRIMAL).w))


def test_the_gamma_that_fits():
    report = audit(svmqp.KernelDual(X, Y, kernel=KERNELS[2]), SVC(gamma=0.11).fit(X, Y))
    assert report.codes == ("wrong_kernel_scale",)
    assert report.findings[0].details["gamma"] == pytest.approx(0.11, rel=0.01)


def test_a_shrunken_hard_margin_plane_is_infeasible():
    hard = svmqp.HardMarginPrimal(*blobs(gap=4))
    s = svmqp.solve(hard)
    assert "margin_violated" in audit(hard, Candidate(w=s.w / 2, b=s.b / 2)).codes


@pytest.mark.parametrize("value", [math.nan, math.inf, 1e300])
@pytest.mark.parametrize("kernel", KERNELS[:3:2], ids=repr)
def test_wild_numbers_are_findings(value, kernel):
    report = audit(svmqp.KernelDual(X, Y, kernel=kernel), Candidate(alpha=[value] * 80, b=value))
    assert not report.passed and "FAILED" in str(report)
    assert math.isfinite(value) or report.codes == ("non_finite",)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Candidate(), "empty"),
        (lambda: Candidate(w=[1]), "3 entries"),
        (lambda: Candidate(alpha=[1], support=[80]), "from 0 to 79"),
        (lambda: Candidate(alpha=Y, dual_coef=Y), "exactly one"),
        (lambda: SVC(), "fitted"),
        (lambda: SVC().fit(X, Y), "one kernel"),
        (lambda: SVC(kernel="linear").fit(X, Y + 1), "same two labels"),
        (lambda: SVC(kernel="linear").fit(2 * X, Y), "same X"),
    ],
)
def test_unusable_candidate(make, message):
    with pytest.raises(svmqp.InputError, match=message):
        audit(PRIMAL, make())
