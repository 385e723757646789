"""An answer is exactly 0, or exactly on its bound, wherever the optimum is."""

import cvxpy as cp
import numpy as np
import pytest
from sklearn.datasets import load_breast_cancer, load_diabetes
from sklearn.preprocessing import scale

import svmqp
from svmqp import Gaussian, Model, Plane


def test_rounding_noise_is_no_support_vector():
    X, target = load_diabetes(return_X_y=True)
    rank = np.digitize(target, np.quantile(target, [0.25, 0.5, 0.75]))[:200]
    plane = Plane(scale(X)[:200], kernel=Gaussian(gamma=0.1), intercept="none")
    theta, low, high = cp.Variable(3, name="theta"), rank > 0, rank < 3
    loss = cp.sum(cp.pos(1 - plane.f[low] + theta[rank[low] - 1]))
    loss += cp.sum(cp.pos(1 + plane.f[high] - theta[rank[high]]))
    objective = cp.Minimize(plane.norm_squared / 2 + 0.1 * loss)
    model = Model(objective, {"order": cp.diff(theta) >= 0}, plane=plane, y=rank)
    assert len(svmqp.solve(model).support) == len(svmqp.solve(model.dual()).support) == 114


def test_the_one_norm_svm_is_sparse():
    X, labels = load_breast_cancer(return_X_y=True)
    rows = np.random.default_rng(0).permutation(569)[:200]
    X, y = scale(X)[rows, :10], 2 * labels[rows] - 1
    plane, xi = Plane(Gaussian(gamma=0.1)(X, X)), cp.Variable(200, name="xi")
    constraints = {"alpha": cp.multiply(y, plane.f) >= 1 - xi, "slack": xi >= 0}
    model = Model(cp.Minimize(cp.norm1(plane.w) + cp.sum(xi)), constraints, plane=plane, y=y)
    for side in (model, model.dual()):
        assert np.count_nonzero(svmqp.solve(side).w) == 13


@pytest.mark.parametrize("strategy", ["direct", "working_set"])
@pytest.mark.parametrize("unit", [1e-8, 1.0, 1e8])
def test_soft_thresholding_in_a_box(strategy, unit):
    target, x = unit * np.random.default_rng(0).normal(size=60), cp.Variable(60, name="x")
    cost = cp.sum_squares(x - target) / 2 + 0.7 * unit * cp.norm1(x)
    model = Model(cp.Minimize(cost), {"low": x >= -0.3 * unit, "high": x <= 0.9 * unit})
    found = svmqp.solve(model, strategy=strategy).values["x"]
    shrunk = np.sign(target) * np.maximum(np.abs(target) - 0.7 * unit, 0)
    truth = np.clip(shrunk, -0.3 * unit, 0.9 * unit)
    pinned = (truth == 0) | (truth != shrunk)
    assert np.array_equal(found[pinned], truth[pinned])
    assert np.allclose(found, truth, rtol=1e-12, atol=0)


def test_a_tiny_entry_that_is_right_is_kept():
    x = cp.Variable(2, name="x")
    model = Model(cp.Minimize(cp.sum_squares(x)), {"low": x >= [1.0, 1e-20]})
    assert svmqp.solve(model).values["x"].tolist() == [1.0, 1e-20]
