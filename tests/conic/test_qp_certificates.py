"""A modified model is called infeasible or unbounded only on a certificate."""

import contextlib

import cvxpy as cp
import numpy as np
import pytest
from certificates import assert_infeasible, assert_unbounded, raised
from numpy.testing import assert_allclose
from support import blobs

import svmqp
from svmqp.conic.solver import exact_point

both_ways = pytest.mark.parametrize("refine", [True, False])


@both_ways
@pytest.mark.parametrize("scale", [1e-10, 1, 1e10])
def test_certificates_at_any_scale(scale, refine):
    X, y = blobs(40)
    assert_infeasible(svmqp.HardMarginPrimal(X * scale, y).modify(), refine=refine)
    primal = svmqp.SoftMarginPrimal(X * scale, y)
    w, xi = primal.variables["w"], primal.variables["xi"]
    assert_infeasible(primal.modify({"far": w[0] >= scale, "near": cp.norm1(w) <= scale / 2}))
    assert_unbounded(primal.modify({"tie": 3 * w[0] == 1 / scale}, -2 * xi[0]), refine=refine)


@both_ways
def test_two_thousand_rows(refine):
    primal = svmqp.SoftMarginPrimal(*blobs(2000, 10))
    xi = primal.variables["xi"]
    assert_infeasible(primal.modify({"budget": cp.sum(xi) <= 500}), refine=refine)
    assert_unbounded(primal.modify(penalty=-2 * cp.sum(xi)), refine=refine)


def test_duals():
    dual = svmqp.KernelDual([[0], [1], [3]], [0, 1, 0], np.inf)
    assert_unbounded(dual.modify())
    dual = svmqp.KernelDual(*blobs(), kernel=svmqp.Gaussian(gamma=1))
    assert_infeasible(dual.modify({"much": cp.sum(dual.variables["alpha"]) >= 61}))


def test_a_single_feasible_value_and_a_near_miss():
    primal = svmqp.SoftMarginPrimal(*blobs(10))
    b = primal.variables["b"]
    assert svmqp.solve(primal.modify({"above": b >= 0.1, "below": b <= 0.1})).b == 0.1
    assert_infeasible(primal.modify({"above": b >= 0.1 + 1e-6, "below": b <= 0.1}))


@both_ways
def test_a_false_suggestion_proves_nothing(monkeypatch, refine):
    monkeypatch.setattr(exact_point, "_suggestion", lambda region, _: np.ones(region.M.shape[1]))
    model = svmqp.HardMarginPrimal(np.array([[-1e-10], [1e-10]]), [0, 1]).modify()
    with contextlib.suppress(svmqp.ConvergenceError):
        assert svmqp.solve(model, refine=refine, tol=1e-30).status == "inaccurate"


def test_without_the_linear_program_and_then_without_any_certificate(monkeypatch):
    infeasible = svmqp.HardMarginPrimal(*blobs(20, gap=0)).modify()
    primal = svmqp.SoftMarginPrimal(*blobs(20))
    monkeypatch.setattr(exact_point, "_suggestion", lambda *_: None)
    assert_infeasible(infeasible)
    raised(svmqp.ConvergenceError, primal.modify(penalty=-2 * primal.variables["xi"][0]))
    monkeypatch.setattr(exact_point, "solve_near", lambda *_: None)
    raised(svmqp.ConvergenceError, infeasible)


@pytest.mark.parametrize("declare", [svmqp.HardMarginPrimal, svmqp.KernelDual])
def test_a_gram_matrix_that_rounds_to_ones_proves_nothing(declare):
    hard = {"C": np.inf} if declare is svmqp.KernelDual else {}
    plain = declare([[0], [1], [2]], [0, 1, 0], kernel=svmqp.Gaussian(gamma=1e-20), **hard)
    raised(svmqp.ConvergenceError, plain.modify())


def test_huge_features_leave_a_soft_margin_feasible():
    X = 1e4 * np.arange(4.0)[:, None]
    primal = svmqp.SoftMarginPrimal(X, [0, 1, 0, 1], kernel=svmqp.Polynomial(4))
    s = svmqp.solve(primal.modify(penalty=cp.norm1(primal.variables["w_features"])))
    assert s.status == "optimal"
    assert s.primal_objective == pytest.approx(svmqp.solve(primal).primal_objective, rel=1e-9)


def test_tiny_features_leave_a_hard_margin_feasible():
    primal = svmqp.HardMarginPrimal([[-1e-10], [1e-10]], [0, 1])
    assert_allclose(svmqp.solve(primal.modify({"nonneg": primal.variables["w"] >= 0})).w, [1e10])
