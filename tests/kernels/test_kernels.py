import math

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from support import KERNELS, blobs, textbook_gram

import svmqp

every_kernel = pytest.mark.parametrize("kernel", KERNELS, ids=repr)


@pytest.mark.parametrize(
    ("kernel", "value"),
    [
        (svmqp.Linear(gamma=2, offset=1), 33),
        (svmqp.Polynomial(5, gamma=0.125, offset=1), 243),
        (svmqp.Gaussian(sigma=5), math.exp(-0.5)),
        (svmqp.Gaussian(gamma=0.04), math.exp(-1)),
        (svmqp.Laplacian(gamma=0.2), math.exp(-1)),
        (svmqp.Cauchy(sigma=2.5), 0.2),
    ],
)
def test_value_by_hand(kernel, value):
    assert kernel([[1, 2]], [[4, 6]])[0, 0] == pytest.approx(value, rel=1e-15)


@every_kernel
@pytest.mark.parametrize("width", [2, 8, 40])
def test_features_reproduce_the_gram_matrix(kernel, width):
    X = blobs(50, width)[0]
    features, K = kernel.features(X), textbook_gram(kernel, X, X)
    assert_allclose(features @ features.T, K, atol=1e-13 * K.max())
    assert svmqp.check_mercer(kernel, X)


@pytest.mark.parametrize("kernel", KERNELS[2:], ids=repr)
@pytest.mark.parametrize("width", [2, 8, 40])
def test_distances_stay_accurate_far_from_the_origin(kernel, width):
    X, y = blobs(300, width)
    X = X / width + 1e5 * (y[:, None] + 2)
    assert_allclose(kernel(X), textbook_gram(kernel, X, X), atol=1e-14)


@every_kernel
def test_wide_sparse_rows(kernel):
    X = sp.random_array((40, 3000), density=0.003, rng=0).toarray()
    X[1] = X[0] * (1 + 1e-9)
    assert_allclose(kernel(sp.csr_array(X), X), textbook_gram(kernel, X, X), atol=1e-13)


def test_mercer_failures():
    X = blobs()[0]
    sigmoid = svmqp.check_mercer(lambda A, B: np.tanh(A @ B.T - 1), X)
    assert not sigmoid and sigmoid.symmetric and sigmoid.min_eigenvalue < -1
    assert not svmqp.check_mercer(svmqp.Precomputed(), [[1, 0.5], [0, 1]]).symmetric


def test_callable_and_precomputed_match_the_built_in_kernel():
    (X, y), Z, kernel = blobs(), blobs(7, seed=1)[0], KERNELS[2]
    expected = svmqp.solve(svmqp.KernelDual(X, y, kernel=kernel)).decision_function(Z)
    given = svmqp.SoftMarginPrimal(X, y, kernel=lambda A, B: textbook_gram(kernel, A, B))
    assert_allclose(svmqp.solve(given).decision_function(Z), expected, atol=1e-10)
    stored = svmqp.KernelDual(kernel(X), y, kernel=svmqp.Precomputed())
    assert_allclose(svmqp.solve(stored).decision_function(kernel(Z, X)), expected, atol=1e-10)


def test_linear_weights_are_in_the_users_coordinates():
    X, y = blobs()
    s = svmqp.solve(svmqp.SoftMarginPrimal(X, y, kernel=svmqp.Linear(gamma=4, offset=3)))
    assert_allclose(s.w, 4 * (s.alpha * y) @ X)
    assert_allclose(s.values["w"], s.w)
    assert_allclose(s.decision_function(X), X @ s.w + s.b)
