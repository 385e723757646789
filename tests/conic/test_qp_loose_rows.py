"""Right-hand sides that are far larger or smaller than the answer, whether or not they bind."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import blobs, dataset

import svmqp

big = pytest.mark.parametrize("M", [1e9, 1e30])


def test_a_loose_sum_on_unscaled_data():
    dual = svmqp.KernelDual(*dataset("sklearn:breast_cancer"))
    s = svmqp.solve(dual.modify({"c": cp.sum(dual.variables["alpha"]) <= 1e8}))
    assert s.dual_objective == pytest.approx(48.8757256, rel=1e-8)  # Clarabel's


@big
def test_loose_rows_change_nothing(M):
    X, y = (part[:200] for part in dataset("sklearn:breast_cancer"))
    primal, dual = svmqp.SoftMarginPrimal(X, y), svmqp.KernelDual(X, y)
    alpha, w, xi = dual.variables["alpha"], primal.variables["w"], primal.variables["xi"]
    plain = svmqp.solve(primal)
    for side, loose in (
        (dual, cp.sum(alpha) <= M),
        (dual, cp.abs(alpha) <= M),  # most rows are then loose
        (primal, cp.abs(w) <= M),
        (primal, xi <= np.geomspace(1e3, M, len(y))),
    ):
        s = svmqp.solve(side.modify({"loose": loose}))
        assert s.primal_objective == pytest.approx(plain.primal_objective, rel=1e-9)
        assert_allclose(s.decision_function(X), plain.decision_function(X), atol=1e-6)
        assert not np.any(s.multipliers["loose"])


@big
def test_the_only_right_hand_side_is_loose(M):
    dual = svmqp.KernelDual([[-1], [1], [3]], [0, 1, 1], np.inf)
    s = svmqp.solve(dual.modify({"c": cp.sum(dual.variables["alpha"]) <= M}))
    assert_allclose(s.values["alpha"], [0.5, 0.5, 0], atol=1e-14)


@big
def test_a_bare_problem_with_loose_bounds(M):
    x = cp.Variable(2)
    svmqp.solve(cp.Problem(cp.Maximize(x @ [1, 1]), [x + cp.sum(x) <= 3, cp.abs(x) <= M]))
    assert_allclose(x.value, [1, 1], rtol=1e-14)


@big
def test_a_loose_row_that_binds(M):
    # Its multiplier is 1, so 2(x − 1) + 1 = 0 where x is free.
    x, t = cp.Variable(2), cp.Variable()
    rows = [x <= [0.25, 2], t + cp.sum(x) <= M]
    svmqp.solve(cp.Problem(cp.Minimize(cp.sum_squares(x - 1) - t), rows))
    assert_allclose([*x.value, t.value, rows[1].dual_value], [0.25, 0.5, M - 0.75, 1], rtol=1e-12)


@big
def test_a_loose_sum_that_bounds_an_inseparable_dual(M):
    dual = svmqp.KernelDual(*blobs(30, 2, gap=0.1), np.inf)
    s = svmqp.solve(dual.modify({"c": cp.sum(dual.variables["alpha"]) <= M}))
    assert s.dual_objective == pytest.approx(M, rel=1e-12)  # the hulls meet, so w = 0


@pytest.mark.parametrize("tiny", [1e-15, 1e-30])
def test_a_tiny_bound_beside_a_bound_of_zero(tiny):
    dual = svmqp.KernelDual(*blobs(40), np.inf, kernel=svmqp.Gaussian(gamma=0.5))
    s = svmqp.solve(dual.modify({"c": dual.variables["alpha"] >= tiny}))
    assert_allclose(s.values["alpha"], np.maximum(svmqp.solve(dual).alpha, tiny), rtol=1e-8)
    assert "solved in balls" not in str(s.stages)  # which takes minutes on more rows


@pytest.mark.parametrize("tiny", [1e-9, 1e-15])
def test_a_tiny_sum(tiny):
    # The sum binds, and the rest is the least ‖w‖: all of it goes to the nearest pair.
    dual = svmqp.KernelDual([[-3], [-1], [1], [2]], [0, 0, 1, 1])
    s = svmqp.solve(dual.modify({"c": cp.sum(dual.variables["alpha"]) <= tiny}))
    assert_allclose(s.values["alpha"] / tiny, [0, 0.5, 0.5, 0], atol=1e-9)


@pytest.mark.parametrize("M", [1e15, 1e30])
def test_loose_rows_hide_no_certificate(M):
    primal = svmqp.SoftMarginPrimal(*blobs(20))
    xi = primal.variables["xi"]
    with pytest.raises(svmqp.InfeasibleError) as caught:
        svmqp.solve(primal.modify({"loose": xi <= M, "negative": cp.sum(xi) <= -1}))
    assert caught.value.certificate["negative"] > 0
    rng, x, t = np.random.default_rng(0), cp.Variable(8), cp.Variable()
    rows = [rng.normal(size=(20, 8)) @ x <= rng.random(20), x <= M]
    with pytest.raises(svmqp.UnboundedError):
        svmqp.solve(cp.Problem(cp.Minimize(cp.sum(x) - t), rows))
