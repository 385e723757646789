"""What a failed audit blames, and what it must not."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from support import blobs, dataset

import svmqp
from svmqp import Candidate, audit, machines
from svmqp.oracle.candidate import Finding

X, Y = blobs(30)
X = X + 1
CUBIC = svmqp.Polynomial(3, gamma=0.3, offset=1)
DUAL = svmqp.KernelDual(X, Y, kernel=CUBIC)


def answer(problem, **changes):
    s = svmqp.solve(problem)
    return Candidate(**{"dual_coef": s.dual_coef, "b": s.b} | changes)


def test_a_linear_kernel_has_no_width_to_blame():
    dual = svmqp.KernelDual([[0], [1], [2], [6]], [-1, -1, 1, 1], C=0.01)
    assert audit(dual, Candidate(alpha=[0, 0.01, 0.01, 0])).codes == ("not_converged",)


def test_ignored_class_weights_are_named():
    X, y = dataset("heart_scale")
    plain = svmqp.solve(svmqp.SoftMarginPrimal(X, y))
    weighted = svmqp.SoftMarginPrimal(X, y, class_weight={1: 5})
    assert audit(weighted, Candidate(w=plain.w, b=plain.b)).codes == ("weights_ignored",)


@pytest.mark.parametrize("machine", [machines.OneClass(nu=0.3), machines.SVDD(C=0.1)], ids=repr)
def test_the_uniform_start_is_blamed_on_no_parameter(machine):
    dual = svmqp.Dual(machine, X, kernel=svmqp.Gaussian(gamma=0.5))
    alpha = np.full(30, svmqp.solve(dual).alpha.mean())
    assert audit(dual, Candidate(alpha=alpha)).codes == ("not_converged",)


@pytest.mark.parametrize(
    ("kernel", "code", "details"),
    [
        (replace(CUBIC, degree=2), "wrong_degree", {"degree": 2}),
        (replace(CUBIC, offset=0), "wrong_offset", {"offset": 0}),
        (replace(CUBIC, offset=2.5), "wrong_offset", {"offset": pytest.approx(2.5)}),
        (svmqp.Linear(), "wrong_kernel", {"kernel": repr(svmqp.Linear())}),
    ],
    ids=str,
)
def test_the_kernel_that_fits(kernel, code, details):
    (finding,) = audit(DUAL, answer(svmqp.KernelDual(X, Y, kernel=kernel))).findings
    assert (finding.code, finding.details) == (code, details)


def test_alpha_on_other_rows():
    s = svmqp.solve(DUAL)
    shifted = Candidate(alpha=s.alpha[s.support], support=(s.support + 1) % 30, b=s.b)
    (finding,) = audit(DUAL, shifted).findings
    assert (finding.code, finding.details) == ("support_off_by_one", {"shift": 1})
    assert audit(DUAL, Candidate(alpha=s.alpha[::-1], b=s.b)).codes == ("row_order",)
    with pytest.raises(svmqp.InputError, match="Subtract 1"):
        audit(DUAL, Candidate(alpha=s.alpha, support=np.arange(1, 31)))


def test_two_faults_at_once():
    other = svmqp.KernelDual(X, Y, 0.05, kernel=replace(CUBIC, degree=2))
    assert audit(DUAL, answer(other)).codes == ("wrong_C", "wrong_degree")
    other = svmqp.KernelDual(X, Y, kernel=replace(CUBIC, degree=2))
    negated = answer(other, b=-svmqp.solve(other).b)
    assert audit(DUAL, negated).codes == ("wrong_degree", "intercept_sign")


def test_settings_are_neither_repeated_nor_contradicted(monkeypatch):
    def codes(candidate, *declared):
        read = candidate, [Finding(code, "") for code in declared]
        monkeypatch.setattr("svmqp.oracle.auditing.audit_terms.as_candidate", lambda *_: read)
        report = audit(DUAL, "a model")
        assert not report.passed
        return report.codes

    quadratic = answer(svmqp.KernelDual(X, Y, kernel=replace(CUBIC, degree=2)))
    assert codes(answer(DUAL), "wrong_C") == ("wrong_C",)
    assert codes(Candidate(alpha=0 * Y), "wrong_penalty") == ("wrong_penalty",)
    assert codes(quadratic, "wrong_degree") == ("wrong_degree",)
    assert codes(quadratic, "wrong_kernel") == ("wrong_kernel",)
    assert codes(quadratic, "wrong_C") == ("wrong_C", "wrong_degree")


def test_the_budget_cuts_the_search_short_and_says_so(monkeypatch):
    def hurried(candidate, readings):
        # This clock gains 1,000 seconds whenever it is read.
        monkeypatch.setattr(
            "svmqp.oracle.causes.hypothesis.perf_counter", itertools.count(0, 1000).__next__
        )
        report = audit(DUAL, candidate, diagnose=1000 * readings)
        return report.codes, "diagnosis" in str(report) and "cut short" in report.not_checked[-1]

    quadratic = answer(svmqp.KernelDual(X, Y, kernel=replace(CUBIC, degree=2)))
    assert hurried(quadratic, 2) == (("not_converged",), True)
    assert hurried(quadratic, 10**6) == (("wrong_degree",), False)
    assert hurried(answer(DUAL), 1) == ((), False)
