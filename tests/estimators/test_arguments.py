"""What is written for scikit-learn's estimators runs on ours, or gets a reason."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from sklearn import svm

import svmqp
from svmqp import estimators

X, y = [[0.0], [1], [3], [4]], [0, 0, 1, 1]


NAMES = ["SVC", "SVR", "NuSVC", "NuSVR", "OneClassSVM"]


@pytest.mark.parametrize("name", NAMES)
def test_every_default_of_scikit_learns_is_taken(name):
    theirs = getattr(svm, name)(kernel="linear", gamma=0, cache_size=500, shrinking=False, tol=1e-9)
    given = {k: v for k, v in theirs.get_params().items() if (name, k) != ("NuSVC", "class_weight")}
    ours, _ = getattr(estimators, name)(**given).fit(X, y), theirs.fit(X, y)
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-7)
    assert type(ours.n_iter_) is type(theirs.n_iter_) and ours.n_iter_ >= 1
    assert svmqp.audit_model(ours, X, y).passed


@pytest.mark.parametrize(
    ("argument", "remedy"),
    [
        ({"probability": True}, "Calibrated"),
        ({"gamma": 0}, "positive"),
    ],
)
def test_what_is_not_supported(argument, remedy):
    with pytest.raises(svmqp.InputError, match=remedy):
        estimators.SVC(**argument).fit(X, y)


def test_solutions_keep_the_names():
    frame = pd.DataFrame({"size": [0.0, 1, 3, 4, 8, 9]}, index=list("abcdef"))
    model = estimators.SVC(kernel="linear").fit(frame, pd.Series(list("xxyyzz"), frame.index))
    s = model.solutions_.copy()[0, 2]
    assert s.to_frame().index.tolist() == list("abef") and "size: " in str(s)


@pytest.mark.parametrize("name", ["SVC", "SVR"])
def test_rows_are_paired_by_position_whatever_their_index(name):
    weights = [1.0, 2, 3, 4]
    given = pd.DataFrame(X), pd.Series(y, [3, 2, 1, 0]), pd.Series(weights, list("abcd"))
    ours, theirs = (getattr(source, name)(gamma=1, tol=1e-9) for source in (estimators, svm))
    expected = theirs.fit(X, y, weights).score(X, y, weights)
    assert ours.fit(*given).score(*given) == pytest.approx(expected, abs=1e-6)


def test_coef_cannot_be_edited():
    model = estimators.SVC(kernel="linear").fit(X, y)
    with pytest.raises(ValueError, match="read-only"):
        model.coef_[0, 0] = 0


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("form", [np.array, sp.csr_array])
@pytest.mark.parametrize("name", NAMES)
def test_training_rows_near_the_largest_float_are_refused(name, form):
    with pytest.raises(svmqp.InputError, match="Scale X"):
        getattr(estimators, name)().fit(form([[0.0], [1], [3], [1.7e308]]), y)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("size", [5e307, 1.7e308])
def test_new_rows_whose_votes_overflow_are_refused(size):
    model = estimators.SVC(kernel="linear", C=9).fit([[0.0], [1], [2]], [0, 1, 2])
    with pytest.raises(svmqp.InputError, match="row 1"):
        model.predict([[0], [size]])


def test_a_solution_of_two_classes_is_still_balanced_without_a_row():
    rows, labels = np.array([[0.0], [1], [2], [3.5], [3], [4]]), [0, 0, 0, 0, 1, 1]
    model = estimators.SVC(kernel="linear", class_weight="balanced")
    found = svmqp.leave_one_out(model.fit(rows, labels).solution_).decision
    for k in range(6):
        model.fit(np.delete(rows, k, axis=0), np.delete(labels, k))
        assert found[k] == pytest.approx(model.decision_function(rows)[k], abs=1e-9)


def test_weights_may_decay_to_subnormal_numbers():
    """Two heavy rows, 1 apart, fit in the tube of ±0.1 from a slope of 0.8."""
    steps = np.arange(10.0)
    weights = [9, 9, *np.geomspace(1e-30, 5e-324, 8)]
    model = estimators.SVR(kernel="linear").fit(steps[:, None], steps, weights)
    assert (model.coef_[0, 0], model.intercept_[0]) == pytest.approx((0.8, 0.1))
