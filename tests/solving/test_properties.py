"""Changes to a problem that must not change its answer."""

import math

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from support import KERNELS, SIDES, blobs, formulate, recomputed_objectives

import svmqp

seeds = st.integers(0, 10**6)
costs = st.sampled_from([1e-6, 0.01, 1.0, 100.0])
kernels, sides = st.sampled_from(KERNELS), st.sampled_from(SIDES)


@st.composite
def problems(draw):
    """Half of them are on a coarse grid, which gives ties and duplicates."""
    X, y = blobs(draw(st.integers(2, 40)), draw(st.integers(1, 5)), seed=draw(seeds))
    return np.round(X) if draw(st.booleans()) else X, y


def f(X, y, C, side="dual", at=None, **options):
    s = svmqp.solve(formulate(side, X, y, C, **options))
    return s.decision_function(X if at is None else at)


@given(problems(), costs, kernels)
def test_primal_agrees_with_dual(problem, C, kernel):
    a, b = (svmqp.solve(formulate(side, *problem, C, kernel=kernel)) for side in SIDES)
    assert svmqp.compare(a, b, tol=1e-9).agree


@given(problems(), costs, kernels, sides, seeds)
def test_row_order(problem, C, kernel, side, seed):
    X, y = problem
    order = np.random.default_rng(seed).permutation(len(y))
    shuffled = f(X[order], y[order], C, side, at=X, kernel=kernel)
    assert_allclose(shuffled, f(X, y, C, kernel=kernel), atol=1e-8)


@given(problems(), costs, kernels, sides)
def test_swapping_labels_negates_f(problem, C, kernel, side):
    X, y = problem
    assert_allclose(f(X, -y, C, side, kernel=kernel), -f(X, y, C, kernel=kernel), atol=1e-8)


@given(problems(), costs, st.sampled_from([KERNELS[0], *KERNELS[2:]]), sides)
def test_shifting_X(problem, C, kernel, side):
    X, y = problem
    assert_allclose(f(X + 4096, y, C, side, kernel=kernel), f(X, y, C, kernel=kernel), atol=1e-8)


@given(problems(), costs, kernels, seeds, st.sampled_from([None, "balanced", {1: 3}]))
def test_weights_equal_repeated_rows(problem, C, kernel, seed, class_weight):
    X, y = problem
    counts = np.append([1, 2], np.random.default_rng(seed).integers(0, 4, len(y) - 2))
    options = {"kernel": kernel, "class_weight": class_weight}
    repeated = f(X.repeat(counts, axis=0), y.repeat(counts), C, at=X, **options)
    assert_allclose(f(X, y, C, sample_weight=counts, **options), repeated, atol=1e-8)


@given(seeds, kernels, sides, st.sampled_from([1e5, 1e12]))
def test_large_C_is_the_hard_margin(seed, kernel, side, C):
    X, y = blobs(20, gap=5, seed=seed)
    soft, hard = (svmqp.solve(formulate(side, X, y, c, kernel=kernel)) for c in (C, None))
    assert svmqp.compare(soft, hard, tol=1e-9).agree
    assert_allclose(recomputed_objectives(soft, X, y, C), hard.dual_objective, rtol=1e-11)


@given(seeds, costs, sides)
def test_degree_two_is_its_explicit_map(seed, C, side):
    X, y = blobs(30, 2, seed=seed)
    lifted = np.column_stack([X**2, math.sqrt(2) * X[:, 0] * X[:, 1]])
    assert_allclose(svmqp.Polynomial(2).features(X), lifted)
    assert_allclose(f(X, y, C, side, kernel=svmqp.Polynomial(2)), f(lifted, y, C), atol=1e-8)
    by_gram = f((X @ X.T) ** 2, y, C, side, kernel=svmqp.Precomputed())
    assert_allclose(by_gram, f(lifted, y, C), atol=1e-8)


@given(problems(), costs, kernels, sides)
def test_sparse_is_dense(problem, C, kernel, side):
    X, y = problem
    sparse = f(sp.coo_matrix(X), y, C, side, kernel=kernel)
    assert_allclose(sparse, f(X, y, C, kernel=kernel), atol=1e-8)


@given(seeds, costs, sides)
def test_columns_on_any_scale(seed, C, side):
    X, y = blobs(80, 6, seed=seed)
    X = X * 10.0 ** np.random.default_rng(seed).integers(-3, 7, size=6)
    primal, dual = recomputed_objectives(svmqp.solve(formulate(side, X, y, C)), X, y, C)
    assert primal == pytest.approx(dual, rel=1e-11)
