import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import KERNELS, SIDES, as_dense, blobs, dataset, formulate

import svmqp


def assert_witness(X, y, side="primal", kernel=KERNELS[0], **options):
    with pytest.raises(svmqp.NotSeparableError) as caught:
        svmqp.solve(formulate(side, X, y, None, kernel=kernel), **options)
    weights, features = caught.value.witness, as_dense(kernel.features(X))
    plus, minus = (weights * (y == label) for label in np.unique(y))
    assert weights.min() >= 0
    assert_allclose([plus.sum(), minus.sum()], 1, rtol=1e-14)
    assert_allclose(plus @ features, minus @ features, atol=1e-13 * np.abs(features).max())


@pytest.mark.parametrize("side", SIDES)
@pytest.mark.parametrize("refine", [True, False])
@pytest.mark.parametrize("kernel", KERNELS[:2], ids=repr)
def test_overlapping_classes(side, refine, kernel):
    assert_witness(*blobs(200, 2, gap=0.2), side, kernel, refine=refine)


@pytest.mark.parametrize(
    "name", ["heart_scale", "australian", "german.numer", "breast-cancer", "w1a"]
)
def test_real_data(name):
    assert_witness(*dataset(name))


def test_columns_dependent_up_to_rounding():
    X, y = blobs(100, 2, gap=0.3)
    assert_witness(np.column_stack([X, 0.1 * X[:, 0] + 0.7 * X[:, 1]]), y)


@pytest.mark.parametrize("gap", [1e-3, 1e-8, 1e-14])
def test_the_sign_of_a_tiny_gap_decides(gap):
    y = [-1, -1, 1, 1]
    assert svmqp.is_separable([[-1], [-gap], [gap], [1]], y)
    assert not svmqp.is_separable([[-1], [gap], [-gap], [1]], y)


def test_kernels():
    X, y = np.array([[1, 1], [1, -1], [-1, 1], [-1, -1]]), [0, 1, 1, 0]
    assert not svmqp.is_separable(X, y)
    assert not svmqp.is_separable(X @ X.T, y, kernel=svmqp.Precomputed())
    assert svmqp.is_separable(X, y, kernel=svmqp.Polynomial(2))
    assert not svmqp.is_separable([[0.0], [-0.0]], [0, 1], kernel=KERNELS[2])


def test_separable_beyond_every_precision_is_not_called_inseparable():
    X, y = blobs(100, 1, gap=0)
    assert svmqp.is_separable(X, y, kernel=KERNELS[2])
    with pytest.raises(svmqp.ConvergenceError, match="margin would be at most"):
        svmqp.solve(svmqp.HardMarginPrimal(X / 1e6, y, kernel=KERNELS[2]))
