"""Wide sparse rows, as from text."""

import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from sklearn.preprocessing import normalize
from sklearn.svm import LinearSVC

import svmqp
from svmqp import machines
from svmqp.support.arrays import weighted_sum


def documents(n, words=3000):
    rng = np.random.default_rng(0)
    X = normalize(sp.random_array((n, words), density=30 / words, rng=rng, format="csr"))
    return X, X @ rng.normal(size=words) + 0.3 * rng.normal(size=n)


X, SCORES = documents(800)
Y = SCORES > 0.4


def names(solution):
    return [stage.name for stage in solution.stages]


@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
@pytest.mark.parametrize("intercept", ["penalized", "none"])
def test_against_liblinear(loss, intercept):
    s = svmqp.solve(svmqp.SoftMarginPrimal(X, Y, loss=loss, intercept=intercept))
    peer = LinearSVC(loss=loss, fit_intercept=intercept != "none", tol=1e-11, max_iter=10**5)
    assert names(s) == ["coordinate descent", "check"]
    assert_allclose(s.w, peer.fit(X, Y).coef_[0], atol=1e-8)


@pytest.mark.parametrize(
    ("machine", "y"),
    [
        *((machines.CSVC(C=C), Y) for C in (1e-3, 1, 1e3, np.inf)),
        (machines.CSVC(C=1e-3, loss="squared_hinge"), Y),
        (machines.NuSVC(nu=0.3), Y),
        (machines.HuberHinge(), Y),
        (machines.LeastSquares(), Y),
        (machines.EpsilonSVR(), SCORES),
        (machines.NuSVR(), SCORES),
        (machines.QuantileRegression(), SCORES),
        (machines.OneClass(), None),
        (machines.SVDD(C=0.01), None),
    ],
    ids=lambda value: repr(value) if isinstance(value, machines.Machine) else "",
)
def test_every_machine_agrees_with_its_dual_on_the_gram_matrix(machine, y):
    weights = np.arange(800) % 16
    s = svmqp.solve(svmqp.Primal(machine, X, y, sample_weight=weights))
    K, kernel = (X @ X.T).toarray(), svmqp.Precomputed()
    other = svmqp.solve(svmqp.Dual(machine, K, y, kernel=kernel, sample_weight=weights))
    assert names(s)[0] == "coordinate descent" and s.stages[0].iterations < 500
    assert s.primal_objective == pytest.approx(other.primal_objective, rel=1e-9)


def test_it_hands_over_on_unscaled_columns():
    rows = sp.hstack([X, 100 * np.random.default_rng(1).random((800, 2))])
    s = svmqp.solve(svmqp.SoftMarginPrimal(rows, Y, C=0.1))
    assert names(s)[:2] == ["coordinate descent", "Newton"] and s.status == "optimal"


def test_memory_follows_the_non_zeros():
    rows, scores = documents(6000, 20_000)
    svmqp.solve(svmqp.SoftMarginPrimal(X, Y))
    tracemalloc.start()
    svmqp.solve(svmqp.SoftMarginPrimal(rows, scores > 0))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100 * rows.nnz


def test_a_long_sparse_sum_is_rounded_once():
    weights = np.r_[np.full(50_000, 0.1), np.full(50_000, -0.1), 1e-9]
    assert weighted_sum(sp.csr_array(np.ones((len(weights), 1))), weights) == pytest.approx(
        1e-9, 1e-12
    )
