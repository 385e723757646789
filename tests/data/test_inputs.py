import math

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from support import MACHINES, task

import svmqp
from svmqp import machines

X, Y = [[0.0, 1], [1, 1], [3, 1], [4, 1]], [0, 0, 1, 1]
PRECOMPUTED = {"kernel": svmqp.Precomputed()}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"X": [[0, 1], [1, 1], [3, math.nan], [4, 1]]}, "NaN in row 2, column 1"),
        ({"X": sp.csr_array([[0], [math.inf], [1], [2]])}, "inf in row 1"),
        ({"X": pd.DataFrame({"a": [1, 2, 3, 4], "sex": list("mfmf")})}, "row 0, column 'sex'"),
        ({"X": pd.DataFrame({"a": pd.array([1, None, 3, 4]), "b": 1.0})}, "row 1, column 'a'"),
        ({"X": np.ma.masked_equal(X, 3)}, "row 2"),
        ({"X": np.array(X) * 1j}, "not a real number"),
        ({"X": [0, 1, 3, 4]}, "reshape"),
        ({"X": [[0], [1, 2], [3], [4]]}, "different lengths"),
        ({"X": [], "y": []}, "empty"),
        ({"X": np.zeros((4, 0))}, "empty"),
        ({"X": np.array(X) * 1e200}, "overflows"),
        ({"y": [1, 1, 1, 1]}, "one class"),
        ({"y": [0, 1, 2, 2]}, "3 classes"),
        ({"y": [0, 1, 1]}, "4 rows"),
        ({"y": [0, 0, math.nan, 1]}, "row 2"),
        ({"y": ["a", "a", math.nan, math.nan]}, "row 2"),
        ({"y": [0, 0, "b", "b"]}, "one type"),
        ({"X": [[10**400]] * 4}, "too large"),
        ({"C": 10**400}, "C must"),
        ({"X": sp.coo_array(np.ones((4, 2, 2)))}, "one row per sample"),
        ({"kernel": np.dot}, "whole matrix"),
        (PRECOMPUTED | {"X": np.diag([-1, 1, 1, 1e13])}, "indefinite"),
        ({"y": ["a", None, "b", "b"]}, "row 1"),
        *[({"C": C}, "C must") for C in (0, -1, math.nan, "1", None, True, math.inf)],
        ({"sample_weight": [1, -1, 1, 1]}, "row 1"),
        ({"sample_weight": [1, 1, math.inf, 1]}, "row 2"),
        ({"sample_weight": [1, 1]}, "sample_weight must have 4"),
        ({"sample_weight": [0, 0, 1, 1]}, "class 0"),
        ({"sample_weight": [1e308] * 4}, "too large to add up"),
        ({"sample_weight": [1e-200] * 4}, "the largest, is 1e-200"),
        ({"sample_weight": [1, 1, 1e-320, 1e-320]}, "class 1 are all too near 0"),
        ({"class_weight": {2: 1}}, "class_weight names 2"),
        ({"class_weight": {1: -1}}, "class_weight"),
        ({"class_weight": "auto"}, "class_weight"),
        ({"kernel": "rbf"}, "kernel must"),
        ({"kernel": svmqp.Gaussian}, "kernel must"),
        ({"kernel": svmqp.Polynomial(400)}, "overflows float64 in row"),
        ({"kernel": lambda A, B: 1.0}, "whole matrix"),
        ({"kernel": lambda A, B: A @ B.T * math.nan}, "NaN"),
        ({"kernel": lambda A, B: -A @ B.T}, "indefinite"),
        (PRECOMPUTED, "square"),
        (PRECOMPUTED | {"X": np.diag([1, 1, -1e-3, -1e-3])}, "indefinite"),
        (PRECOMPUTED | {"X": np.triu(np.ones((4, 4)))}, "not symmetric"),
    ],
)
def test_bad_problem(changes, message):
    with pytest.raises(svmqp.InputError, match=message):
        svmqp.SoftMarginPrimal(**{"X": X, "y": Y} | changes)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: svmqp.Gaussian(), "exactly one"),
        (lambda: svmqp.Gaussian(sigma=1, gamma=1), "exactly one"),
        (lambda: svmqp.Gaussian(sigma=1e-200), "beyond float64"),
        (lambda: svmqp.Laplacian(gamma=0), "gamma"),
        (lambda: svmqp.Cauchy(sigma=-1), "sigma"),
        (lambda: svmqp.Polynomial(2.5), "degree"),
        (lambda: svmqp.Linear(offset=-1), "offset"),
    ],
)
def test_bad_kernel(make, message):
    with pytest.raises(ValueError, match=message):
        make()


@pytest.mark.parametrize(
    "options", [{"tol": 0}, {"solver": "nope"}, {"solver_options": {"max_iters": 3}}], ids=str
)
def test_bad_option(options):
    with pytest.raises(svmqp.InputError, match=next(iter(options))):
        svmqp.solve(svmqp.KernelDual(X, Y), **options)


def test_bad_rows_at_prediction():
    s = svmqp.solve(svmqp.KernelDual(pd.DataFrame(X, columns=["a", "b"]), Y))
    for Z, message in [
        ([[1, 2, 3]], "3 columns"),
        ([[1, math.nan]], "NaN"),
        (pd.DataFrame(X, columns=["b", "a"]), "same order"),
    ]:
        with pytest.raises(svmqp.InputError, match=message):
            s.predict(Z)


@pytest.mark.parametrize("form", [np.float32, pd.DataFrame, sp.csc_matrix, sp.lil_array])
@pytest.mark.parametrize(
    "labels", [Y, [[2], [2], [4], [4]], pd.Series(list("nnyy")), [False, False, True, True]]
)
def test_forms_of_data(form, labels):
    s = svmqp.solve(svmqp.SoftMarginPrimal(form(np.array(X)), labels))
    assert_allclose([*s.w, s.b], [1, 0, -2], atol=1e-14)
    assert s.predict(form(np.array(X))).tolist() == np.ravel(labels).tolist()


def test_overflow_at_prediction():
    s = svmqp.solve(svmqp.KernelDual(X, Y, kernel=svmqp.Polynomial(2)))
    with pytest.raises(svmqp.InputError, match=r"overflows.* row 1"):
        s.predict([[1, 1], [1e200, -1e200]])


def test_later_edits_do_not_reach_the_formulation():
    rows = np.array(X)
    primal = svmqp.HardMarginPrimal(rows, Y)
    rows *= 2
    assert svmqp.solve(primal).b == pytest.approx(-2)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("side", [svmqp.Primal, svmqp.Dual])
@pytest.mark.parametrize("machine", [machines.CSVC(loss="squared_hinge"), *MACHINES], ids=repr)
def test_rows_of_almost_no_weight_change_nothing(machine, side):
    (rows, y), kernel = task(machine, 24, 2), svmqp.Gaussian(gamma=1)
    y = None if isinstance(machine, machines.Detector) else y
    weights = np.append(np.ones(20), [1e-160, 1e-200, 1e-310, 5e-324])
    found = svmqp.solve(side(machine, rows, y, kernel=kernel, sample_weight=weights))
    without = svmqp.solve(side(machine, rows, y, kernel=kernel, sample_weight=weights.round()))
    assert_allclose(found.decision_values, without.decision_values, atol=1e-9)


def test_a_row_of_almost_no_weight_still_bounds_a_hard_margin():
    s = svmqp.solve(svmqp.HardMarginPrimal(X, Y, sample_weight=[1, 5e-324, 1e-200, 1]))
    assert_allclose(s.decision_values, [-2, -1, 1, 2])


@pytest.mark.filterwarnings("error")
def test_a_float32_parameter_is_taken_without_a_warning():
    assert svmqp.Gaussian(gamma=np.float32(0.25)).gamma == 0.25
