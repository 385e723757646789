"""Random cone programs whose optimum, or lack of one, is planted."""

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import svmqp
from svmqp.conic.check.point import QPPoint

seeds = given(st.integers(0, 10**6))
quick = settings(max_examples=25, deadline=None, derandomize=True)


def face(rng, kind, alpha):
    """Return s on the boundary of a cone and y on that of its dual, with s·y = 0."""
    if kind == "soc":
        v = rng.normal(size=rng.integers(1, 5))
        return np.append(np.linalg.norm(v), v), np.append(np.linalg.norm(v), -v)
    rho = rng.normal()
    if kind == "exp":
        return np.array([rho, 1, np.exp(rho)]), np.array([-1, rho - 1, np.exp(-rho)])
    if kind == "pow":
        a, b = np.exp((1 - alpha) * rho), np.exp(-alpha * rho)
        return np.array([a, b, 1]), np.array([alpha / a, (1 - alpha) / b, -1])
    return np.eye(2)


class Blocks:
    """Random cones, each with a complementary pair and a point inside both it and its dual."""

    def __init__(self, seed):
        rng = self.rng = np.random.default_rng(seed)
        self.kinds = rng.choice(["soc", "exp", "pow", "linear"], rng.integers(2, 8)).tolist()
        self.kinds[0] = "soc" if self.kinds[0] == "linear" else self.kinds[0]
        self.alphas = rng.uniform(0.1, 0.9, len(self.kinds))
        pairs, inside = [], []
        for kind, alpha in zip(self.kinds, self.alphas, strict=True):
            s, y = face(rng, kind, alpha)
            known = {"exp": [-0.6, 0.4, 0.7], "pow": [1, 1, 0], "linear": [1, 1]}
            inside.append(e := np.array(known.get(kind, np.eye(len(s))[0]), dtype=float))
            pairs.append([(s, y), (s, y), (s + e, 0 * y), (0 * s, y + e)][rng.integers(4)])
        self.s, self.y = map(np.concatenate, zip(*pairs, strict=True))
        self.inside, self.ends = np.concatenate(inside), np.cumsum([len(e) for e in inside])
        self.n = rng.integers(2, 12)
        self.A = rng.normal(size=(len(self.s), self.n)) * 10 ** rng.uniform(-2, 2, self.n)
        self.x = rng.normal(size=self.n) / np.abs(self.A).max(axis=0)

    def problem(self, q, A, u, curvature=None):
        x, constraints = cp.Variable(self.n, name="x"), []
        for kind, alpha, start, end in zip(
            self.kinds, self.alphas, [0, *self.ends], self.ends, strict=False
        ):
            s = u[start:end] - A[start:end] @ x
            make = {
                "soc": lambda s, _: cp.SOC(s[0], s[1:]),
                "exp": lambda s, _: cp.ExpCone(*s),
                "pow": lambda s, alpha: cp.PowCone3D(*s, alpha),
                "linear": lambda s, _: s >= 0,
            }
            constraints.append(make[kind](s, alpha))
        cost = q @ x if curvature is None else q @ x + curvature @ cp.square(x) / 2
        return svmqp.Model(cp.Minimize(cost), constraints)

    def solvable(self):
        """Return a problem whose only optimum is self.x, and its value."""
        curvature = np.abs(self.A).max(axis=0) ** 2 * self.rng.uniform(0.01, 1, self.n)
        q = -curvature * self.x - self.y @ self.A
        value = q @ self.x + curvature @ self.x**2 / 2
        return self.problem(q, self.A, self.A @ self.x + self.s, curvature), value


def with_an_interior(blocks):
    """Make Slater's condition hold, without which rounding alone can make a problem infeasible."""
    direction = blocks.x * blocks.rng.normal(size=blocks.n)
    blocks.A -= np.outer(
        blocks.A @ direction + blocks.inside, blocks.A.std(axis=0) ** 2 * direction
    ) / (blocks.A.std(axis=0) ** 2 @ direction**2)
    return blocks


@quick
@seeds
def test_the_planted_optimum_is_found(seed):
    blocks = with_an_interior(Blocks(seed))
    model, value = blocks.solvable()
    s = svmqp.solve(model)
    assert s.primal_objective == pytest.approx(value, rel=1e-9)
    units = np.abs(blocks.A).max(axis=0)
    assert_allclose(s.values["x"] * units, blocks.x * units, atol=1e-8)


@quick
@seeds
def test_a_planted_error_fails_the_check(seed):
    blocks = with_an_interior(Blocks(seed))
    best = svmqp.solve(blocks.solvable()[0]).qp_point
    x, y = (v + 1e-6 * np.abs(v).max() * blocks.rng.normal(size=len(v)) for v in (best.x, best.y))
    assert QPPoint(best.qp, x, best.y).verdict().tolerance > 1e-9
    assert not best.y.any() or QPPoint(best.qp, best.x, y).verdict().tolerance > 1e-9


@quick
@seeds
def test_an_infeasible_problem_has_a_certificate(seed):
    blocks = Blocks(seed)
    y = blocks.y + blocks.inside
    A, u = blocks.A - np.outer(y, y @ blocks.A) / (y @ y), blocks.rng.normal(size=len(y))
    if blocks.n >= len(y) - 1:  # else rounding gives A full row rank, and some huge x is feasible
        A[:, len(y) - 2 :] = 0
    u -= y * (u @ y + 1) / (y @ y)
    with pytest.raises(svmqp.InfeasibleError) as caught:
        svmqp.solve(blocks.problem(np.zeros(blocks.n), A, u))
    found = np.concatenate(
        [
            np.ravel(caught.value.certificate[f"constraint_{k}"], order="F")
            for k in range(len(blocks.kinds))
        ]
    )
    assert found @ u < 0
    assert_allclose(found @ A, 0, atol=1e-13 * np.abs(A).max())


@quick
@seeds
def test_an_unbounded_problem_has_a_ray(seed):
    blocks = with_an_interior(Blocks(seed))
    ray = np.linalg.lstsq(blocks.A, -blocks.inside)[0]
    q = -ray * np.abs(blocks.A).max(axis=0) ** 2
    with pytest.raises(svmqp.UnboundedError) as caught:
        svmqp.solve(blocks.problem(q, blocks.A, blocks.A @ blocks.x + blocks.s))
    assert q @ caught.value.ray["x"] < 0


def test_a_far_point_of_an_unbounded_logarithm_is_no_optimum():
    with pytest.raises(svmqp.ConvergenceError):
        svmqp.solve(svmqp.Model(cp.Minimize(-cp.log(cp.Variable()))))


def test_an_infeasible_problem_that_also_has_a_ray_is_infeasible():
    t = cp.Variable()
    with pytest.raises(svmqp.InfeasibleError):
        svmqp.solve(svmqp.Model(cp.Minimize(t), [cp.exp(t) <= -1]))


@pytest.mark.parametrize(
    "problem",
    [
        lambda x: (cp.Minimize(x[1]), [cp.norm(x) <= 1, x[0] >= 1]),
        lambda x: (cp.Minimize(cp.square(x[1] - 1)), [cp.norm(cp.hstack([x[0], 1])) <= x[0]]),
    ],
    ids=["no interior", "infeasible by no margin"],
)
def test_a_problem_without_kkt_multipliers_is_not_called_optimal(problem):
    with pytest.raises(svmqp.ConvergenceError):
        svmqp.solve(svmqp.Model(*problem(cp.Variable(2, name="x"))))


@pytest.mark.parametrize("centre", [1e-17, 1e-12, 1e-8, 1e-7, 1e-6])
def test_a_tiny_constant_in_a_cone_asks_for_no_more_than_float64_holds(centre):
    x, cost = cp.Variable(3, name="x"), np.array([1.0, 2.0, 2.0])
    s = svmqp.solve(svmqp.Model(cp.Minimize(cp.norm(x - centre)), [cost @ x >= 3]))
    assert s.primal_objective == pytest.approx(1 - 5 * centre / 3, rel=1e-12)
