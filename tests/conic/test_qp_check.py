"""The check of general QPs rejects an answer that breaks any one KKT condition."""

from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp
from support import blobs, dataset

import svmqp
from svmqp.conic.check.point import QPPoint
from svmqp.conic.form import StandardForm

NUDGE, TOL = 1e-7, 1e-9
TARGET = np.array([3.0, 2, 0, 2])


def point_of(qp, x, y, extended):
    x, y = np.array(x, dtype=float), np.array(y, dtype=float)
    limbs = (np.array([v, 0 * v, 0 * v, 0 * v]) for v in (x, y))
    return QPPoint.of_limbs(qp, *limbs) if extended else QPPoint(qp, x, y)


def nearest(u=(1, 1, 1, 2), offset=0.0):
    """min ½‖x − TARGET‖² with x₀ = u₀ and the other x ≤ u. x₁ is held, x₂ free, x₃ just touches."""
    u, identity = np.array(u, dtype=float), sp.csc_matrix(np.eye(4))
    low = np.append(u[0], np.full(3, -np.inf))
    return StandardForm(identity, -TARGET, identity, low, u, offset, 1, {}, {})


@pytest.fixture(params=[False, True], ids=["float64", "limbs"])
def extended(request):
    return request.param


def test_the_optimum_passes(extended):
    point = point_of(nearest(), [1, 1, 0, 2], [2, 1, 0, 0], extended)
    assert point.verdict().tolerance < 1e-13 and point.objectives() == (-6, -6)


@pytest.mark.parametrize(
    ("residual", "dx", "dy"),
    [
        ("stationarity", [0, 0, NUDGE, 0], [0, 0, 0, 0]),
        ("stationarity", [0, 0, 0, 0], [NUDGE, 0, 0, 0]),
        ("primal_feasibility", [NUDGE, 0, 0, 0], [-NUDGE, 0, 0, 0]),
        ("primal_feasibility", [-NUDGE, 0, 0, 0], [NUDGE, 0, 0, 0]),
        ("primal_feasibility", [0, NUDGE, 0, 0], [0, -NUDGE, 0, 0]),
        ("dual_feasibility", [0, 0, NUDGE, 0], [0, 0, -NUDGE, 0]),
        ("complementarity", [0, -NUDGE, 0, 0], [0, NUDGE, 0, 0]),
        ("complementarity", [0, 0, -NUDGE, 0], [0, 0, NUDGE, 0]),
    ],
)
def test_one_condition_is_broken(residual, dx, dy, extended):
    point = point_of(nearest(), np.add([1, 1, 0, 2], dx), np.add([2, 1, 0, 0], dy), extended)
    assert TOL < point.verdict().tolerance < 10 * NUDGE
    assert getattr(point.residuals(), residual) > NUDGE / 2


def test_a_small_product_does_not_excuse_a_wrong_x(extended):
    point = point_of(nearest(), [1, 1, 0, 2 - NUDGE], [2, 1, 0, NUDGE], extended)
    assert point.residuals().max < 1e-13 and point.verdict().tolerance > TOL


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_values_that_are_not_finite(value, extended):
    x, y = np.array([[1, 1, value, 2.0]]), np.array([[2, 1, 0, 0.0]])
    point = QPPoint(nearest(), x[0], y[0], (x, y) if extended else None)
    assert point.kkt_verdict.tolerance == np.inf


def test_an_error_counts_against_the_objective_and_not_what_cancels_in_it(extended):
    x, y = [1 + 1e-12, 1, 0, 2], [2 - 1e-12, 1, 0, 0]
    assert point_of(nearest(), x, y, extended).verdict().tolerance < TOL
    assert point_of(nearest(offset=6 + 1e-6), x, y, extended).verdict().tolerance > TOL


def test_only_limbs_can_show_an_optimum_of_zero(extended):
    point = point_of(nearest(offset=6), [1, 1, 0, 2], [2, 1, 0, 0], extended)
    assert (point.verdict().tolerance < TOL) == extended


def test_later_limbs_are_judged():
    x, y = np.array([[1, 1, 0, 2], [1e-17, 0, 0, 0], [0] * 4]), np.array([[2.0, 1, 0, 0]])
    point = QPPoint.of_limbs(nearest(offset=6), x, y)
    assert point.residuals().primal_feasibility == 1e-17
    assert point.primal_objective == pytest.approx(-2e-17, rel=1e-9, abs=0)
    assert point.verdict().tolerance > TOL


@pytest.mark.parametrize("kernel", [svmqp.Linear(), svmqp.Gaussian(gamma=0.5)], ids=repr)
@pytest.mark.parametrize("declare", [svmqp.SoftMarginPrimal, svmqp.KernelDual])
def test_every_entry_of_a_real_answer_matters(declare, kernel):
    right = svmqp.solve(declare(*blobs(16), kernel=kernel).modify()).qp_point
    for name in ("x", "y"):
        vector = getattr(right, name)
        for unit in np.eye(len(vector)):
            for shift in (NUDGE, -NUDGE):
                if name == "y" and vector @ unit == 0:  # only the dual objective could tell
                    continue
                wrong = replace(right, limbs=None, **{name: vector + shift * unit})
                assert wrong.verdict().tolerance > TOL


@pytest.mark.parametrize("C", [1e-6, 1e-12])
def test_wrong_support_at_tiny_C_where_the_gap_cannot_tell(C, extended):
    qp = svmqp.KernelDual([[0], [1], [3]], [-1, -1, 1], C).to_qp()
    y = np.zeros(len(qp.u))
    y[qp.rows["balance"]], y[qp.rows["upper"]] = -1, [0, 0, 2 - 9 * C]
    assert point_of(qp, [C, 0, C], y, extended).verdict().tolerance > 100 * TOL


def test_a_slightly_negative_multiplier_is_a_slight_error(extended):
    point = point_of(nearest(), [1, 1, 0, 2], [2, 1, -1e-14, -1e-14], extended)
    assert point.verdict().tolerance < 1e-12


@pytest.mark.parametrize(
    ("solver", "options"),
    [
        ("OSQP", {"eps_abs": 1e-10, "eps_rel": 1e-10, "max_iter": 200_000, "polishing": False}),
        ("CLARABEL", {"tol_gap_abs": 1e-12, "tol_gap_rel": 1e-12, "tol_feas": 1e-12}),
    ],
)
@pytest.mark.parametrize("side", ["primal", "dual"])
def test_a_raw_answer_is_judged_to_the_tol_asked_for(side, solver, options):
    if side == "primal":
        plain = svmqp.SoftMarginPrimal(*dataset("heart_scale"))
        model = plain.modify({"nonneg": plain.variables["w"] >= 0}, cp.norm1(plain.variables["w"]))
    else:
        plain = svmqp.KernelDual(*dataset("heart_scale"))
        model = plain.modify({"cap": plain.variables["alpha"] <= 0.5})
    raw = svmqp.solve(model, refine=False, tol=1e-4, solver=solver, solver_options=options)
    assert raw.status == "optimal" and raw.qp_point.limbs is None
    rough = svmqp.solve(model, refine=False, tol=1e-4, solver_options={"max_iter": 10})
    assert rough.status == "inaccurate"
