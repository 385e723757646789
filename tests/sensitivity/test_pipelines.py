"""`tune` on estimators and pipelines, against GridSearchCV."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import svm
from sklearn.datasets import load_diabetes, load_wine
from sklearn.decomposition import PCA
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler

import svmqp
from svmqp.estimators import SVC, SVR, MachineClassifier, OneClassSVM
from svmqp.solving.batch import Bands

X, y = load_wine(return_X_y=True, as_frame=True)
y = np.array(["ash", "elm", "oak"])[y]


def scaled(model):
    return make_pipeline(StandardScaler(), model)


@pytest.mark.parametrize(
    ("grid", "options"),
    [
        ({"svc__C": [0.1, 10], "svc__gamma": ["scale", 0.5]}, {}),
        ({"svc__class_weight": [None, "balanced", {"elm": 0.1}], "svc__C": [0.1]}, {"cv": 3}),
        ([{"svc__kernel": ["linear"]}, {"svc__kernel": ["poly"], "svc__degree": [2, 3]}], {}),
        ({"standardscaler": [MinMaxScaler(), PCA(3)], "svc__C": [1, 5]}, {"scoring": "f1_macro"}),
        ({"svc__C": [0.1, 1]}, {"cv": GroupKFold(3), "groups": np.arange(178) % 7, "n_jobs": 2}),
    ],
)
def test_the_scores_are_those_of_libsvm_in_a_grid_search(grid, options):
    found = svmqp.tune(scaled(SVC()), grid, X=X, y=y, **options)
    groups = options.get("groups")
    options = {name: value for name, value in options.items() if name in ("cv", "scoring")}
    peer = GridSearchCV(scaled(svm.SVC(tol=1e-8)), grid, **options).fit(X, y, groups=groups)
    assert_allclose(np.sort(found.scores, None), np.sort(peer.cv_results_["mean_test_score"]))
    assert found.best_params == peer.best_params_
    assert (found.best.predict(X) == peer.predict(X)).all()
    assert len(found.to_frame()) == len(peer.cv_results_["params"]) and "SVC, best at" in str(found)


def test_other_estimators():
    rows, targets = (each[:100] for each in load_diabetes(return_X_y=True))
    for model, grid, data, scoring in [
        (SVR(), {"C": [10, 100]}, (rows, targets), None),
        (SVR(kernel="precomputed"), {"C": [10, 100]}, (rows @ rows.T, targets), None),
        (OneClassSVM(), {"nu": [0.1, 0.5]}, (rows, np.ones(100)), "accuracy"),
        (MachineClassifier(svmqp.machines.CSVC()), {"machine__C": [0.01, 1]}, (X, y), None),
    ]:
        found = svmqp.tune(model, grid, X=data[0], y=data[1], cv=2, scoring=scoring)
        peer = GridSearchCV(model, grid, cv=2, scoring=scoring).fit(*data)
        assert_allclose(found.scores, peer.cv_results_["mean_test_score"])


def test_steps_and_gram_matrices_are_made_once_for_all_C(monkeypatch):
    made, matrices, fit = [], Bands._matrices, StandardScaler.fit
    monkeypatch.setattr(Bands, "_matrices", lambda *a: made.append("K") or matrices(*a))
    monkeypatch.setattr(StandardScaler, "fit", lambda s, X, y: made.append(len(X)) or fit(s, X))
    svmqp.tune(scaled(SVC()), {"svc__C": [0.1, 1, 10]}, X=X, y=y, cv=2)
    assert made == [89, "K", 89, "K"]


@pytest.mark.parametrize(
    ("model", "grid", "options", "message"),
    [
        (scaled(svm.SVC()), {"svc__C": [1]}, {"X": X, "y": y}, "not sklearn.svm"),
        (scaled(SVC()), {"C": [1]}, {"X": X, "y": y}, "step's name in front"),
        (SVC(), {"C": [1]}, {}, "X= and y="),
        (SVC(), {"C": [1]}, {"X": X, "y": y[1:]}, "cannot split"),
        (SVC(), {"C": [-1]}, {"X": X, "y": y}, "Every cell failed.*C must be"),
    ],
)
def test_bad_arguments(model, grid, options, message):
    with pytest.raises(svmqp.InputError, match=message):
        svmqp.tune(model, grid, **options)


def test_results_use_the_users_labels_and_index():
    model = scaled(SVC()).set_output(transform="pandas").fit(X.rename("wine {}".format), y)[-1]
    s = model.solutions_["oak", "ash"]
    assert s is model.solutions_[0, 2] and s.classes.tolist() == ["ash", "oak"]
    assert len(model.rows_["ash", "oak"]) == 59 + 48 and ("ash", "fir") not in model.solutions_
    first = repr(s.to_frame().index[s.support[0]])
    assert first in str(s) and first in str(
        svmqp.audit(s.formulation, svmqp.Candidate(alpha=0 * s.alpha))
    )


def test_the_best_model_is_fitted_to_the_rows_as_they_were():
    rows, labels = np.arange(12.0)[:, None], np.arange(12) // 6
    result = svmqp.tune(svmqp.estimators.SVC(), [{}, {"C": [2]}], X=rows, y=labels, cv=2)
    rows *= -1
    assert result.scores.shape == (2,) and result.best.score(-rows, labels) == 1


def test_leave_one_out_of_a_regressor_has_an_r_squared():
    rows = np.arange(8.0)[:, None]
    model = svmqp.estimators.SVR(kernel="linear", epsilon=0)
    result = svmqp.tune(model, {"C": [100]}, X=rows, y=2 * rows[:, 0], cv="loo")
    assert result.best_score == pytest.approx(1)
