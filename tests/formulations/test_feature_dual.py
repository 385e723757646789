"""A modified dual with explicit features is solved without its rounded Gram matrix."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from pytest import approx
from sklearn.datasets import load_wine
from support import blobs

import svmqp
from svmqp import machines


def assert_same_optimum(s, truth):
    assert s.primal_objective == approx(truth.primal_objective, rel=1e-9)
    assert_allclose(s.decision_values, truth.decision_values, atol=1e-7)


@pytest.mark.parametrize("intercept", ["free", "none", "penalized"])
def test_a_cap_on_unscaled_wine_is_a_smaller_C(intercept):
    X, y = load_wine(return_X_y=True)
    X, y = X * 1e3, y == 1
    dual = svmqp.KernelDual(X, y, np.inf, intercept=intercept)
    capped = dual.modify().modify({"cap": dual.variables["alpha"] <= 1e-6})
    plain = svmqp.SoftMarginPrimal(X, y, 1e-6, intercept=intercept)
    assert_same_optimum(svmqp.solve(capped), svmqp.solve(plain))


@pytest.mark.parametrize("machine", [machines.CSVC(C=100), machines.EpsilonSVR(C=100)], ids=repr)
def test_w_keeps_the_digits_that_its_sum_cancels(machine):
    X, y = blobs(21, gap=0)
    dual = svmqp.Dual(machine, X * 1e6, y if isinstance(machine, machines.CSVC) else X[:, 0] ** 2)
    assert_same_optimum(svmqp.solve(dual.modify()), svmqp.solve(dual))


def test_a_tiny_nu_leaves_no_classifier():
    s = svmqp.solve(svmqp.Dual(machines.NuSVC(nu=0.05), *blobs(200, gap=0.1)).modify())
    assert s.primal_objective == 0 and not s.w.any()


def test_overlapping_classes_leave_a_hard_margin_dual_unbounded():
    with pytest.raises(svmqp.UnboundedError):
        svmqp.solve(svmqp.KernelDual(*blobs(gap=0), np.inf).modify())


def test_a_matrix_of_the_users_own_stays():
    dual = svmqp.KernelDual(*blobs(), np.inf)
    ridge = dual.modify(penalty=cp.quad_form(dual.variables["alpha"], np.eye(60)) / 4)
    squared = svmqp.KernelDual(*blobs(), loss="squared_hinge")
    assert_same_optimum(svmqp.solve(ridge), svmqp.solve(squared))


def test_it_saves_and_has_a_dual(tmp_path):
    X, y = blobs(20, gap=0)
    model = svmqp.KernelDual(X * 1e6, y, 100).modify()
    s = svmqp.solve(model)
    s.save(tmp_path / "s.npz")
    loaded = svmqp.load(tmp_path / "s.npz")
    assert loaded.status == "optimal" and np.array_equal(loaded.w, s.w)
    assert svmqp.solve(model.dual()).primal_objective == approx(s.primal_objective, rel=1e-9)
