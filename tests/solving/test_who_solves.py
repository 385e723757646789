"""Which solver runs on which problem, and that it gets the declared problem whole."""

import dataclasses

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import load_breast_cancer
from sklearn.preprocessing import scale
from support import blobs

import svmqp

UNSCALED, LABELS = (part[:300] for part in load_breast_cancer(return_X_y=True))


def solver_stages(solution):
    return [stage for stage in solution.stages if stage.name in cp.installed_solvers()]


@pytest.mark.parametrize("side", [svmqp.SoftMarginPrimal, svmqp.KernelDual])
@pytest.mark.parametrize("kernel", [svmqp.Linear(), svmqp.Gaussian(gamma=0.03)])
@pytest.mark.parametrize("C", [0.1, 10])
def test_osqp_converges_on_a_small_scaled_problem(side, kernel, C):
    (stage,) = solver_stages(svmqp.solve(side(scale(UNSCALED), LABELS, C, kernel=kernel)))
    assert (stage.name, stage.rows) == ("OSQP", 300) and "'solved'" in stage.outcome


def test_a_stall_on_unscaled_data_is_reported_and_the_answer_is_still_the_optimum():
    problem = svmqp.KernelDual(100 * UNSCALED, LABELS, 100)
    solution = svmqp.solve(problem)
    assert "maximum iterations" in solver_stages(solution)[0].outcome
    assert svmqp.certify(solution).relative_gap < 1e-9


@pytest.mark.parametrize("change", [lambda side: side, lambda side: side.modify()])
@pytest.mark.parametrize(
    ("n", "options", "expected"),
    [
        (500, {}, ["OSQP"]),
        (501, {}, []),
        (50, {"strategy": "working_set"}, []),
        (50, {"strategy": "working_set", "solver": "SCS"}, ["SCS"]),
        (600, {"strategy": "direct"}, ["OSQP"]),
        (600, {"solver": "CLARABEL"}, ["CLARABEL"]),
        (600, {"solver_options": {"max_iter": 30}}, ["OSQP"]),
    ],
)
def test_who_runs(change, n, options, expected):
    stages = solver_stages(svmqp.solve(change(svmqp.SoftMarginPrimal(*blobs(n))), **options))
    assert [(stage.name, stage.rows) for stage in stages] == [(name, n) for name in expected]
    if "solver_options" in options:
        assert stages[0].iterations == 30


def test_a_large_problem_is_not_even_declared():
    dual = svmqp.KernelDual(*blobs(600))
    svmqp.solve(dual)
    assert "declaration" not in vars(dual)


def test_the_raw_answer_is_cvxpys_own():
    primal = svmqp.SoftMarginPrimal(*blobs(80))
    raw = svmqp.solve(primal, refine=False)
    primal.problem.solve(solver="OSQP")
    assert_allclose(raw.w, primal.variables["w"].value, rtol=1e-12)


def test_a_solution_is_frozen():
    solution = svmqp.solve(svmqp.KernelDual(np.eye(2), [0, 1]))
    with pytest.raises(dataclasses.FrozenInstanceError):
        solution.tol = 1.0
