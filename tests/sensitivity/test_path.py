import math
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from support import KERNELS, blobs, dataset

import svmqp


def assert_matches_solve(X, y, C_min, C_max, count, **options):
    path = svmqp.regularization_path(svmqp.KernelDual(X, y, **options), C_min=C_min, C_max=C_max)
    rng = np.random.default_rng(0)
    inside = np.exp(rng.uniform(np.log(C_min), np.log(C_max), count))
    for C in [C_min, C_max, *inside, *rng.permutation(path.breakpoints)[:3]]:
        solved = svmqp.solve(svmqp.KernelDual(X, y, C, **options), strategy="working_set")
        assert svmqp.compare(path.at(C), solved, tol=1e-8).agree
    return path


@pytest.mark.parametrize("name", ["mixture.csv", "heart_scale", "a1a"])
@pytest.mark.parametrize(
    "kernel", [KERNELS[0], svmqp.Polynomial(2, offset=1), KERNELS[2]], ids=repr
)
def test_real_data(name, kernel):
    X, y = dataset(name)
    assert_matches_solve(X[:500], y[:500], 1e-3, 1e3, 6, kernel=kernel)


@given(
    st.integers(0, 10**6),
    st.sampled_from([*KERNELS, lambda A, B: A @ B.T]),
    st.sampled_from(["free", "free", "none", "penalized"]),
)
def test_ties_and_duplicates(seed, kernel, intercept):
    X, y = blobs(30, 2, seed=seed)
    weights = np.append([1, 1], np.random.default_rng(seed).integers(0, 3, 28))
    options = {"kernel": kernel, "intercept": intercept, "sample_weight": weights}
    assert_matches_solve(np.round(X), y, 1e-3, 100, 3, **options)


def test_by_hand():
    # w = 6C until the outer rows reach the margin, 1/2 while they leave, then 2C until it is 1.
    primal = svmqp.SoftMarginPrimal([[-2], [-1], [1], [2]], [0, 0, 1, 1])
    path = svmqp.regularization_path(primal, C_min=0.01, C_max=math.inf)
    assert_allclose(path.breakpoints, [1 / 12, 1 / 4, 1 / 2])
    assert path.changes == (
        ((0, "bounded", "free"), (3, "bounded", "free")),
        ((0, "free", "non_support"), (3, "free", "non_support")),
        ((1, "bounded", "free"), (2, "bounded", "free")),
    )
    assert_allclose([path.at(C).w[0] for C in (0.05, 0.2, 0.4, 99)], [0.3, 0.5, 0.8, 1])
    assert path.hard_margin_C == pytest.approx(0.5) and "0.5" in str(path)


@pytest.mark.parametrize("name", ["mixture.csv", "heart_scale"])
def test_w_is_linear_between_breakpoints_and_turns_at_each(name):
    path = svmqp.regularization_path(svmqp.KernelDual(*dataset(name)), 0.01, 10)
    ends = [0.01, *path.breakpoints, 10]
    w = np.array([path.at(C).w for C in ends])
    middles = [path.at((low + high) / 2).w for low, high in pairwise(ends)]
    assert_allclose(middles, (w[1:] + w[:-1]) / 2, atol=1e-11)
    slopes = np.diff(w, axis=0) / np.diff(ends)[:, None]
    assert np.linalg.norm(np.diff(slopes, axis=0), axis=1).min() > 1e-6
    assert all(path.changes)


@pytest.mark.parametrize("kernel", KERNELS, ids=repr)
def test_ends_in_the_hard_margin(kernel):
    X, y = blobs(40, gap=3)
    path = svmqp.regularization_path(svmqp.KernelDual(X, y, kernel=kernel), C_max=math.inf)
    hard = svmqp.solve(svmqp.HardMarginPrimal(X, y, kernel=kernel))
    assert path.hard_margin_C == path.breakpoints[-1] == pytest.approx(hard.alpha.max())
    assert svmqp.compare(path.at(1e6), hard, tol=1e-9).agree


@pytest.mark.parametrize("seed", range(4))
def test_an_inseparable_path_ends_too(seed):
    X, y = blobs(40, gap=0.3, seed=seed)
    path = svmqp.regularization_path(svmqp.KernelDual(X, y), C_max=math.inf)
    assert path.hard_margin_C is None and path.breakpoints[-1] < 1e6
    assert_allclose(path.at(1e7).w, svmqp.solve(svmqp.KernelDual(X, y, 1e7)).w)


def test_refusals():
    dual = svmqp.KernelDual(*blobs())
    with pytest.raises(svmqp.InputError, match="outside the path"):
        svmqp.regularization_path(dual, 1, 2).at(3)
    with pytest.raises(svmqp.InputError, match="below C_max"):
        svmqp.regularization_path(dual, 2, 1)
    with pytest.raises(svmqp.InputError, match="piecewise linear"):
        svmqp.regularization_path(svmqp.KernelDual(*blobs(), loss="squared_hinge"))
