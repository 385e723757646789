"""Each cone's projection against the conditions that define it, and against CVXPY's own cones."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from svmqp.conic.cones import Exponential, Power, SecondOrder
from svmqp.support.extended import rational

COUNT = 400
ALPHA = np.random.default_rng(0).uniform(0.02, 0.98, COUNT)
ROWS = np.arange(3 * COUNT).reshape(-1, 3)
CONES = [SecondOrder(np.arange(5 * COUNT).reshape(-1, 5)), Exponential(ROWS), Power(ROWS, ALPHA)]
each_cone = pytest.mark.parametrize("cone", CONES, ids=lambda cone: cone.name)


def fractions(v):
    return [list(map(rational, line)) for line in v.tolist()]


@each_cone
@pytest.mark.parametrize("decades", [0, 3, 12])
def test_moreaus_conditions_hold_to_rounding(cone, decades):
    """p is the projection of v just if p is in K, p − v is in K*, and the two are orthogonal."""
    rng = np.random.default_rng(decades)
    v = rng.normal(size=cone.rows.shape) * 10 ** rng.uniform(-decades, decades, cone.rows.shape)
    v[rng.random(v.shape) < 0.05] = 0
    p, size = cone.project(v)[0], np.abs(v).max(axis=1, keepdims=True)
    nudge = 1e-14 * size * cone.interior_point()
    assert cone.contains(fractions(p + nudge)).all()
    assert cone.contains(fractions(p - v + nudge), dual=True).all()
    assert (np.abs((p * (p - v)).sum(axis=1, keepdims=True)) <= 1e-14 * size**2).all()


@each_cone
def test_the_jacobian_is_the_projections_derivative(cone):
    v, step = np.random.default_rng(1).normal(size=(2, *cone.rows.shape))
    ahead, behind = (cone.project_on_dual(v + h * step)[0] for h in (1e-7, -1e-7))
    jacobians = cone.project_on_dual(v)[1]
    assert_allclose((jacobians @ step[..., None])[..., 0], (ahead - behind) / 2e-7, atol=1e-6)


@each_cone
def test_the_cone_is_cvxpys(cone):
    cone = cone.take(np.arange(COUNT) < 20)
    v, p = np.random.default_rng(2).normal(size=cone.rows.shape), cp.Variable(cone.rows.shape)
    inside = {
        "second-order": cp.SOC(p[:, 0], p[:, 1:], axis=1),
        "exponential": cp.ExpCone(p[:, 0], p[:, 1], p[:, 2]),
        "power": cp.PowCone3D(p[:, 0], p[:, 1], p[:, 2], ALPHA[:20]),
    }[cone.name]
    cp.Problem(cp.Minimize(cp.sum_squares(p - v)), [inside]).solve(solver="CLARABEL")
    assert_allclose(cone.project(v)[0], p.value, atol=2e-3)


@each_cone
@pytest.mark.parametrize("dual", [False, True])
def test_a_point_just_outside_is_not_proven_inside(cone, dual):
    v = np.random.default_rng(3).normal(size=cone.rows.shape)
    p = (cone.project_on_dual if dual else cone.project)(v)[0]
    for k in np.flatnonzero(np.abs(p - v).max(axis=1) > 1e-3)[:40]:
        one = cone.take(np.arange(COUNT) == k)
        assert not one.contains(fractions((p + 1e-11 * (v - p))[[k]]), dual=dual).any()
