import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.svm import LinearSVC
from support import KERNELS, SIDES, blobs, dataset, formulate

import svmqp

every_loss = pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
every_intercept = pytest.mark.parametrize("intercept", ["free", "none", "penalized"])


@every_loss
@every_intercept
@pytest.mark.parametrize("kernel", [*KERNELS, svmqp.Linear(gamma=2, offset=3)], ids=repr)
def test_declarations_agree_with_each_other_and_with_refinement(loss, intercept, kernel):
    X, y = blobs(30)
    options = {"loss": loss, "intercept": intercept, "sample_weight": np.arange(30) % 3}
    formulations = [formulate(side, X + 1, y, 2.0, kernel=kernel, **options) for side in SIDES]
    primal, dual = map(svmqp.solve, formulations)
    assert svmqp.compare(primal, dual, tol=1e-10).agree
    assert primal.kkt.max < 1e-11 and abs(primal.relative_gap) < 1e-12
    for formulation in formulations:
        value = formulation.problem.solve(solver="CLARABEL")
        assert value == pytest.approx(primal.dual_objective, rel=1e-7)
        raw = svmqp.solve(formulation, refine=False, solver="CLARABEL")
        assert_allclose(raw.decision_function(X), primal.decision_function(X), atol=1e-3)


@every_loss
@pytest.mark.parametrize("intercept", ["none", "penalized"])
def test_against_liblinear(loss, intercept):
    X, y = blobs(200, 5)
    X += 0.5
    fitted = {"fit_intercept": intercept != "none", "random_state": 0}
    peer = LinearSVC(loss=loss, dual=True, tol=1e-10, max_iter=10**6, **fitted).fit(X, y)
    s = svmqp.solve(svmqp.SoftMarginPrimal(X, y, loss=loss, intercept=intercept))
    assert_allclose([*s.w, s.b], np.append(peer.coef_, peer.intercept_), atol=1e-8)


@every_loss
@every_intercept
@pytest.mark.parametrize("large", [False, True])
def test_unscaled_and_large(loss, intercept, large):
    X, y = blobs(2500, 5) if large else dataset("sklearn:breast_cancer")
    for kernel in KERNELS[:3:2] if large else KERNELS[:1]:
        s = svmqp.solve(svmqp.KernelDual(X, y, kernel=kernel, loss=loss, intercept=intercept))
        assert abs(s.relative_gap) < 1e-12 and "OSQP" not in [stage.name for stage in s.stages]


def test_squared_hinge_with_more_free_rows_than_a_factor_has_room_for():
    X, y = blobs(3600, 5, gap=0.3)
    dual = svmqp.KernelDual(X, y, kernel=KERNELS[2], loss="squared_hinge", memory_limit=2**27)
    s = svmqp.solve(dual)
    assert len(s.support) > 3000
    assert_allclose(s.alpha, 2 * np.maximum(1 - y * s.decision_function(X), 0), atol=1e-11)


def test_squared_hinge_by_hand():
    # ½w² + 2(1 − w)² is least at w = 4/5, and α = 2Cξ.
    s = svmqp.solve(svmqp.KernelDual([[-1], [1]], [0, 1], loss="squared_hinge"))
    assert_allclose([*s.w, *s.xi, *s.alpha, s.primal_objective], [0.8, 0.2, 0.2, 0.4, 0.4, 0.4])
    assert s.roles.tolist() == ["inside_margin"] * 2


def test_no_plane_through_the_origin():
    with pytest.raises(svmqp.NotSeparableError) as caught:
        svmqp.solve(svmqp.HardMarginPrimal([[1], [3]], [0, 1], intercept="none"))
    assert caught.value.witness.tolist() == [1.5, 0.5]
