"""Certificates of own and modified models, against optima in fractions."""

import math
from dataclasses import replace
from fractions import Fraction

import cvxpy as cp
import models
import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.datasets import load_wine
from sklearn.preprocessing import scale

import svmqp
from svmqp.conic.check import bounds
from svmqp.oracle.semidefinite import diagonal_lower_bound
from svmqp.solving.answers import QPAnswer
from svmqp.solving.solution import Solution
from svmqp.terms.check.rational import as_fraction

X, LABELS = (part[::2] for part in load_wine(return_X_y=True))
Y = np.where(LABELS == 1, 1, -1)
MODELS = {
    "l1": lambda: models.l1(X, Y),
    "elastic net": lambda: models.elastic_net(X, Y),
    "pinball": lambda: models.pinball(scale(X), Y, kernel=svmqp.Gaussian(gamma=0.1)),
    "crammer singer": lambda: models.crammer_singer(X, LABELS),
    "fair": lambda: models.fair(X, Y),
}


def moved(solution, x, y):
    point = replace(solution.qp_point, x=x, y=y, limbs=None)
    with np.errstate(all="ignore"):
        return Solution(QPAnswer(solution.formulation, point), solution.tol)


def planted(seed):
    """A QP in whole numbers, often singular and degenerate, whose optimum is at thirds."""
    rng = np.random.default_rng(seed)
    n, m = rng.integers(1, 7), rng.integers(1, 10)
    B, A = (rng.integers(-3, 4, (rows, n)) for rows in (rng.integers(0, n + 2), m))
    x, equal, tight = rng.integers(-5, 6, n), rng.random(m) < 0.2, rng.random(m) < 0.6
    y = rng.integers(0, 4, m) * (tight | equal) * np.where(equal, rng.choice([-1, 1], m), 1)
    P, u = B.T @ B, A @ x + ~(tight | equal)
    q, v = -(P @ x + A.T @ y), cp.Variable(n, name="v")
    bend = (
        cp.quad_form(v, cp.psd_wrap(9 * P)) if seed % 2 or not len(B) else cp.sum_squares(3 * B @ v)
    )
    rows = [3 * A[i] @ v == u[i] if equal[i] else 3 * A[i] @ v <= u[i] for i in range(m)]
    sign, cost = (-1) ** (seed // 2 % 2), bend / 2 + 3 * q @ v + 0.25
    problem = cp.Problem(cp.Minimize(cost) if sign > 0 else cp.Maximize(-cost), rows)
    return problem, sign * (Fraction(int(x @ P @ x), 2) + int(q @ x) + Fraction(1, 4))


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 10**6))
def test_random_qps_are_enclosed_however_poor_the_solution(seed):
    problem, truth = planted(seed)
    s, rng = svmqp.solve(problem), np.random.default_rng(seed)
    proof = svmqp.certify(s)
    assert proof.lower <= truth <= proof.upper
    assert proof.relative_gap < 1e-12
    for size in (1e-9, 1.0, math.nan):
        x, y = (v + size * rng.normal(size=len(v)) for v in (s.qp_point.x, s.qp_point.y))
        proof = svmqp.certify(moved(s, x, y))
        assert proof.lower <= truth <= proof.upper


@pytest.mark.parametrize("name", MODELS)
def test_a_model_and_its_dual_have_tight_bounds_that_overlap(name):
    model = MODELS[name]()
    primal, dual = (svmqp.certify(svmqp.solve(side)) for side in (model, model.dual()))
    assert 0 <= primal.relative_gap < 1e-12
    assert 0 <= dual.relative_gap < 1e-12
    assert dual.lower == pytest.approx(primal.lower, rel=1e-12)
    assert ("Cholesky" in primal.statement) == (name == "pinball")
    assert math.isinf(primal.w_distance) == (name == "l1")


@pytest.mark.parametrize("side", [svmqp.SoftMarginPrimal, svmqp.KernelDual])
@pytest.mark.parametrize("refine", [True, False])
def test_the_textbook_optimum_is_enclosed(side, refine):
    X, y = np.arange(6.0)[:, None], [0, 0, 1, 0, 1, 1]
    s = svmqp.solve(side(X, y).modify(), refine=refine)
    proof = svmqp.certify(s)
    assert proof.lower <= Fraction(26, 9) <= proof.upper
    assert proof.relative_gap < (1e-14 if refine else 1e-2)
    assert abs(Fraction(s.w[0]) - Fraction(2, 3)) <= proof.w_distance
    assert math.isinf(proof.w_distance) == (side is svmqp.KernelDual)


def test_a_rounded_gram_matrix_is_allowed_for_within_a_box():
    dual = svmqp.KernelDual(scale(X) @ scale(X).T, Y, kernel=svmqp.Precomputed())
    proof, plain = (svmqp.certify(svmqp.solve(side)) for side in (dual.modify(), dual))
    assert "indefinite by rounding" in proof.statement
    assert proof.lower - 1e-12 <= plain.lower <= proof.upper
    assert proof.relative_gap < 1e-8


def test_an_indefinite_form_on_free_variables_has_one_bound_only():
    v, above_one = cp.Variable(2), np.nextafter(1, 2)
    P = np.array([[1, above_one], [above_one, 1]])
    s = svmqp.solve(cp.Problem(cp.Minimize(cp.quad_form(v, cp.psd_wrap(P))), [cp.sum(v) >= 1]))
    proof = svmqp.certify(s)
    assert (proof.lower, proof.upper) == (-math.inf, pytest.approx(1))
    assert "no lower bound, as P is not proven" in proof.statement


def test_the_checker_takes_nothing_on_trust():
    v = cp.Variable(2)
    qp = svmqp.Model(cp.Minimize(cp.sum(v)), [cp.sum(v) >= 1, cp.sum(v) <= 2]).to_qp()

    def exact(*values):
        return bounds.fractions(np.array(values, dtype=float))

    zero = exact(0, 0)
    assert bounds.upper_bound(qp, exact(1, 0)) == 1
    assert bounds.upper_bound(qp, exact(1, -1e-300)) is None
    assert bounds.lower_bound(qp, zero, exact(1, 0), zero) == 1
    assert bounds.lower_bound(qp, zero, exact(1, 1e-300), zero) is None
    assert bounds.lower_bound(qp, zero, exact(0, -1), zero) is None


def test_products_are_exact_across_the_range_of_float64():
    M, v = np.array([[1e300, 5e-324, -0.1], [0, 0, 0]]), np.array([1e-300, 3.0, 1 / 3])
    found = bounds.product(sp.csc_array(M), bounds.fractions(v) / 7)
    wanted = [sum(Fraction(a) * Fraction(b) for a, b in zip(r, v, strict=True)) / 7 for r in M]
    assert [*map(as_fraction, found)] == wanted


@pytest.mark.parametrize(("corner", "sign"), [(5.0, 1), (4.0, 0), (np.nextafter(4, 0), -1)])
def test_the_diagonal_bound_tells_definite_from_singular_and_indefinite(corner, sign):
    P = np.array([[1, 2.0**21], [2.0**21, corner * 2.0**40]])
    a, b = map(as_fraction, diagonal_lower_bound(P))
    assert np.sign(float(a)) == np.sign(float(b)) == sign
    assert (1 - a) * (Fraction(P[1, 1]) - b) >= Fraction(P[0, 1]) ** 2
