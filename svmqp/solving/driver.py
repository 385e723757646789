"""Declare, solve, refine, check."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from svmqp.errors import InputError
from svmqp.formulations import Formulation
from svmqp.inputs import positive_number
from svmqp.optimality.separability import conflict_witness
from svmqp.solution import Solution
from svmqp.solving import answers, failure, refinement
from svmqp.solving.adapter import Backend
from svmqp.solving.merged import Merged
from svmqp.solving.monitor import Monitor
from svmqp.threads import one_blas_thread


def solve(
    formulation: Formulation,
    *,
    tol: float = 1e-9,
    refine: bool = True,
    solver: str = "OSQP",
    solver_options: Mapping[str, Any] | None = None,
) -> Solution:
    """The verified optimum of a formulation.

    tol: the tolerance of the check. Refinement goes to rounding level whatever it is.
    refine: False returns the solver's raw answer, with a `status` that says whether it passes.
    solver, solver_options: any installed CVXPY solver, and its own options.

    Raises NotSeparableError with a proof, or ConvergenceError with the best attempt.
    """
    if not isinstance(formulation, Formulation):
        raise InputError(
            f"solve takes a formulation, such as KernelDual(X, y), not {formulation!r}"
        )
    tol, backend = positive_number("tol", tol), Backend.choose(solver, solver_options)
    data, monitor = formulation._instance, Monitor()
    with one_blas_thread(), np.errstate(all="ignore"):
        if data.hard:
            failure.refuse_with(conflict_witness(data))
        answer = backend.run(formulation, monitor, rough=refine)
        if refine:
            merged = Merged(data)
            point = merged.gather(answers.as_point(formulation, answer))
            point = merged.scatter(refinement.refine(merged.instance, point, monitor))
            solution = answers.refined(formulation, point, tol, monitor)
        else:
            solution = answers.raw(formulation, answer, tol, monitor)
        if solution.status != "optimal":
            failure.refuse_if_not_separable(data, solution)
            if refine:
                raise failure.not_converged(solution, monitor.out_of_time)
    return solution
