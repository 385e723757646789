from dataclasses import replace
from fractions import Fraction

import flint
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import KERNELS, OPTIMA, SMALL, blobs, case_id, dataset, formulate, formulate_case

import svmqp
from svmqp.solving.answers import TermsAnswer
from svmqp.terms.check.evaluation import Evaluation

RATIONAL = [KERNELS[0], svmqp.Linear(gamma=2, offset=3), KERNELS[1], KERNELS[4]]
losses = st.sampled_from(["hinge", "squared_hinge"])
intercepts = st.sampled_from(["free", "none", "penalized"])


def is_quick(case):
    """A proof over thousands of rows takes long, unless the features are explicit."""
    return case["data"] != "a5a" and "svmguide1-gaussian" not in case_id(case)


@pytest.mark.parametrize("case", list(filter(is_quick, OPTIMA)), ids=case_id)
def test_bounds_overlap_the_proven_ones(case):
    proof = svmqp.certify(svmqp.solve(formulate_case("dual", case)))
    assert proof.lower <= case["upper"] and case["lower"] <= proof.upper
    assert 0 < proof.relative_gap < 1e-12
    assert proof.w_distance < 1e-6 * case["upper"] ** 0.5


@settings(max_examples=60)
@given(
    st.integers(0, 10**6),
    st.sampled_from(RATIONAL),
    st.sampled_from([1e-3, 1.0, None]),
    losses,
    intercepts,
    st.sampled_from([0, 1e-15, 1e-6, 0.1, 100]),
)
def test_a_poor_solution_gives_wide_bounds_never_false_ones(
    seed, kernel, C, loss, intercept, noise
):
    X, y = blobs(9, 2, gap=1 if C else 6, seed=seed)
    options = {"kernel": kernel, "loss": loss, "intercept": intercept}
    s = svmqp.solve(formulate("dual", X, y, C, sample_weight=[1, 2, 0, *[1] * 6], **options))
    truth, rng, point = svmqp.exact(s), np.random.default_rng(seed), s.evaluation.point
    moved = {
        k: v + noise * rng.normal(size=np.shape(v)) for k, v in vars(point).items() if v is not None
    }
    poor = svmqp.Solution(
        TermsAnswer(s.formulation, Evaluation.of(s.data, replace(point, **moved))), 1e-9
    )
    proof = svmqp.certify(poor)
    assert Fraction(proof.lower) <= truth.objective <= proof.upper
    assert noise or proof.relative_gap < 1e-12
    if isinstance(kernel, svmqp.Linear):
        apart = sum((Fraction(u) - v) ** 2 for u, v in zip(poor.w, truth.w, strict=True))
        assert apart <= proof.w_distance**2


@pytest.mark.parametrize(
    ("kernel", "loss", "words"),
    [
        (KERNELS[2], "hinge", "proven positive semidefinite"),
        (KERNELS[0], "hinge", "the dual's maximum"),
        (KERNELS[0], "squared_hinge", "in place of"),
    ],
)
def test_a_given_kernel_says_what_is_proven(kernel, loss, words):
    X, y = blobs()
    optimum = svmqp.solve(svmqp.KernelDual(X, y, kernel=kernel, loss=loss)).dual_objective
    before = flint.ctx.prec
    for rows, given_kernel in ((kernel(X), svmqp.Precomputed()), (X, lambda A, B: kernel(A, B))):
        proof = svmqp.certify(
            svmqp.solve(svmqp.KernelDual(rows, y, kernel=given_kernel, loss=loss))
        )
        assert words in proof.statement and words in str(proof)
        assert [proof.lower, proof.upper] == pytest.approx([optimum] * 2, rel=1e-10)
    assert flint.ctx.prec == before


@pytest.mark.parametrize(
    "case", [c for c in SMALL if "exact" in c and c["C"] not in (1e-6, 0.01)], ids=case_id
)
def test_exact_values(case):
    found, expected = svmqp.exact(svmqp.solve(formulate_case("primal", case))), case["exact"]
    assert found.objective == Fraction(expected["objective"])
    assert found.b == sum(map(Fraction, expected["b_interval"])) / 2
    for name in {"w", "alpha", "b_interval"} & set(expected):
        if name != "alpha" or case["expected"]["alpha_unique"]:
            assert getattr(found, name) == tuple(map(Fraction, expected[name]))


@pytest.mark.parametrize("case", [OPTIMA[0], OPTIMA[12], OPTIMA[18], OPTIMA[22]], ids=case_id)
def test_exact_on_real_data(case):
    found = svmqp.exact(svmqp.solve(formulate_case("dual", case)))
    assert Fraction(case["lower"]) <= found.objective <= Fraction(case["upper"])
    assert "objective" in str(found)


def test_exact_from_a_raw_answer():
    dual = svmqp.KernelDual(*blobs(20))
    assert svmqp.exact(svmqp.solve(dual, refine=False)).w == svmqp.exact(svmqp.solve(dual)).w


def test_refusals():
    X, y = dataset("sklearn:breast_cancer")
    for kernel, message in ((KERNELS[2], "Cauchy kernel"), (KERNELS[4], "up to")):
        with pytest.raises(svmqp.InputError, match=message):
            svmqp.exact(svmqp.solve(svmqp.KernelDual(X, y, kernel=kernel)))
    modified = svmqp.solve(svmqp.SoftMarginPrimal(*blobs()).modify())
    with pytest.raises(svmqp.NotApplicableError, match="modified"):
        svmqp.exact(modified)
