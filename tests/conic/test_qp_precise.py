"""The precise finish of modified models, against closed forms and exact weak duality."""

import pickle
from fractions import Fraction

import cvxpy as cp
import numpy as np
import pytest
from pytest import approx
from support import blobs

import svmqp
from svmqp import machines
from svmqp.conic.solver import ball_newton as ball_system
from svmqp.conic.solver import precise

exact = np.frompyfunc(Fraction, 1, 1)


def finishes(s):
    return [stage for stage in s.stages if stage.name == "precise finish"]


def unscaled(seed):
    """Few rows, with ties, repeats, offsets and columns of very different sizes."""
    rng = np.random.default_rng(seed)
    n, d = rng.integers(4, 40), rng.integers(1, 6)
    X, y = blobs(n, d, gap=rng.choice([0, 1, 3]), seed=seed)
    if rng.random() < 0.4:
        X = X.round()
    X = (X + rng.choice([0, 30], d)) * 10 ** rng.uniform(-6, 6, d)
    return X, y, 2.0 ** rng.integers(-20, 30)


def exact_bounds(s, X, y, C, strength, nonneg):
    """Both sides' objectives in rationals, at feasible points made from the answer's digits."""
    point, qp = s.qp_point, s.qp_point.qp
    x, multipliers = (exact(v).sum(axis=0) for v in point.limbs or ([point.x], [point.y]))
    X, y, C, strength = exact(X), y.astype(object), Fraction(C), Fraction(strength)
    w, b = x[qp.variables["w"]], x[qp.variables["b"]]
    w = np.maximum(w, 0) if nonneg else w
    # A large C multiplies a rounding error's worth of slack, which a slight stretch removes.
    upper = min(
        t**2 * (w @ w) / 2
        + t * strength * abs(w).sum()
        + C * np.maximum(1 - t * y * (X @ w + b), 0).sum()
        for t in (1, 1 + Fraction(1, 10**11))
    )
    alpha = np.minimum(np.maximum(multipliers[qp.rows["margin"]], 0), C)
    totals = np.where(y > 0, alpha[y > 0].sum(), alpha[y < 0].sum())
    alpha = alpha * totals.min() / totals
    v = (alpha * y) @ X
    shrunk = np.maximum((v if nonneg else abs(v)) - strength, 0)
    return float(alpha.sum() - shrunk @ shrunk / 2), float(upper)


def assert_within_exact_bounds(X, y, C, strength, nonneg):
    primal = svmqp.SoftMarginPrimal(X, y, C)
    w = primal.variables["w"]
    penalty = strength * cp.norm1(w) if strength else None
    s = svmqp.solve(primal.modify({"nonneg": w >= 0} if nonneg else {}, penalty))
    for bound in exact_bounds(s, X, y, C, strength, nonneg):
        assert (s.primal_objective, s.dual_objective) == approx((bound, bound), rel=1e-9, abs=0)
    return s


@pytest.mark.parametrize("seed", range(30))
def test_stress_l1_and_nonnegative_weights(seed):
    X, y, C = unscaled(seed)
    assert_within_exact_bounds(X, y, C, strength=[0, 1, C][seed % 3], nonneg=seed % 2)


@pytest.mark.parametrize("seed", range(12))
def test_stress_a_cap_is_a_smaller_C(seed):
    """Whole numbers make the Gram matrix exact, so that the rational optimum is the dual's too."""
    rng = np.random.default_rng(seed)
    X, y = blobs(rng.integers(4, 25), 2, seed=seed)
    X, C = (3 * X).round() + rng.choice([0, 30]), 2.0 ** rng.integers(-30, 14)
    dual = svmqp.KernelDual(X, y, np.inf)
    s = svmqp.solve(dual.modify({"cap": dual.variables["alpha"] <= C}))
    truth = float(svmqp.exact(svmqp.solve(svmqp.SoftMarginPrimal(X, y, C))).objective)
    assert (s.primal_objective, s.dual_objective) == approx((truth, truth), rel=1e-9, abs=0)


def test_float64_is_enough_for_scaled_data():
    s = assert_within_exact_bounds(*blobs(), 1.0, strength=1, nonneg=True)
    assert not finishes(s) and s.qp_point.limbs is None


def test_rows_far_from_the_origin_keep_their_digits():
    X, y = blobs()
    s = assert_within_exact_bounds(X + 1e12, y, 1.0, strength=1, nonneg=False)
    point = pickle.loads(pickle.dumps(s)).qp_point
    assert finishes(s) and np.array_equal(point.limbs[0][0], point.x)
    assert type(point)(point.qp, point.x, point.y).verdict().tolerance > 1e-9


def test_two_thousand_rows():
    X, y = blobs(2000, 4)
    assert finishes(assert_within_exact_bounds(X * 1e5, y, 1.0, strength=1, nonneg=True))


def test_an_optimum_of_exactly_zero():
    primal = svmqp.HardMarginPrimal([[-3], [3]], [0, 1])
    s = svmqp.solve(primal.modify(penalty=8.5 * cp.square(primal.variables["w"]) - 1))
    assert s.w == approx([1 / 3], rel=1e-15)
    assert abs(s.primal_objective) < 1e-40 and abs(s.relative_gap) < 1e-9


def test_an_optimum_at_the_origin():
    s = svmqp.solve(svmqp.Primal(machines.NuSVC(nu=0.05), *blobs(gap=0.1)).modify())
    assert s.primal_objective == 0 and not s.w.any()


def test_a_dual_whose_rounding_decides_is_refused():
    X, y = blobs(20, gap=0)
    given = svmqp.KernelDual(X @ X.T * 1e12, y, 100, kernel=svmqp.Precomputed())
    with pytest.raises(svmqp.ConvergenceError, match=r"rounding of .* P.*Modify the primal") as no:
        svmqp.solve(given.modify())
    assert no.value.solution.status == "inaccurate"
    assert_within_exact_bounds(X * 1e6, y, 100.0, strength=0, nonneg=False)


def test_a_primal_whose_factor_decides_is_refused():
    primal = svmqp.SoftMarginPrimal(*blobs(20, 1), 1e12, kernel=svmqp.Gaussian(gamma=1e-6))
    with pytest.raises(svmqp.ConvergenceError, match="Cholesky factor decides") as caught:
        svmqp.solve(primal.modify())
    assert caught.value.solution.status == "inaccurate"


def test_a_rounded_diagonal_that_decides_is_refused():
    """The ball's targets are ‖x‖², of which rounding leaves little this far from the origin."""
    far = svmqp.Primal(machines.SVDD(C=0.1), blobs(30)[0] + 1e7)
    with pytest.raises(svmqp.ConvergenceError, match="decides the answer"):
        svmqp.solve(far.modify())


def hard_case(**options):
    X, y = blobs()
    return svmqp.SoftMarginPrimal(X + 1e12, y, **options).modify()


def test_raw_answers_get_no_finish():
    assert not finishes(svmqp.solve(hard_case(), refine=False, solver_options={"max_iter": 50}))


@pytest.fixture
def in_balls(monkeypatch):
    """As if refinement on a float64 factor had stalled."""
    monkeypatch.setattr(precise.PreciseFinish, "refine", lambda _: None)


def test_size_limit(monkeypatch, in_balls):
    monkeypatch.setattr(ball_system, "MOST_UNKNOWNS", 1)
    with pytest.raises(svmqp.ConvergenceError, match="precise finish stopped at more than"):
        svmqp.solve(hard_case())


def test_memory_limit():
    with pytest.raises(svmqp.MemoryLimitError, match="precise finish"):
        svmqp.solve(hard_case(memory_limit=70_000))


def test_time_limit_and_interrupt(monkeypatch, in_balls):
    search = precise.PreciseFinish.search

    def late(finish):
        finish._monitor._deadline = 0
        search(finish)

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(precise.PreciseFinish, "search", late)
    with pytest.raises(svmqp.ConvergenceError, match="time limit") as caught:
        svmqp.solve(hard_case())
    assert finishes(caught.value.solution)[-1].iterations == 1
    monkeypatch.setattr(ball_system.BallSystem, "solve", interrupt)
    with pytest.raises(KeyboardInterrupt):
        svmqp.solve(hard_case())
