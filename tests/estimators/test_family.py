"""The ν, regression and one-class estimators against LIBSVM, and what only ours have."""

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize
from sklearn import svm
from sklearn.exceptions import NotFittedError
from support import as_dense

import svmqp
from svmqp import estimators
from svmqp.estimators import SVC, SVR, NuSVC, NuSVR, OneClassSVM

LIBSVM = {"atol": 2e-5, "rtol": 2e-5}  # its kernel values are float32


def sample(classes, seed=0, n=48):
    """Rows, labels or targets, weights and new rows."""
    rng = np.random.default_rng(seed)
    X, Z, labels = rng.normal(size=(n, 4)), rng.normal(size=(20, 4)), np.arange(n) % (classes or 2)
    X[np.arange(n), labels] += 3
    y = labels if classes else np.sin(X[:, 0]) + X[:, 1] + rng.normal(size=n) / 4
    return X * (np.abs(X) > 0.3), y, rng.uniform(0.5, 2, n), Z


@pytest.mark.parametrize("form", ["dense", "sparse", "precomputed", "linear"])
@pytest.mark.parametrize(
    ("name", "classes", "options"),
    [
        ("NuSVC", 2, {"nu": 0.4}),
        ("NuSVC", 4, {"nu": 0.4, "decision_function_shape": "ovo"}),
        ("SVR", 0, {"C": 2, "epsilon": 0.2}),
        ("NuSVR", 0, {"C": 2, "nu": 0.4}),
        ("OneClassSVM", 0, {"nu": 0.6}),
    ],
)
def test_agrees_with_libsvm(name, classes, options, form):
    X, y, weights, Z = sample(classes)
    options = options | {"kernel": form if form in ("precomputed", "linear") else "rbf"}
    options["gamma"] = 0.3
    if form == "sparse":
        X, Z = sp.csr_matrix(X), sp.csr_matrix(Z)
    elif form == "precomputed":
        X, Z = (svmqp.Laplacian(gamma=0.5)(rows, X) for rows in (X, Z))
    ours = getattr(estimators, name)(**options).fit(X, y, weights)
    theirs = getattr(svm, name)(tol=1e-12, **options).fit(X, y, weights)
    assert ours.fit_status_ == 0 and ours.shape_fit_ == theirs.shape_fit_
    assert_array_equal(ours.support_, theirs.support_, strict=True)
    assert_array_equal(ours.n_support_, theirs.n_support_, strict=True)
    assert type(ours.support_vectors_) is type(theirs.support_vectors_)
    assert_array_equal(as_dense(ours.support_vectors_), as_dense(theirs.support_vectors_))
    for attribute in ("dual_coef_", "intercept_", "offset_", "coef_"):
        assert hasattr(ours, attribute) == hasattr(theirs, attribute)
        if hasattr(theirs, attribute):
            found, expected = getattr(ours, attribute), as_dense(getattr(theirs, attribute))
            assert_allclose(found, expected, strict=True, **LIBSVM)
    for method in ("predict", "decision_function", "score_samples"):
        assert hasattr(ours, method) == hasattr(theirs, method)
        if hasattr(theirs, method):
            assert_allclose(getattr(ours, method)(Z), getattr(theirs, method)(Z), **LIBSVM)


@pytest.mark.parametrize(
    ("model", "classes", "excess"),
    [
        (SVC(loss="squared_hinge"), 2, lambda y, f: 1 - (2 * y - 1) * f),
        (SVR(loss="squared_epsilon_insensitive"), 0, lambda y, f: np.abs(y - f) - 0.1),
    ],
)
def test_a_squared_loss_is_minimised(model, classes, excess):
    X, y, _, _ = sample(classes)

    def cost(v):
        return v[1:] @ v[1:] / 2 + np.sum(np.maximum(excess(y, X @ v[1:] + v[0]), 0) ** 2)

    model.set_params(kernel="linear").fit(X, y)
    expected = minimize(cost, np.zeros(5), jac="3-point", tol=1e-10).x
    assert_allclose(np.r_[model.intercept_, model.coef_[0]], expected, atol=1e-6)


@settings(max_examples=8, deadline=None, derandomize=True)
@given(st.integers(0, 999), st.floats(0.1, 0.9))
def test_nu_bounds_the_outliers_and_the_support(seed, nu):
    X = sample(2, seed, n=30)[0]
    model = OneClassSVM(nu=nu).fit(X)
    assert (model.predict(X) == -1).mean() <= nu <= len(model.support_) / len(X) + 1e-15
    assert not model.decision_function(X)[model.solution_.on_margin].any()


def test_nu_svr_is_svr_at_its_own_epsilon():
    X, y, _, Z = sample(0)
    model = NuSVR(nu=0.3).fit(X, y)
    assert_allclose(SVR(epsilon=model.epsilon_).fit(X, y).predict(Z), model.predict(Z), atol=1e-10)


def test_a_tube_that_holds_every_target_has_no_support():
    X, y, _, Z = sample(0)
    model = SVR(epsilon=50).fit(X, y)
    assert model.dual_coef_.shape == (1, 0) and model.n_support_.tolist() == [0]
    assert_allclose(model.predict(Z), (y.min() + y.max()) / 2)


@pytest.mark.parametrize("model", [NuSVC(kernel="linear"), OneClassSVM(kernel="linear")])
def test_without_a_boundary_there_is_no_fit(model):
    corners, xor = np.array([[1, 1], [-1, -1], [1, -1], [-1, 1]]), [0, 0, 1, 1]
    model.fit(corners + 5, [0, 1, 0, 1])
    with pytest.raises(svmqp.InputError, match="w = 0 and ρ = 0"):
        model.fit(corners, xor)
    with pytest.raises(NotFittedError):
        model.predict(corners)
