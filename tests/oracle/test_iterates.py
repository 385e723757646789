"""The iterates are those of one uninterrupted run."""

import cvxpy as cp
import numpy as np
import osqp
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from support import SIDES, blobs, formulate

from svmqp.oracle.osqp_run import OSQPRun


def from_cold(qp, k, options):
    solver, tight = osqp.OSQP(), dict.fromkeys(("eps_abs", "eps_rel"), 1e-200)
    P = sp.triu(qp.P, format="csc")
    solver.setup(P, qp.q, qp.A, qp.l, qp.u, verbose=False, max_iter=k, **tight, **options)
    return solver.solve(raise_error=False)


def unscaled(side):
    X, y = blobs(30)
    return formulate(side, X * [1, 30, 0.1], y, 10)


@pytest.mark.parametrize("side", SIDES)
def test_each_iterate_is_that_of_a_cold_run_of_its_length(side):
    qp, wanted = unscaled(side).to_qp(), [1, 2, 49, 50, 51, 100, 101, 333]
    points = {k: point for k, _, point in OSQPRun(qp, {}, 600).points(wanted)}
    assert list(points) == [*wanted, 600]
    for k, point in points.items():
        cold = from_cold(qp, k, {})
        assert np.array_equal(point.x, cold.x) and np.array_equal(point.y, cold.y)
    assert cold.info.rho_updates > 0


@settings(max_examples=20, derandomize=True, deadline=None)
@given(
    side=st.sampled_from(SIDES),
    k=st.integers(1, 120),
    options=st.fixed_dictionaries(
        {},
        optional={
            "rho": st.sampled_from([1e-8, 1e-3, 5.0]),
            "alpha": st.floats(0.5, 1.9),
            "scaling": st.integers(0, 3),
            "adaptive_rho": st.booleans(),
            "adaptive_rho_interval": st.integers(1, 30),
            "adaptive_rho_tolerance": st.floats(1, 6),
            "check_termination": st.integers(0, 9),
            "warm_starting": st.booleans(),
        },
    ),
)
def test_with_any_options(side, k, options):
    qp = unscaled(side).to_qp()
    point = [*OSQPRun(qp, options, 120).points(range(1, 120))][k - 1][2]
    assert np.array_equal(point.x, from_cold(qp, k, options).x)


def test_by_default_it_is_the_run_that_cvxpy_makes():
    X, y = blobs(30)
    dual = formulate("dual", X, y, 1)
    run = OSQPRun(dual.to_qp(), {}, None)
    ((_, _, last),) = run.points([])
    dual.problem.solve(cp.OSQP, polishing=False)
    assert (run.length, run.status) == (dual.problem.solver_stats.num_iters, "solved")
    assert np.array_equal(last.x, dual.variables["alpha"].value)


def test_a_false_claim_of_infeasibility_still_has_iterates():
    qp = formulate("primal", [[-1], [-1e-5], [1e-5], [1]], [0, 0, 1, 1], None).to_qp()
    run = OSQPRun(qp, {}, None)
    assert "infeasible" in run.status
    assert all(np.abs(point.x).max() < 1e6 for *_, point in run.points([1]))
