"""An audit states as fact only what the answer and the model's settings support."""

import numpy as np
import pytest
from planted_faults import outcome
from sklearn import svm
from support import blobs, svmutil

import svmqp
from svmqp import Candidate, audit, machines

X, Y = blobs(30)


@pytest.mark.parametrize("seed", [70011, 70016, 70063, 70114])
def test_causes_that_fit_equally_are_alternatives(seed):
    found = outcome(seed, 1)
    assert found.codes == ("ambiguous",) and found.offered and not found.misnamed


def test_one_fault_is_preferred_to_two():
    assert outcome(70050, 1).codes == ("wrong_kernel_scale",)


def test_an_ambiguous_finding_has_each_value():
    """While no α is on its bound, the Huber hinge depends only on δ/C."""
    ours, theirs = (svmqp.Dual(machines.HuberHinge(C=1, delta=d), X, Y) for d in (20.0, 40.0))
    (finding,) = audit(ours, svmqp.solve(theirs)).findings
    assert finding.causes == ("wrong_C", "wrong_delta")
    one, other = (each["details"] for each in finding.details["alternatives"])
    assert [one["C"], other["delta"]] == pytest.approx([0.5, 40], rel=1e-4)


@pytest.mark.parametrize(
    ("kind", "stated", "fitted", "posed"),
    [
        (svm.SVC, {"kernel": "linear", "C": 1}, {"C": 0.1}, {}),
        (svm.SVC, {"_gamma": 0.5}, {"gamma": 2}, {"kernel": svmqp.Gaussian(gamma=0.5)}),
        (svm.LinearSVC, {"loss": "hinge"}, {"loss": "squared_hinge"}, {"intercept": "penalized"}),
        (
            svm.LinearSVC,
            {"fit_intercept": True},
            {"fit_intercept": False},
            {"intercept": "penalized", "loss": "squared_hinge"},
        ),
    ],
)
def test_settings_that_match_rule_out_their_rivals(kind, stated, fitted, posed):
    model = kind(tol=1e-8, **{k: v for k, v in (stated | fitted).items() if k[0] != "_"})
    vars(model.fit(X + 1, Y)).update(stated)
    report = audit(svmqp.SoftMarginPrimal(X + 1, Y, **posed), model)
    rivals = {"wrong_C", "wrong_kernel_scale", "wrong_kernel", "squared_hinge", "no_intercept"}
    assert not report and not rivals & {code for f in report.findings for code in f.causes}


@pytest.mark.parametrize("C", [1.0005, 0.9995, 1.00005])
def test_float32_is_not_blamed_for_another_C(C):
    model = svm.SVC(kernel="linear", C=C, tol=1e-8).fit(X, Y)
    codes = audit(svmqp.SoftMarginPrimal(X, Y), model).codes
    assert "wrong_C" in codes and "float32_kernel" not in codes


@pytest.mark.parametrize("intercept", ["free", "none", "penalized"])
@pytest.mark.parametrize("name", ["dual_coef", "expansion"])
def test_b_means_the_same_in_every_form(name, intercept):
    problem = svmqp.SoftMarginPrimal(X + 1, Y, kernel=svmqp.Linear(offset=3), intercept=intercept)
    s = svmqp.solve(problem)
    for posed in (problem, problem.modify()):
        for b in [s.b, *[0.0, -1.2e-16] * (intercept == "none")]:
            assert audit(posed, Candidate(**{name: s.dual_coef}, b=b), tol=1e-7, diagnose=False)
        assert not audit(posed, Candidate(**{name: s.dual_coef}, b=s.b + 1), diagnose=False)


def test_no_cause_is_suggested_where_none_was_sought():
    problem = svmqp.SoftMarginPrimal(X, Y)
    for posed in (problem, problem.modify()):
        assert audit(posed, Candidate(w=np.zeros(X.shape[1])), diagnose=False).codes == (
            "undiagnosed",
        )


@pytest.mark.parametrize("options", ["-q", "-q -t 0"])
def test_a_model_of_one_class_is_refused(options):
    model = svmutil.svm_train(np.zeros(30), X, options)
    with pytest.raises(svmqp.InputError, match="one class"):
        svmqp.audit_model(model, X, np.zeros(30))
    with pytest.raises(svmqp.InputError, match="one class"):
        audit(svmqp.SoftMarginPrimal(X, Y), model)
