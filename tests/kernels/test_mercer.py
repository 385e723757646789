"""Gram matrices that meet Mercer's condition only up to rounding, or only where Σβ = 0."""

import numpy as np
import pytest
from pytest import approx
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import additive_chi2_kernel
from sklearn.preprocessing import KernelCenterer

import svmqp
from svmqp import machines

GIVEN = svmqp.Precomputed()
X = np.random.default_rng(0).normal(size=(40, 3))
X[7] = X[3]
Y = X[:, 0] + X[:, 1] ** 2 > 1


def solved(rows, kernel=None, side=svmqp.KernelDual, **options):
    return svmqp.solve(side(rows, Y, kernel=kernel, **options))


def distance(A, B):
    return -cdist(A, B)


def anchored(A, B):
    """Positive semidefinite, with the α and f of `distance`."""
    return np.linalg.norm(A, axis=1)[:, None] + np.linalg.norm(B, axis=1) - cdist(A, B)


@pytest.mark.parametrize("side", [svmqp.KernelDual, svmqp.SoftMarginPrimal])
def test_a_float32_gram_matrix(side, tmp_path):
    K = X.astype(np.float32) @ X.astype(np.float32).T
    s, exact = solved(K, GIVEN, side), solved(X)
    assert s.decision_function(K) == approx(exact.decision_values, abs=1e-3)
    assert "rounding" in s.assumptions[0] and s.assumptions[0][:20] in str(s)
    assert not exact.assumptions and svmqp.certify(s).relative_gap < 1e-8
    s.save(tmp_path / "s.npz")
    again = svmqp.load(tmp_path / "s.npz")
    assert again.status == "optimal" and again.assumptions == s.assumptions


def test_a_centred_gram_matrix():
    K = KernelCenterer().fit_transform((X + 100) @ (X + 100).T)
    assert solved(K, GIVEN).decision_function(K) == approx(solved(X).decision_values, abs=1e-6)


def test_additive_chi2():
    s = svmqp.solve(svmqp.KernelDual([[1.0, 0], [0, 1]], [0, 1], 10, kernel=additive_chi2_kernel))
    assert s.alpha == approx([0.5, 0.5]) and s.b == approx(0) and "Σβ = 0" in s.assumptions[0]


@pytest.mark.parametrize("side", [svmqp.Dual, svmqp.Primal])
@pytest.mark.parametrize(
    "machine", [machines.CSVC(C=3), machines.NuSVC(nu=0.3), machines.EpsilonSVR(C=3)], ids=repr
)
def test_a_kernel_that_is_semidefinite_where_the_sum_is_zero(side, machine):
    s, same = (svmqp.solve(side(machine, X, Y, kernel=k)) for k in (distance, anchored))
    assert s.decision_function(X + 1) == approx(same.decision_function(X + 1), abs=1e-8)
    assert distance(X, X) @ s.dual_coef + s.b == approx(same.decision_values, abs=1e-8)
    proof = svmqp.certify(s)
    # The repeated row makes K singular, so the upper bound allows for a negative eigenvalue.
    assert proof.lower == approx(same.dual_objective, rel=1e-12) and proof.relative_gap < 1e-7


def test_squared_distances_have_a_dual_but_no_features():
    K = -cdist(X, X, "sqeuclidean") / 2
    s = solved(K, GIVEN)
    assert K @ s.dual_coef + s.b == approx(solved(X).decision_values, abs=1e-8)
    with pytest.raises(svmqp.NotApplicableError, match="centre"):
        _ = s.w_features


def test_the_sum_must_be_zero():
    with pytest.raises(svmqp.InputError, match="free intercept"):
        solved(X, distance, intercept="none")
    with pytest.raises(svmqp.InputError, match="OneClass"):
        svmqp.Dual(machines.OneClass(nu=0.5), X, kernel=distance)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("K", [np.tanh(X @ X.T - 1), X @ X.T - 1e-3 * np.eye(40)])
def test_an_indefinite_matrix_is_refused(K, dtype):
    with pytest.raises(svmqp.InputError, match=r"indefinite.*another problem"):
        solved(K.astype(dtype), GIVEN)


def test_the_ridge_does_not_make_rows_separable():
    K = X.astype(np.float32) @ X.astype(np.float32).T
    assert not svmqp.is_separable(X, Y)
    for C in (1e7, np.inf):
        with pytest.raises(svmqp.ConvergenceError, match="rounding"):
            solved(K, GIVEN, C=C)
    with pytest.raises(svmqp.ConvergenceError, match="rounding"):
        svmqp.is_separable(K, Y, kernel=GIVEN)


@pytest.mark.parametrize("machine", [machines.OneClass(nu=0.3), machines.SVDD(C=0.1)], ids=repr)
def test_detectors_on_a_float32_gram_matrix(machine):
    rows = (X + 3).astype(np.float32)
    s = svmqp.solve(svmqp.Dual(machine, rows @ rows.T, kernel=GIVEN))
    exact = svmqp.solve(svmqp.Dual(machine, rows))
    assert s.assumptions and s.decision_values == approx(exact.decision_values, abs=1e-3)


def test_a_dual_cannot_drop_the_sum_that_its_kernel_needs():
    with pytest.raises(svmqp.InputError, match="must keep its sums"):
        svmqp.KernelDual(X, Y, kernel=distance).modify(drop="balance")


def test_working_sets_on_a_repaired_kernel():
    rows = np.random.default_rng(1).normal(size=(1200, 3))
    labels = rows[:, 0] + rows[:, 1] ** 2 > 1
    found, same = (
        svmqp.solve(svmqp.KernelDual(rows, labels, kernel=k)) for k in (distance, anchored)
    )
    assert found.decision_function(X) == approx(same.decision_function(X), abs=1e-9)


def test_rounding_that_decides_the_objective_is_refused():
    far, tube = X + 30, machines.EpsilonSVR(epsilon=1e-3)
    dual = svmqp.Dual(tube, (far @ far.T).astype("f4"), X[:, 0] + X[:, 1] ** 2 / 100, kernel=GIVEN)
    with pytest.raises(svmqp.ConvergenceError, match="rounding"):
        svmqp.solve(dual)
    with pytest.raises(svmqp.InputError, match="float64"):
        svmqp.KernelDual((-cdist(X, X, "sqeuclidean")).astype("f4"), Y, kernel=GIVEN)


@pytest.mark.parametrize("constant", [-1e12, 1e4, 1e8, 1e12])
def test_a_constant_does_not_excuse_a_negative_eigenvalue(constant):
    with pytest.raises(svmqp.InputError, match="indefinite"):
        solved(np.tanh(X @ X.T - 1) + constant, GIVEN, C=1e-3)


@pytest.mark.parametrize("constant", [1e4, 1e7])
def test_a_constant_changes_no_decision_value(constant):
    s = solved(X @ X.T + constant, GIVEN)
    assert s.decision_values == approx(solved(X).decision_values, abs=1e-5)


@pytest.mark.parametrize("row", range(0, 130, 9))
def test_a_callable_is_tested_on_every_row(row, monkeypatch):
    monkeypatch.setattr("svmqp.kernels.given.MERCER_ROWS", 20)
    monkeypatch.setattr("svmqp.kernels.given.FURTHER_ROWS", 8)
    rows = np.random.default_rng(0).normal(size=(130, 3)) * [1, 1, 0]
    rows[row, 2] = 0.1
    with pytest.raises(svmqp.InputError, match="indefinite"):
        svmqp.KernelDual(rows, rows[:, 0] > 0, kernel=lambda A, B: (A * [1, 1, -1]) @ B.T)


def test_a_test_in_blocks_is_stated_as_an_assumption(monkeypatch):
    monkeypatch.setattr("svmqp.kernels.given.MERCER_ROWS", 20)
    rows = np.random.default_rng(0).normal(size=(30, 2))
    s = svmqp.solve(svmqp.KernelDual(rows, rows[:, 0] > 0, kernel=lambda A, B: A @ B.T))
    assert "each block" in s.assumptions[0]
