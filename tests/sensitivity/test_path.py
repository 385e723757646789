import math
import pickle
from dataclasses import dataclass
from itertools import pairwise

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from support import KERNELS, blobs, dataset, declare, task

import svmqp
from svmqp import machines
from svmqp.machines import CSVC, SVDD, Declaration, EpsilonSVR, NuSVR, QuantileRegression, Term

LINEAR_IN_C = [
    EpsilonSVR(epsilon=0.5),
    EpsilonSVR(epsilon=0),
    NuSVR(nu=0.4),
    NuSVR(nu=1),
    QuantileRegression(tau=0.3),
    SVDD(),
]


def assert_matches_solve(formulation, C_min, C_max, count):
    path = svmqp.regularization_path(formulation, C_min=C_min, C_max=C_max)
    rng, data = np.random.default_rng(0), formulation.instance
    inside = np.exp(rng.uniform(np.log(path.C_min), np.log(C_max), count))
    path.at(path.C_min)  # it is checked, and came from solve
    for C in [C_max, *inside, *rng.permutation(path.breakpoints)[:1]]:
        solved = svmqp.solve(formulation.on(data.with_machine(C=C)))
        assert svmqp.compare(path.at(C), solved, tol=1e-8).agree
        # `at` can repair a wrong point, so hold the path's own to the optimum too.
        K, own = data.gram.block(), data.row_sums(path.rough_point(C).beta)
        assert_allclose(K @ own, K @ solved.dual_coef, atol=1e-9 * (1 + C * np.abs(K).max()))
    return path


@pytest.mark.parametrize("name", ["mixture.csv", "heart_scale", "a1a"])
@pytest.mark.parametrize(
    "kernel", [KERNELS[0], svmqp.Polynomial(2, offset=1), KERNELS[2]], ids=repr
)
def test_real_data(name, kernel):
    X, y = dataset(name)
    rows = np.random.default_rng(0).permutation(len(y))[:80]
    assert_matches_solve(svmqp.KernelDual(X[rows], y[rows], kernel=kernel), 1e-3, 1e3, 1)


def degenerate(machine, n, seed, kernel, intercept):
    X, y = task(machine, n, 2, seed)
    weights = np.append([1, 1], np.random.default_rng(seed).integers(0, 3, n - 2))
    intercept = intercept if intercept in machine.intercepts else "free"
    options = {"kernel": kernel, "intercept": intercept, "sample_weight": weights}
    return declare("dual", machine, np.round(X), np.round(y), **options)


seeds = st.integers(0, 10**6)
kernels = st.sampled_from([*KERNELS, lambda A, B: A @ B.T])
intercepts = st.sampled_from(["free", "free", "none", "penalized"])


@settings(max_examples=16)
@given(seeds, kernels, intercepts)
def test_ties_and_duplicates(seed, kernel, intercept):
    assert_matches_solve(degenerate(CSVC(), 30, seed, kernel, intercept), 1e-3, 100, 1)


@pytest.mark.parametrize("machine", LINEAR_IN_C, ids=repr)
@settings(max_examples=3)
@given(seeds, kernels, intercepts)
def test_ties_and_duplicates_in_other_machines(machine, seed, kernel, intercept):
    assert_matches_solve(degenerate(machine, 14, seed, kernel, intercept), 1e-3, 100, 1)


def test_by_hand():
    # w = 6C until the outer rows reach the margin, 1/2 while they leave, then 2C until it is 1.
    primal = svmqp.SoftMarginPrimal([[-2], [-1], [1], [2]], [0, 0, 1, 1])
    path = svmqp.regularization_path(primal, C_min=0.01, C_max=math.inf)
    assert_allclose(path.breakpoints, [1 / 12, 1 / 4, 1 / 2])
    assert path.changes == (
        ((0, "bounded", "free"), (3, "bounded", "free")),
        ((0, "free", "non_support"), (3, "free", "non_support")),
        ((1, "bounded", "free"), (2, "bounded", "free")),
    )
    assert_allclose([path.at(C).w[0] for C in (0.05, 0.2, 0.4, 99)], [0.3, 0.5, 0.8, 1])
    assert path.hard_margin_C == pytest.approx(0.5) and "0.5" in str(path)


@pytest.mark.parametrize("epsilon", [0, 0.5])
def test_a_tube_by_hand(epsilon):
    # Both rows are outside, with w = 2C, until the tube reaches them at w = 2 − ε.
    primal, w = svmqp.Primal(EpsilonSVR(epsilon=epsilon), [[-1], [1]], [3, 7]), 2 - epsilon
    path = svmqp.regularization_path(primal, 0.01, math.inf)
    assert_allclose([*path.breakpoints, path.hard_margin_C], [w / 2, w / 2])
    assert path.changes == (((0, "bounded", "free"), (1, "bounded", "free")),)
    assert_allclose([path.at(C).w[0] for C in (0.3, 50)], [0.6, w])


def test_nu_svr_by_hand():
    # Each side's sum is C/2, so w = C and ε = 2 − C, until the tube closes.
    dual = svmqp.Dual(NuSVR(nu=0.5), [[-1], [1]], [3, 7])
    path = svmqp.regularization_path(dual, 0.01, math.inf)
    assert_allclose([*path.breakpoints, path.hard_margin_C], [2, 2])
    found = [(s.w[0], s.values["epsilon"]) for s in map(path.at, (0.5, 9))]
    assert_allclose(found, [(0.5, 1.5), (2, 0)], atol=1e-14)


def test_a_quantile_by_hand():
    # The lower row is on its bound −C/4 and the upper is free, so w = C/2 until f meets both.
    dual = svmqp.Dual(QuantileRegression(tau=0.75), [[-1], [1]], [3, 7])
    path = svmqp.regularization_path(dual, 0.01, math.inf)
    assert_allclose(path.breakpoints, [4])
    assert path.changes == (((0, "bounded", "free"),),)
    assert_allclose([path.at(1).w[0], path.at(1).b], [0.5, 6.5])


def test_svdd_by_hand():
    # α = (C, 1 − 2C, C) from C = 1/3, where no row is free, to the smallest ball at C = 1/2.
    dual = svmqp.Dual(SVDD(), [[0], [1], [4]])
    path = svmqp.regularization_path(dual, C_max=math.inf)
    assert_allclose([path.C_min, *path.breakpoints, path.hard_margin_C], [1 / 3, 1 / 2, 1 / 2])
    assert_allclose(path.at(0.4).alpha, [0.4, 0.2, 0.4])
    assert_allclose([path.at(C).values["radius_squared"] for C in (0.4, 7)], [0.64, 4])
    assert_allclose(pickle.loads(pickle.dumps(path)).at(1 / 3).alpha, 1 / 3)
    with pytest.raises(svmqp.InputError, match=r"only for C from 0\.333"):
        svmqp.regularization_path(dual, 0.1, 0.3)


@dataclass(frozen=True, kw_only=True)
class Own(machines.Regressor):
    """An absolute loss, with a cost that is not proportional to C and a price on b that grows."""

    C: float = 1.0
    intercepts = ("free",)

    def cap(self, rows):
        return rows.weights + 0.3 * rows.costs

    def origin(self, y):
        return 0.0

    def primal(self, plane, rows):
        loss = self.cap(rows) @ cp.abs(rows.y - plane.f) + self.C * plane.b
        return Declaration(cp.Minimize(plane.norm_squared / 2 + loss))

    def terms(self, rows):
        return [Term(target=rows.y, floor=-self.cap(rows), cap=self.cap(rows))]

    def sums(self, rows):
        return [self.C]


@dataclass(frozen=True, kw_only=True)
class GrowingTargets(machines.Regressor):
    """Its ridge is constant, which keeps the path linear."""

    C: float = 1.0

    def origin(self, y):
        return 0.0

    def primal(self, plane, rows):
        loss = rows.weights @ cp.huber(self.C * rows.y - plane.f) / 2
        return Declaration(cp.Minimize(plane.norm_squared / 2 + loss))

    def terms(self, rows):
        box = {"floor": -rows.weights, "cap": rows.weights}
        return [Term(target=self.C * rows.y, ridge=1 / rows.weights, **box)]


@pytest.mark.parametrize(
    ("machine", "kernel"),
    [(Own(), KERNELS[0]), (Own(), KERNELS[2]), (GrowingTargets(), KERNELS[0])],
)
def test_own_machines(machine, kernel):
    dual = svmqp.Dual(machine, *task(machine, 8), kernel=kernel)
    assert len(assert_matches_solve(dual, 0.01, 30, 1).breakpoints)


def test_a_sum_that_outgrows_its_boxes_ends_the_path():
    path = svmqp.regularization_path(svmqp.Dual(Own(), [[0], [1]], [0, 1]))
    assert path.C_max == pytest.approx(5)  # C ≤ 2 + 0.6C


def test_own_terms_are_held_to_the_primal_along_the_path():
    class Slipped(Own):
        def primal(self, plane, rows):
            return Own(C=min(self.C, 2)).primal(plane, rows)

    with pytest.raises(svmqp.InputError, match="is not the problem that its terms state"):
        svmqp.regularization_path(svmqp.Dual(Slipped(), *task(Own(), 12)), 1, 30)


class Curved(Own):
    def cap(self, rows):
        return rows.costs**2


@pytest.mark.parametrize(
    ("machine", "reason"),
    [
        (EpsilonSVR(loss="squared_epsilon_insensitive"), "not piecewise linear: its ridge"),
        (machines.HuberHinge(), "not piecewise linear: its ridge"),
        (machines.LeastSquares(), "not piecewise linear: its ridge"),
        (machines.NuSVC(), "has no C"),
        (machines.OneClass(), "has no C"),
        (Curved(), "bounds are not affine"),
    ],
)
def test_other_machines_say_why_not(machine, reason):
    with pytest.raises(svmqp.NotApplicableError, match=reason):
        svmqp.regularization_path(declare("dual", machine, *task(machine)))


@pytest.mark.parametrize("machine", LINEAR_IN_C[::2] + LINEAR_IN_C[-1:], ids=repr)
def test_the_plot_shows_each_rows_coefficient(machine):
    path = svmqp.regularization_path(declare("dual", machine, *task(machine, 8)), 0.2, 2)
    ax = path.plot(Figure().add_subplot())
    ends = np.array([curve[-1, 1] for curve in ax.collections[0].get_segments()])
    assert_allclose(ends, path.at(2).dual_coef / 2, atol=1e-9)
    assert ax.get_ylim()[0] < ends.min() and ends.max() < ax.get_ylim()[1]


@pytest.mark.parametrize("name", ["mixture.csv", "heart_scale"])
def test_w_is_linear_between_breakpoints_and_turns_at_each(name):
    X, y = dataset(name)
    path = svmqp.regularization_path(svmqp.KernelDual(X[::4], y[::4]), 0.01, 10)
    ends = [0.01, *path.breakpoints, 10]
    w = np.array([path.at(C).w for C in ends])
    middles = [path.at((low + high) / 2).w for low, high in pairwise(ends)]
    assert_allclose(middles, (w[1:] + w[:-1]) / 2, atol=1e-11)
    slopes = np.diff(w, axis=0) / np.diff(ends)[:, None]
    assert np.linalg.norm(np.diff(slopes, axis=0), axis=1).min() > 1e-6
    assert all(path.changes)


@pytest.mark.parametrize("kernel", KERNELS, ids=repr)
def test_ends_in_the_hard_margin(kernel):
    X, y = blobs(40, gap=3)
    path = svmqp.regularization_path(svmqp.KernelDual(X, y, kernel=kernel), C_max=math.inf)
    hard = svmqp.solve(svmqp.HardMarginPrimal(X, y, kernel=kernel))
    assert path.hard_margin_C == path.breakpoints[-1] == pytest.approx(hard.alpha.max())
    assert svmqp.compare(path.at(1e6), hard, tol=1e-9).agree


@pytest.mark.parametrize("seed", range(4))
def test_an_inseparable_path_ends_too(seed):
    X, y = blobs(40, gap=0.3, seed=seed)
    path = svmqp.regularization_path(svmqp.KernelDual(X, y), C_max=math.inf)
    assert path.hard_margin_C is None and path.breakpoints[-1] < 1e6
    assert_allclose(path.at(1e7).w, svmqp.solve(svmqp.KernelDual(X, y, 1e7)).w)


def test_refusals():
    dual = svmqp.KernelDual(*blobs())
    with pytest.raises(svmqp.InputError, match="outside the path"):
        svmqp.regularization_path(dual, 1, 2).at(3)
    with pytest.raises(svmqp.InputError, match="below C_max"):
        svmqp.regularization_path(dual, 2, 1)
    with pytest.raises(svmqp.InputError, match="piecewise linear"):
        svmqp.regularization_path(svmqp.KernelDual(*blobs(), loss="squared_hinge"))
