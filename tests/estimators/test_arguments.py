"""What is written for scikit-learn's estimators runs on ours, or gets a reason."""

import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import svm

import svmqp
from svmqp import estimators

X, y = [[0.0], [1], [3], [4]], [0, 0, 1, 1]


@pytest.mark.parametrize("name", estimators.__all__)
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
