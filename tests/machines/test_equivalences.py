"""What the literature proves about how the machines relate, and some optima by hand."""

import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.metrics import mean_pinball_loss
from sklearn.preprocessing import normalize
from support import KERNELS, SIDES, declare, task, textbook_gram

import svmqp
from svmqp import machines as m

kernels, seeds, sides = st.sampled_from(KERNELS), st.integers(0, 10**6), st.sampled_from(SIDES)
both_sides = pytest.mark.parametrize("side", SIDES)
WEIGHTS = np.arange(40) % 3 + 0.5


def solved(side, *arguments, **options):
    return svmqp.solve(declare(side, *arguments, **options))


@given(kernels, sides, seeds, st.floats(0.7, 0.95))
def test_nu_svc_is_c_svc_at_one_over_rho(kernel, side, seed, nu):
    X, y = task(m.NuSVC(), seed=seed)
    s = solved(side, m.NuSVC(nu=nu), X, y, kernel=kernel, sample_weight=WEIGHTS)
    assume(rho := s.values["rho"])
    same = solved(side, m.CSVC(C=1 / rho), X, y, kernel=kernel, sample_weight=WEIGHTS)
    assert_allclose(s.decision_values - s.b, rho * (same.decision_values - same.b), atol=1e-9 * rho)
    assert same.b_interval[0] - 1e-9 <= s.b / rho <= same.b_interval[1] + 1e-9


@given(kernels, sides, seeds, st.floats(0.05, 1))
def test_nu_svr_is_epsilon_svr_at_its_own_epsilon(kernel, side, seed, nu):
    X, y = task(m.NuSVR(), seed=seed)
    s = solved(side, m.NuSVR(C=2, nu=nu), X, y, kernel=kernel, sample_weight=WEIGHTS)
    epsilon = s.values["epsilon"]
    same = solved(
        side, m.EpsilonSVR(C=2, epsilon=epsilon), X, y, kernel=kernel, sample_weight=WEIGHTS
    )
    assert_allclose(s.decision_values - s.b, same.decision_values - same.b, atol=1e-9)
    tube = 2 * nu * WEIGHTS.sum() * epsilon
    assert s.primal_objective == pytest.approx(same.primal_objective + tube, rel=1e-11)


@given(st.sampled_from(KERNELS[2:]), sides, seeds, st.floats(0.05, 1))
def test_svdd_is_one_class_under_a_radial_kernel(kernel, side, seed, nu):
    X, total = task(m.SVDD(), seed=seed)[0], nu * WEIGHTS.sum()
    ball = solved(side, m.SVDD(C=1 / total), X, kernel=kernel, sample_weight=WEIGHTS)
    plane = solved(side, m.OneClass(nu=nu), X, kernel=kernel, sample_weight=WEIGHTS)
    assert_allclose(total * ball.alpha, plane.alpha, atol=1e-9)
    assert_allclose(
        total * ball.decision_function(X / 2), 2 * plane.decision_function(X / 2), atol=1e-9
    )


@given(st.sampled_from([m.NuSVC, m.OneClass, m.NuSVR]), kernels, seeds, st.floats(0.5, 1))
def test_nu_bounds_the_shares(kind, kernel, seed, nu):
    s = solved("dual", kind(nu=nu), *task(kind(), seed=seed), kernel=kernel)
    assert np.count_nonzero(s.xi) - 1e-9 <= 40 * nu
    assert 40 * nu <= len(s.support) + 1e-9 or s.values["epsilon"] < 1e-12


@given(kernels, sides, seeds)
def test_least_squares_is_one_linear_system(kernel, side, seed):
    X, y = task(m.LeastSquares(), seed=seed)
    K, ones = textbook_gram(kernel, X, X) + np.diag(1 / (4 * WEIGHTS)), np.ones((40, 1))
    *coef, b = np.linalg.solve(np.block([[K, ones], [ones.T, 0]]), np.append(y, 0))
    s = solved(side, m.LeastSquares(C=2), X, y, kernel=kernel, sample_weight=WEIGHTS)
    assert_allclose([*s.dual_coef, s.b], [*coef, b], atol=1e-9)
    assert ((s.roles == "beyond_margin") == (y * s.decision_values > 1)).all()


@given(kernels, sides, seeds, st.floats(0.05, 0.95))
def test_a_quantile_splits_the_rows(kernel, side, seed, tau):
    X, y = task(m.QuantileRegression(), seed=seed)
    s = solved(side, m.QuantileRegression(C=2, tau=tau), X, y, kernel=kernel)
    loss = 40 * mean_pinball_loss(y, s.predict(X), alpha=tau)
    assert s.primal_objective == pytest.approx(s.w_norm**2 / 2 + 2 * loss, rel=1e-11)
    below, above = (np.mean(s.roles == role) for role in ("below_tube", "above_tube"))
    assert below <= tau + 1e-12 and above <= 1 - tau + 1e-12


@both_sides
def test_a_wide_huber_corner_is_the_squared_hinge(side):
    X, y = task(m.CSVC())
    huber = solved(side, m.HuberHinge(C=16, delta=8), X, y)
    assert_allclose(huber.alpha, solved(side, m.CSVC(loss="squared_hinge"), X, y).alpha, atol=1e-11)


@both_sides
@pytest.mark.parametrize("shift", [0, 2.0**30])
def test_the_circle_around_a_square_and_an_outlier(side, shift):
    X = np.array([[1, 0], [-1, 0], [0, 1], [0, -1], [0, 0.5], [0, 3]]) + shift
    s = solved(side, m.SVDD(C=1), X, sample_weight=[1, 1, 1, 1, 1, 0.125])
    found = [*(s.w - shift), s.values["radius_squared"], s.xi[5], s.primal_objective]
    assert_allclose(found, [0, 0, 1, 8, 2], atol=1e-12)
    assert_allclose(s.decision_function(X), [0, 0, 0, 0, 0.75, -8], atol=1e-12)
    assert s.predict(X).tolist() == [1] * 5 + [-1] and s.roles[5] == "outlier"
    assert svmqp.exact(s).objective == 2 and svmqp.certify(s).lower == pytest.approx(2)


@both_sides
@pytest.mark.parametrize("n", [40, 1500])
def test_svdd_of_rows_on_a_sphere(side, n):
    rows = np.random.default_rng(0).normal(size=(n, 3))
    s = solved(side, m.SVDD(C=2 / n), normalize(rows))
    assert_allclose([*s.w, s.values["radius_squared"]], [0, 0, 0, 1], atol=1e-12)
    assert s.predict([[0, 0, 0.9], [0, 0, 1.1]]).tolist() == [1, -1]
    s = solved(side, m.SVDD(C=2 / n), normalize(rows + 2))
    assert s.precision == "float64" and svmqp.certify(s).relative_gap < 1e-12


@both_sides
def test_svdd_at_its_least_c_and_on_one_point(side):
    s = solved(side, m.SVDD(C=1 / 3), [[0], [1], [5]])
    assert_allclose([*s.w, s.values["radius_squared"], s.primal_objective], [2, 1, 14 / 3])
    assert s.b_interval[0] == -math.inf
    for x in (0, 0.3):
        s = solved(side, m.SVDD(), [[x], [x]])
        assert s.predict([[x], [1]]).tolist() == [1, -1] and abs(s.primal_objective) < 1e-30


def test_svdd_with_a_precomputed_kernel_cannot_place_new_rows():
    s = solved("dual", m.SVDD(), np.eye(2), kernel=svmqp.Precomputed())
    with pytest.raises(svmqp.NotApplicableError, match=r"K\(z, z\)"):
        s.predict(np.eye(2))


@both_sides
def test_nu_svr_by_hand(side):
    # The tube around a flat f needs ε = 1/2, and the slope w = ¼·(2 − 0)/2 narrows it.
    s = solved(side, m.NuSVR(C=0.25, nu=0.5), [[0], [2]], [0, 1])
    assert_allclose([*s.w, s.b, s.values["epsilon"]], [0.25, 0.25, 0.25])
    assert svmqp.exact(s).objective == Fraction(3, 32)
    assert solved(side, m.NuSVR(), [[0], [1], [2]], [7, 7, 7]).predict([[5]]) == 7
