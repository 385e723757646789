"""`audit_model`: a library that converged must pass, so it is the check on our reading of it."""

import json

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import svm
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler, TargetEncoder
from support import svmutil

import svmqp
from svmqp import audit_model, estimators

RNG = np.random.default_rng(0)
THREE = RNG.permutation(np.repeat([7, 2, 5], [16, 12, 8]))
X = RNG.normal(size=(36, 3)) + 1.2 * (THREE[:, None] == [2, 5, 7]) + 0.5
TWO, TARGETS = np.where(THREE == 7, "no", "yes"), X @ [1, -1, 0.5] + RNG.normal(size=36)
WEIGHTS = np.arange(36) % 4 / 2
TIGHT = {"tol": 1e-9, "max_iter": 10**6, "random_state": 0}


def passes(model, y, weights=None, rows=X, tol=1e-5):
    fitted = clone(model).fit(rows, y, sample_weight=weights)
    report = audit_model(fitted, rows, y, weights, tol, diagnose=False)
    assert report.passed and not report.codes, report
    return report


def kernel_models(library, **options):
    return [
        (library.SVC(C=3, class_weight="balanced", **options), THREE),
        (library.SVC(kernel="linear", class_weight={"no": 3}, **options), TWO),
        (library.SVC(kernel="linear", **options), THREE),
        (library.NuSVC(nu=0.4, kernel="poly", degree=2, coef0=1, **options), THREE),
        (library.SVR(C=2, epsilon=0.3, gamma="auto", **options), TARGETS),
        (library.NuSVR(C=2, nu=0.3, **options), TARGETS),
    ]


@pytest.mark.parametrize("form", [np.asarray, sp.csr_matrix])
@pytest.mark.parametrize(
    ("model", "y"),
    [*kernel_models(svm, tol=1e-8), (svm.OneClassSVM(nu=0.3, tol=1e-8), None)],
    ids=lambda v: type(v).__name__,
)
def test_kernel_models_with_zero_weights(model, y, form):
    passes(model, y, WEIGHTS, form(X))


def test_our_own_estimators():
    for model, y in [*kernel_models(estimators), (estimators.OneClassSVM(kernel="cauchy"), None)]:
        passes(model, y, WEIGHTS, tol=1e-9)
    passes(estimators.SVR(kernel="precomputed"), TARGETS, WEIGHTS, rbf_kernel(X))
    assert list(passes(estimators.SVC(), THREE, 1.0 * (THREE != 5)).parts) == [(2, 7)]
    spoiled = estimators.SVC().fit(X, TWO)
    spoiled.intercept_ += 1
    assert audit_model(spoiled, X, TWO).codes == ("intercept_wrong",)


def test_intelex():
    twins = pytest.importorskip("sklearnex.svm")
    for model, y in kernel_models(twins, tol=1e-8):
        passes(model, y, WEIGHTS + 0.5, tol=1e-3)
    passes(twins.NuSVC(nu=0.3, class_weight={"no": 2}, tol=1e-8), TWO, tol=1e-3)


@pytest.mark.parametrize(
    ("options", "y"),
    [
        ({"class_weight": "balanced"}, THREE),
        ({"loss": "hinge", "intercept_scaling": 3, "class_weight": {"no": 2}}, TWO),
        ({"fit_intercept": False}, TWO),
        ({"penalty": "l1", "intercept_scaling": 3, "class_weight": {5: 2}}, THREE),
        ({"multi_class": "crammer_singer", "intercept_scaling": 2, "class_weight": {5: 2}}, THREE),
        ({"multi_class": "crammer_singer", "fit_intercept": False}, THREE),
        ({"multi_class": "crammer_singer", "class_weight": "balanced"}, TWO),
    ],
    ids=lambda v: str(v) if isinstance(v, dict) else "",
)
def test_linear_svc(options, y):
    passes(svm.LinearSVC(C=0.7, **options, **TIGHT), y, WEIGHTS)
    other = svm.LinearSVC(C=0.1, **options, **TIGHT).fit(X, y, WEIGHTS).set_params(C=0.7)
    assert not audit_model(other, X, y, WEIGHTS, diagnose=False)


@settings(max_examples=8, deadline=None, derandomize=True, database=None)
@given(st.floats(0.05, 5), st.floats(0, 1), st.floats(0.2, 5), st.booleans(), st.booleans())
def test_linear_svr(C, epsilon, scaling, squared, intercept):
    options = {"loss": "squared_" * squared + "epsilon_insensitive", "fit_intercept": intercept}
    model = svm.LinearSVR(C=C, epsilon=epsilon, intercept_scaling=scaling, **options, **TIGHT)
    passes(model, TARGETS, WEIGHTS)


@pytest.mark.parametrize(
    ("options", "y"),
    [
        ({"class_weight": "balanced"}, THREE),
        ({"penalty": "elasticnet", "l1_ratio": 0.4, "class_weight": {"no": 2}}, TWO),
        ({"loss": "squared_hinge", "fit_intercept": False}, TWO),
        ({"penalty": "l1"}, TWO),
        ({"penalty": None, "eta0": 0.2}, TWO),
    ],
    ids=lambda v: str(v) if isinstance(v, dict) else "",
)
def test_sgd(options, y):
    steps = {"learning_rate": "invscaling", "eta0": 0.05, "tol": None, "max_iter": 20_000}
    passes(SGDClassifier(alpha=0.1, random_state=0, **steps | options), y, WEIGHTS, tol=1e-3)


def test_a_given_kernel_and_scikit_learns_zero_weights():
    K = rbf_kernel(X)
    for model, rows in ((svm.SVC(kernel="precomputed"), K), (svm.SVC(kernel=rbf_kernel), X)):
        passes(model.set_params(tol=1e-8), THREE, WEIGHTS + 1, rows)
        model.fit(rows, TWO, WEIGHTS)
        right = svm.SVC(gamma=1 / 3).fit(X, TWO, WEIGHTS).decision_function(X)
        assert np.abs(model.decision_function(rows) - right).max() > 0.1
        assert audit_model(model, rows, TWO, WEIGHTS).codes == ("support_misnumbered",)


def test_pipelines_and_searches():
    frame = pd.DataFrame(X, columns=[*"abc"])
    last = Pipeline([("skip", "passthrough"), ("pca", PCA(2)), ("svc", svm.SVC(tol=1e-6))])
    pipeline = Pipeline([("scale", make_pipeline(StandardScaler())), ("last", last)])
    search = GridSearchCV(pipeline, {"last__svc__C": [0.3, 3]}, cv=2).fit(frame, THREE)
    report = audit_model(search, frame, THREE)
    assert report.passed and list(report.parts) == [(2, 5), (2, 7), (5, 7)]
    assert search.best_params_["last__svc__C"] == report.parts[2, 5].optimum.formulation.machine.C


def test_only_the_faulty_part_fails_and_is_reported():
    model = svm.SVC(tol=1e-6).fit(X, THREE)
    model.intercept_[1] += 1
    report = audit_model(model, X, THREE)
    assert [part.passed for part in report.parts.values()] == [True, False, True]
    assert report.codes == ("intercept_wrong",)
    assert json.loads(json.dumps(report.to_dict()))["parts"][1]["part"] == [2, 7]
    with pytest.raises(svmqp.AuditError, match=r"\(2, 7\) +intercept_wrong"):
        report.raise_if_failed()


def test_settings_without_effect_are_reported():
    assert "class_weight" in str(passes(svm.NuSVC(class_weight={"no": 3}, tol=1e-8), TWO))
    averaged = SGDClassifier(average=True, random_state=0).fit(X, TWO)
    assert "average" in audit_model(averaged, X, TWO, diagnose=False).notes


@pytest.mark.parametrize("flags", ["-s 0 -c 2 -t 0", "-s 1 -n 0.3 -t 1 -r 1"])
def test_libsvm_with_unsorted_labels(flags):
    y = np.roll(THREE, 1)
    report = audit_model(svmutil.svm_train(y, X, f"{flags} -e 1e-8 -q"), X, y, tol=1e-4)
    assert report.passed and sorted(report.parts) == [(2, 5), (2, 7), (5, 7)]


class Shrunk(svm.SVC):
    def __init__(self, shrinkage=0.5):
        super().__init__()
        self.shrinkage = shrinkage


ENCODED = make_pipeline(make_column_transformer((TargetEncoder(), [0])), svm.SVC())


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (svm.SVC(kernel="sigmoid"), "sigmoid"),
        (svm.SVC(kernel="poly", coef0=-1), "coef0"),
        (SGDClassifier(loss="log_loss"), "log_loss"),
        (SGDClassifier(early_stopping=True), "early_stopping"),
        (Shrunk(), "shrinkage"),
        (LogisticRegression(), "LogisticRegression"),
        (GridSearchCV(svm.SVC(), {"C": [1]}, cv=2, refit=False), "refit"),
        (ENCODED, "TargetEncoder"),
    ],
    ids=lambda v: v if isinstance(v, str) else "",
)
def test_what_cannot_be_modelled_is_refused_by_name(model, message):
    with pytest.raises(svmqp.InputError, match=message):
        audit_model(model.fit(X, TWO), X, TWO)


def test_other_data_is_refused():
    model = svm.SVC().fit(X, THREE)
    for arguments, message in [
        ((svm.SVC(), X, THREE), "not fitted"),
        ((make_pipeline(StandardScaler(), model), X, THREE), "not fitted"),
        ((model, X), "fitted to a y"),
        ((model, X[:, :2], THREE), "2 columns"),
        ((model, X, TWO), "classes"),
        ((model, X + 1, THREE), "same X"),
        ((model, X, THREE[::-1]), "same X"),
        ((svmutil.svm_train(THREE, X, "-w2 3 -q"), X, THREE), "-w"),
    ]:
        with pytest.raises(svmqp.InputError, match=message):
            audit_model(*arguments)
