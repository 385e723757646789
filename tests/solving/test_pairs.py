import json
from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import svm
from sklearn.datasets import load_iris

import svmqp
from svmqp.machines import CSVC, NuSVC
from svmqp.solving.pairing import formulate_pairs
from svmqp.solving.pairs import solve_pairs, votes

X, y = (part[::3] for part in load_iris(return_X_y=True))


def solved(X=X, y=y, formulate=svmqp.KernelDual, **options):
    return solve_pairs(formulate_pairs(formulate, X, y, **options))


@pytest.mark.parametrize("side", [svmqp.Primal, svmqp.Dual])
def test_agrees_with_libsvm(side):
    options = {"class_weight": {0: 0.1, 2: 3}}
    weights = 1 + np.arange(len(y)) % 2
    ours = solved(formulate=partial(side, CSVC(C=0.5)), sample_weight=weights, **options)
    theirs = svm.SVC(C=0.5, kernel="linear", tol=1e-10, decision_function_shape="ovo", **options)
    theirs.fit(X, y, weights)
    assert ours.status == "optimal"
    assert_allclose(ours.decision_function(X), -theirs.decision_function(X), atol=1e-4)
    assert_array_equal(ours.predict(X), theirs.predict(X))
    assert_array_equal(ours.support, np.sort(theirs.support_))


def test_a_precomputed_kernel_is_cut_both_ways():
    by_gram, Z = solved(X @ X.T, kernel=svmqp.Precomputed()), X[:5] + 0.1
    assert_allclose(by_gram.decision_function(Z @ X.T), solved().decision_function(Z), atol=1e-9)
    with pytest.raises(svmqp.InputError, match="trained on 50 rows"):
        by_gram.predict(Z)


def test_names_are_kept_and_reported():
    frame = pd.DataFrame(X, columns=list("abcd"), index=np.arange(len(y)) + 100)
    result = solved(
        frame, pd.Series(np.array(["<u>", "v", "w"])[y], frame.index, name="kind"), intercept="none"
    )
    assert_array_equal(result.solutions[1, 2].to_frame().index, result.rows[1, 2] + 100)
    assert result.solutions[1, 2].b == 0
    assert "'v' against 'w'" in str(result) and "<u>" not in result._repr_html_()
    assert json.loads(json.dumps(result.to_dict()))["pairs"][2]["classes"] == ["v", "w"]
    with pytest.raises(svmqp.InputError, match="same order"):
        result.predict(frame[list("dcba")])


def test_a_tie_goes_to_the_first_class():
    circle = np.array([[1.0, -1.0, 3.0]])  # 1 beats 0, 0 beats 2, and 2 beats 1
    assert_array_equal(votes(circle, 3), [[1, 1, 1]])
    assert votes(circle, 3, break_ties=True).argmax() == 2


def test_a_class_without_weight_is_dropped():
    result = solved(sample_weight=y != 1, class_weight={1: 2})
    assert result.classes.tolist() == [0, 2] and list(result.solutions) == [(0, 1)]


def test_errors_name_their_pair():
    with pytest.raises(svmqp.InputError, match="NaN or infinite in row 40"):
        solved(y=np.where(np.arange(len(y)) == 40, np.nan, y))
    with pytest.raises(svmqp.InputError, match=r"classes 0 and 2.*nu"):
        solved(X[:37], y[:37], partial(svmqp.Dual, NuSVC(nu=0.5)))
    with pytest.raises(svmqp.NotSeparableError, match="classes 1 and 2") as caught:
        solved([[0], [1], [3], [2]], [0, 1, 1, 2], svmqp.HardMarginPrimal)
    assert_allclose(caught.value.witness, [0, 0.5, 0.5, 1])


def test_the_best_attempts_are_kept():
    with pytest.raises(svmqp.ConvergenceError, match="3 pairs") as caught:
        solve_pairs(formulate_pairs(svmqp.KernelDual, X + 1e9, y), tol=1e-18)
    assert caught.value.solution.status == "inaccurate"
