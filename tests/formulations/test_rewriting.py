"""Convex QPs that CVXPY alone would refuse or compile wrongly, and what only looks like one."""

import pickle

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

import svmqp
from svmqp.formulations import rewriting

TARGET = np.array([3.0, -4, 1, 2])


def optimum(cost, *constraints, **options):
    return svmqp.solve(cp.Problem(cp.Minimize(cost), list(constraints)), **options).primal_objective


def as_matrix(w):
    return cp.reshape(w, (2, 2), order="F")


@pytest.mark.parametrize(
    "squared_norm",
    [
        lambda w: cp.norm(w) ** 2,
        lambda w: cp.square(cp.norm2(w)),
        lambda w: cp.power(cp.pnorm(w, 2, approx=False), 2.0, approx=False),
        lambda w: cp.norm(w) * cp.norm(w),
        lambda w: (cp.norm(w) / 2) ** 2 * 4,
        lambda w: cp.square(0.5 * cp.norm(w)) * 4,
        lambda w: cp.square(-cp.norm(w)),
        lambda w: cp.quad_over_lin(cp.norm(w), 2) * 2,
        lambda w: cp.norm(as_matrix(w), "fro") ** 2,
        lambda w: cp.sum(cp.norm(as_matrix(w), axis=0) ** 2),
        lambda w: cp.sum_squares(cp.norm(as_matrix(w), axis=1, keepdims=True)),
        lambda w: cp.sum_squares(cp.hstack([cp.norm(w[:1]), cp.norm(w[1:])])),
        lambda w: cp.norm(cp.abs(w)) ** 2,
        lambda w: cp.mixed_norm(as_matrix(w), 2, 2) ** 2,
        lambda w: cp.sum_squares(w) ** 1,
    ],
)
def test_a_squared_norm_is_a_sum_of_squares(squared_norm):
    w = cp.Variable(4)
    assert optimum(squared_norm(w), TARGET @ w >= 30) == pytest.approx(30, rel=1e-12)
    assert_allclose(w.value, TARGET)


def test_a_zeroth_power_is_one_in_each_entry():
    x, idle = cp.Variable(4), cp.Variable(2)
    cost = 2 * cp.sum(x**0) + cp.sum(x**2) + cp.sum(idle**0)
    s = svmqp.solve(cp.Problem(cp.Minimize(cost), [x[0] >= cp.sum(x**0)]))
    proof = svmqp.certify(s)
    assert proof.lower <= 26 <= proof.upper and s.primal_objective == 26


@pytest.mark.parametrize("side", [lambda model: model, svmqp.Model.dual], ids=["primal", "dual"])
def test_a_wrong_compilation_is_not_optimal(side, monkeypatch):
    monkeypatch.setattr(rewriting, "_respelled", lambda node: node)
    x = cp.Variable(4, name="x")
    model = svmqp.Model(cp.Minimize(cp.sum(x**0) + cp.sum_squares(x)), [x >= 1])
    with pytest.raises(svmqp.InputError, match="that is 8, and the compiled one is 5"):
        svmqp.solve(side(model))


@pytest.mark.parametrize(
    "cost",
    [
        lambda x: cp.quad_over_lin(x, -2),
        lambda x: cp.quad_over_lin(cp.abs(x), -2) + cp.sum_squares(x),
        lambda x: cp.quad_over_lin(cp.norm(x), -2),
        lambda x: cp.quad_over_lin(np.ones(2), -1) * cp.norm1(x),
        lambda x: cp.quad_form(x, np.diag([1, 1, -1e-13])),
        lambda x: cp.quad_form(x, cp.psd_wrap(np.diag([1e15, 1e15, -1e-9]))),
        lambda x: cp.quad_form(x, cp.psd_wrap(np.array([[1e9, 0, 0], [0, 1, 1e-9], [0, 1e-9, 0]]))),
        lambda x: cp.quad_form(x, cp.psd_wrap(1e12 + np.diag([1.0, 1, -1]))),
        lambda x: cp.quad_form(x, cp.psd_wrap(np.array([[1.0, 3, 0], [0, 1, 0], [0, 0, 1]]))),
        lambda x: cp.quad_form(x - 1, sp.diags_array([1e20, 1, -1]), assume_PSD=True),
    ],
)
def test_a_saddle_is_refused_at_any_scale(cost):
    primal = svmqp.SoftMarginPrimal(np.eye(3), [0, 1, 1])
    x = primal.variables["w"]
    for attempt in (
        lambda: optimum(cost(x), cp.abs(x) <= 1),
        lambda: svmqp.Model(cp.Maximize(-cost(x))),
        lambda: primal.modify(penalty=cost(x)),
    ):
        with pytest.raises(svmqp.InputError, match=r"not convex.*\bw\b"):
            attempt()


@pytest.mark.parametrize("held", [np.asarray, lambda K: cp.Parameter(K.shape, PSD=True, value=K)])
def test_a_matrix_of_low_rank_is_convex(held):
    G = 50 * np.random.default_rng(1).normal(size=(40, 2))
    a = cp.Variable(40)
    peer = cp.Problem(cp.Minimize(cp.sum_squares(G.T @ a) - cp.sum(a)), [a >= 0, a <= 1])
    found = optimum(cp.quad_form(a, held(G @ G.T)) - cp.sum(a), a >= 0, a <= 1)
    assert found == pytest.approx(peer.solve(cp.CLARABEL), rel=1e-6)


def test_a_model_does_not_change_with_the_array_of_its_bounds():
    floor = np.array([3.0, -np.inf, 4])
    x = cp.Variable(3, name="x", bounds=[floor, None])
    model = svmqp.Model(cp.Minimize(cp.sum_squares(x)), [cp.sum(x) >= 0])
    floor[0] = 9
    for same in (model, model.modify({"low": x <= 50}), pickle.loads(pickle.dumps(model))):
        assert_allclose(svmqp.solve(same).values["x"], [3, 0, 4], atol=1e-14)
    assert svmqp.solve(model).value(cp.sum(x)) == pytest.approx(7)
    assert optimum(cp.sum_squares(x)) == pytest.approx(97)


@pytest.mark.parametrize(
    "capped",
    [
        lambda x, cap: x <= cap,
        lambda x, cap: -x >= -cap,
        lambda x, cap: cap - x >= 0,
        lambda x, cap: cp.NonNeg(cap - x),
        lambda x, cap: x + 1 <= cp.Constant(cap) + 1,
        lambda x, cap: cp.maximum(x, -9) <= cap,
        lambda x, cap: x <= cp.Parameter(4, value=cap),
    ],
)
def test_an_infinite_bound_is_no_bound(capped):
    x = cp.Variable(4)
    limit, idle = capped(x, np.array([1, np.inf, np.inf, 0])), x >= -np.inf
    assert optimum(cp.sum_squares(x - TARGET), limit, idle) == pytest.approx(8)
    assert_allclose(x.value, [1, -4, 1, 0], atol=1e-14)
    assert_allclose(limit.dual_value, [4, 0, 0, 4])
    assert_array_equal(idle.dual_value, np.zeros(4))


def test_functions_of_parameters_are_constants():
    k, two = cp.Parameter(nonneg=True, value=4.0), cp.Parameter(value=2)
    x, z = cp.Variable(), cp.Variable(bounds=[cp.sqrt(k), None])
    cost = (k - 3) * cp.power(x, two) + cp.huber(z + 8, k) + cp.log(k)
    assert optimum(cost, x >= k**2) == pytest.approx(256 + 64 + np.log(4))
    k.value = 9.0
    assert optimum(cost, x >= k**2) == pytest.approx(6 * 81**2 + 117 + np.log(9))


def test_a_parameter_that_makes_no_sense_is_refused():
    k = cp.Parameter(value=-1.0)
    x = cp.Variable(name="x", bounds=[0, k])
    with pytest.raises(svmqp.InputError, match="bounds in x"):
        optimum(x)
    with pytest.raises(svmqp.InputError, match="NaN"):
        optimum(cp.square(cp.Variable() - cp.sqrt(k)))


def test_a_symmetric_variable_is_solved_dualised_and_saved(tmp_path):
    S, target = cp.Variable((3, 3), name="S", symmetric=True), np.arange(9.0).reshape(3, 3)
    model = svmqp.Model(cp.Minimize(cp.sum((S - target) ** 2)), {"cap": S[0, 2] <= 1})
    wanted = (target + target.T) / 2
    wanted[0, 2] = wanted[2, 0] = 1
    svmqp.solve(model).save(tmp_path / "s.npz")
    s = svmqp.load(tmp_path / "s.npz")
    assert_allclose(s.values["S"], wanted, atol=1e-13)
    assert s.multipliers["cap"] == pytest.approx(12)
    assert svmqp.solve(model.dual()).dual_objective == pytest.approx(((wanted - target) ** 2).sum())


@pytest.mark.parametrize("solver", ["OSQP", "CLARABEL", "HIGHS"])
@pytest.mark.parametrize("refine", [True, False])
def test_a_problem_needs_no_constraints(refine, solver):
    x, options = cp.Variable(4), {"refine": refine, "solver": solver}
    assert optimum(cp.sum_squares(x) - 2 * TARGET @ x, **options) == pytest.approx(-30, rel=1e-4)
    for endless in (TARGET @ x, x[0] ** 2 + x[1]):
        with pytest.raises(svmqp.UnboundedError):
            optimum(endless, **options)


@pytest.mark.parametrize("refine", [True, False])
def test_an_lp_solver_solves_an_lp(refine):
    x = cp.Variable(4, nonneg=True)
    assert optimum(TARGET @ x, cp.sum(x) == 2, solver="SCIPY", refine=refine) == pytest.approx(-8)


def test_an_empty_sum_is_zero_and_an_empty_variable_is_refused():
    x = cp.Variable(2)
    assert optimum(cp.sum(cp.pos(np.ones((0, 2)) @ x)) + cp.sum(x), x >= 1) == pytest.approx(2)
    with pytest.raises(svmqp.InputError, match="empty variable none"):
        optimum(cp.sum(x) + cp.sum(cp.Variable(0, name="none")), x >= 1)
