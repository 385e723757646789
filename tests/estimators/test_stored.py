"""A fitted estimator keeps the rows once, and still gives every pair's whole Solution."""

import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits, load_iris

import svmqp
from svmqp.estimators import SVC, SVR

X, y = (part[::3] for part in load_iris(return_X_y=True))


@pytest.mark.parametrize(
    ("rows", "options", "precision"),
    [
        (X, {}, "float64"),
        (sp.csr_array(X), {"kernel": "poly"}, "float64"),
        (X + 1e4, {"kernel": "linear"}, "float64"),
        (X @ X.T, {"kernel": "precomputed"}, "float64"),
        (X, {"gamma": 1e-12, "C": 1e13}, "extended"),
    ],
    ids=["gaussian", "sparse", "explicit", "precomputed", "extended"],
)
def test_a_pickle_gives_back_each_solution_without_solving(rows, options, precision, monkeypatch):
    weights = np.arange(len(y)) % 4
    model = SVC(decision_function_shape="ovo", **options).fit(rows, y, weights)
    expected = {}
    for pair in [(0, 1), (0, 2), (1, 2)]:
        own = np.flatnonzero(np.isin(y, pair))
        assert_array_equal(model.rows_[pair], own)
        part = model.kernel_.restrict(rows, own), y[own], model.C
        dual = svmqp.KernelDual(*part, kernel=model.kernel_, sample_weight=weights[own])
        expected[pair] = model.solutions_[pair]
        assert svmqp.compare(expected[pair], svmqp.solve(dual)).agree
    monkeypatch.delattr("svmqp.solving.driver.run")
    model = pickle.loads(pickle.dumps(model))
    assert list(model.solutions_) == list(expected) and (1, 0) not in model.rows_
    assert model.solutions_[1, 2].precision == precision
    for f, (pair, s) in zip(model.decision_function(rows).T, model.solutions_.items(), strict=True):
        assert s is model.solutions_[pair] and len(s.stages) == len(expected[pair].stages)
        assert s.to_dict() | {"stages": 0} == expected[pair].to_dict() | {"stages": 0}
        Z = rows[:, model.rows_[pair]] if model.kernel == "precomputed" else rows
        answer = s.evaluation
        assert_allclose(-f, s.decision_function(Z), rtol=1e-15, atol=answer.rounding_bounds.max())


def test_the_rows_are_kept_once():
    X, y = (part[:200] for part in load_digits(return_X_y=True))
    X = np.tile(X, 8)
    model = SVC().fit(X, y)
    held = list(model.solutions_.values())
    assert len(held) == 45 and len(pickle.dumps(model)) < 1.2 * X.nbytes


def test_later_edits_do_not_reach_the_model():
    rows, targets = X.copy(), y.astype(float)
    model = SVR().fit(rows, targets)
    before = model.predict(X)
    rows[:], targets[:] = 0, 0
    assert_array_equal(model.predict(X), before)
    assert model.solution_.status == "optimal"


def test_a_dropped_class_is_in_no_pair():
    model = SVC().fit(X, y, sample_weight=y != 1)
    assert_array_equal(model.rows_[0, 1], np.flatnonzero(y != 1))
    assert_allclose(model.decision_function(X), model.solution_.decision_function(X))
    with pytest.raises(svmqp.NotApplicableError, match=r"solutions_\[i, j\]"):
        _ = SVC().fit(X, y).solution_
