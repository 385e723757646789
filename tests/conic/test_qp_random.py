"""Random convex QPs and LPs whose outcome is planted, in whole numbers so that it is exact."""

import cvxpy as cp
import numpy as np
import pytest
from certificates import assert_infeasible, assert_unbounded
from pytest import approx

import svmqp

SHAPES = ("any", "degenerate", "unconstrained", "equalities", "zero", "origin", "no objective")
FAULTS = ("infeasible", "unbounded", "both")


def planted(seed, kind, spread=0):
    """A model and its optimum. Its rows and columns differ in size by up to 4 ** spread."""
    rng = np.random.default_rng([seed, (SHAPES + FAULTS).index(kind)])

    def whole(*shape):
        return rng.integers(-4, 5, shape) * (rng.random(shape) < rng.choice([0.5, 1])) * 1.0

    n = rng.integers(1, 13)
    m = 0 if kind == "unconstrained" else rng.integers(1, 3 * n + 1)
    F, A = whole(rng.choice([0, n // 2, n]) * (kind != "no objective"), n), whole(m, n)
    if kind == "degenerate":  # repeated rows, and sums of others
        A = np.vstack([A, A[: m // 2], A[::2] + A[::-2]])
    equal = rng.random(len(A)) < (1 if kind == "equalities" else rng.choice([0, 0.3]))
    if kind in ("unbounded", "both"):  # along the ray, F is 0 and no row tightens
        ray = np.append(1, whole(n - 1))
        F[:, 0] -= F @ ray
        A[:, 0] -= A @ ray + ~equal * rng.integers(0, 2, len(A))
    x = whole(n) * (kind != "origin")
    slack = ~equal * np.abs(whole(len(A))) * (rng.random(len(A)) < 0.6)
    y = np.where(equal, 1, -1) * -np.abs(whole(len(A))) * (slack == 0) * (kind != "no objective")
    q, u = -F.T @ (F @ x) - A.T @ y, A @ x + slack
    if kind in ("unbounded", "both"):
        q[0] -= q @ ray + 1
    if kind in ("infeasible", "both"):  # a row that a sum of the others contradicts
        weights = np.abs(whole(len(A))) * (A @ ray == 0 if kind == "both" else 1)
        A, u = np.vstack([A, -weights @ A]), np.append(u, -weights @ u - 1)
        equal = np.append(equal, False)
    optimum = (F @ x) @ (F @ x) / 2 + q @ x
    offset = -optimum if kind == "zero" else 0.0

    columns, rows = (2.0 ** rng.integers(-spread, spread + 1, k) for k in (n, len(A)))
    z = cp.Variable(n, name="z")
    F, A, q, u = F * columns, rows[:, None] * A * columns, q * columns, u * rows
    cost = q @ z + offset
    if len(F):
        cost += cp.sum_squares(F @ z) / 2 if seed % 2 else cp.quad_form(z, cp.psd_wrap(F.T @ F)) / 2
    constraints = {"equal": A[equal] @ z == u[equal]} if equal.any() else {}
    constraints |= {"below": A[~equal] @ z <= u[~equal]} if not equal.all() else {}
    objective = cp.Minimize(0 if kind == "no objective" else cost)
    return svmqp.Model(objective, constraints), optimum + offset


def assert_solved(model, optimum):
    s = svmqp.solve(model)
    assert s.status == "optimal"
    assert (s.primal_objective, s.dual_objective) == approx((optimum,) * 2, rel=1e-9, abs=1e-25)


def check(seed, kind, spread, dual):
    model, optimum = planted(seed, kind, spread)
    model = model.dual() if dual else model
    if kind in SHAPES:
        assert_solved(model, optimum)
    elif kind == ("infeasible" if dual else "unbounded"):  # the other side has a planted point
        assert_unbounded(model)
    else:
        assert_infeasible(model)


@pytest.mark.parametrize("dual", [False, True], ids=["primal", "dual"])
@pytest.mark.parametrize("kind", SHAPES + FAULTS)
def test_the_planted_outcome(kind, dual):
    for seed, spread in [(6, 0), (1, 0), (42, 10)]:
        check(seed, kind, spread, dual)
