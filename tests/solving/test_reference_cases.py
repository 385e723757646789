"""Answers that svmqp did not compute: exact ones, proven bounds and published figures."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import (
    OPTIMA,
    SIDES,
    SMALL,
    as_dense,
    case_id,
    dataset,
    formulate,
    formulate_case,
    recomputed_objectives,
)

import svmqp

both_sides = pytest.mark.parametrize("side", SIDES)


@both_sides
@pytest.mark.parametrize("case", SMALL, ids=case_id)
def test_small_case(case, side):
    expected, formulation = case["expected"], formulate_case(side, case)
    if expected["status"] == "not_separable":
        with pytest.raises(svmqp.NotSeparableError) as caught:
            svmqp.solve(formulation)
        assert caught.value.witness.tolist() == expected["witness"]
        return
    s = svmqp.solve(formulation)
    assert_allclose([s.primal_objective, s.dual_objective], expected["objective"], rtol=1e-12)
    assert_allclose(s.b_interval, expected["b_interval"], rtol=1e-12, atol=1e-12)
    assert s.b == pytest.approx(np.mean(expected["b_interval"]), rel=1e-12, abs=1e-12)
    assert s.alpha_unique == expected["alpha_unique"]
    if "w" in expected:
        assert_allclose(s.w, expected["w"], atol=1e-12 * np.abs(expected["w"]).max())
    if expected["alpha_unique"]:
        assert_allclose(s.alpha, expected["alpha"], rtol=1e-9)
        assert s.support.tolist() == expected["support"]


@both_sides
@pytest.mark.parametrize("case", OPTIMA, ids=case_id)
def test_proven_optimum(case, side):
    X, y = dataset(case["data"])
    s = svmqp.solve(formulate_case(side, case))
    assert_allclose(recomputed_objectives(s, X, y, case["C"]), case["lower"], rtol=1e-11)
    assert_allclose([s.primal_objective, s.dual_objective], case["lower"], rtol=1e-11)
    assert s.w_norm**2 == pytest.approx(case["w_norm_squared"], rel=1e-9)


@both_sides
def test_xor(side):
    X, y = [[1, 1], [1, -1], [-1, 1], [-1, -1]], [-1, 1, 1, -1]
    s = svmqp.solve(formulate(side, X, y, None, kernel=svmqp.Polynomial(2, offset=1)))
    assert_allclose([*s.alpha, s.primal_objective, s.b], [1 / 8] * 4 + [1 / 4, 0], atol=1e-14)


def test_libsvm_faq():
    X, y = dataset("heart_scale")
    s = svmqp.solve(svmqp.KernelDual(X, y, kernel=svmqp.Gaussian(gamma=1 / 13)))
    assert (round(s.dual_objective, 4), len(s.support), sum(s.alpha == 1)) == (100.8773, 132, 107)


@pytest.mark.parametrize(
    ("kernel", "C", "error"),
    [
        (svmqp.Linear(), 1e4, 0.27),
        (svmqp.Polynomial(4, offset=1), 1, 0.18),
        (svmqp.Gaussian(gamma=1), 1, 0.16),
    ],
)
def test_elements_of_statistical_learning(kernel, C, error):
    X, y = dataset("mixture.csv")
    s = svmqp.solve(svmqp.KernelDual(X, y, C, kernel=kernel))
    assert np.mean(s.predict(X) != y) == pytest.approx(error)
    if C == 1e4:
        assert round(100 * len(s.support) / len(y)) == 62


@both_sides
def test_mixture_without_a_free_row(side):
    s = svmqp.solve(formulate(side, *dataset("mixture.csv"), 0.01))
    assert "free" not in s.roles
    assert_allclose(s.b_interval, [-0.275025, -0.274189], atol=5e-7)


def test_hsu_chang_lin_guide():
    (X, y), (Z, labels) = dataset("svmguide1"), dataset("svmguide1.t")
    X, Z = as_dense(X), as_dense(Z)
    X, Z = (2 * (A - X.min(axis=0)) / np.ptp(X, axis=0) - 1 for A in (X, Z))
    s = svmqp.solve(svmqp.KernelDual(X, y, 2, kernel=svmqp.Gaussian(gamma=2)))
    assert np.mean(s.predict(Z) == labels) == 0.96875
