import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import svm
from sklearn.datasets import load_iris
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks
from support import as_dense, blobs, dataset

import svmqp
from svmqp.estimators import SVC, SVR, NuSVC, NuSVR, OneClassSVM


# One check has a pair of classes in the ratio 3 : 14, on which ν above 6/17 is infeasible.
@parametrize_with_checks(
    [SVC(), SVC(kernel="linear"), NuSVC(nu=0.3), SVR(), NuSVR(), OneClassSVM()]
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("name", ["iris", "two", "glass.scale", "vehicle.scale"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"kernel": "linear", "class_weight": "balanced"},
        {"kernel": "poly", "coef0": 1, "gamma": "auto", "degree": 2},
    ],
    ids=str,
)
def test_agrees_with_libsvm(name, options):
    X, y = {"iris": lambda: load_iris(return_X_y=True), "two": blobs}.get(
        name, lambda: dataset(name)
    )()
    X, first = np.unique(as_dense(X), axis=0, return_index=True)  # duplicates share α at will
    y = y[first]
    ours, theirs = SVC(**options).fit(X, y), svm.SVC(tol=1e-10, **options).fit(X, y)
    assert_array_equal(ours.predict(X), theirs.predict(X))
    for shape in ("ovo", "ovr"):
        f = [
            m.set_params(decision_function_shape=shape).decision_function(X) for m in (ours, theirs)
        ]
        assert_allclose(*f, atol=1e-3)  # LIBSVM's kernel values are float32
    assert_allclose(ours.intercept_, theirs.intercept_, atol=1e-3)
    if all(s.alpha_unique for s in ours.solutions_.values()):
        assert_array_equal(ours.support_, theirs.support_)
        assert_array_equal(ours.n_support_, theirs.n_support_)
        assert_allclose(ours.dual_coef_, theirs.dual_coef_, atol=1e-3)
    if options.get("kernel") == "linear":
        assert_allclose(ours.coef_, theirs.coef_, atol=1e-3)


def test_in_a_pipeline_and_a_search():
    kernels = ["laplacian", "cauchy", svmqp.Gaussian(sigma=2), lambda A, B: A @ B.T]
    search = GridSearchCV(make_pipeline(StandardScaler(), SVC()), {"svc__kernel": kernels}, cv=2)
    assert search.fit(*load_iris(return_X_y=True)).cv_results_["mean_test_score"].min() > 0.9


def test_precomputed_is_split_both_ways():
    X, y = load_iris(return_X_y=True)
    by_gram = cross_val_score(SVC(kernel="precomputed"), X @ X.T, y, cv=3)
    assert_array_equal(by_gram, cross_val_score(SVC(kernel="linear"), X, y, cv=3))


@pytest.mark.parametrize("kind", [SVC, SVR])
def test_a_fit_that_is_not_verified_raises_and_predicts_nothing(kind):
    X, y = blobs()
    model = kind(kernel="linear").fit(X, y)
    with pytest.raises(svmqp.ConvergenceError, match="float64"):
        model.set_params(tol=1e-18).fit(X + 1e9, y)
    with pytest.raises(NotFittedError):
        model.predict(X)


def test_a_time_limit_keeps_the_best_attempt_with_a_warning():
    X, y = blobs()
    with pytest.warns(ConvergenceWarning, match="float64"):
        model = SVC(kernel="linear", tol=1e-18, time_limit=600).fit(X + 1e9, y)
    assert model.fit_status_ == 1 and model.score(X + 1e9, y) > 0.7


def test_it_can_be_audited():
    X, y = blobs()
    weights = np.arange(60) % 3
    model = SVC(gamma=0.5).fit(X, y, weights)
    dual = svmqp.KernelDual(X, y, kernel=model.kernel_, sample_weight=weights)
    assert svmqp.audit(dual, model, tol=1e-12).passed


@pytest.mark.parametrize("offset", [0, 1e8])
def test_scale_is_the_same_for_sparse_rows(offset):
    X, y = blobs()
    X = np.maximum(X + offset, 0)
    gamma = SVC().fit(sp.csr_array(X), y).kernel_.gamma
    assert gamma == pytest.approx(1 / (X.shape[1] * X.var()), rel=1e-9)


def test_gamma_is_not_ignored_beside_a_kernel_object():
    with pytest.raises(svmqp.InputError, match="own parameters"):
        SVC(kernel=svmqp.Gaussian(gamma=1), gamma=9).fit(*blobs())
