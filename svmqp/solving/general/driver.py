"""Solve a modified model, on its standard form."""

from __future__ import annotations

import numpy as np
import scipy.optimize
import scipy.sparse as sp

from svmqp.formulations.modified import Modified, refuse_modified
from svmqp.formulations.standard_form import StandardForm
from svmqp.optimality.general_qp import GeneralPoint
from svmqp.results.modified_solution import ModifiedSolution
from svmqp.results.solution import Solution
from svmqp.solving import answers, failure
from svmqp.solving.general.newton import refined_general
from svmqp.solving.monitor import Monitor
from svmqp.solving.settings import Settings
from svmqp.support.errors import InfeasibleError, UnboundedError

LP_INFEASIBLE = 2


def solve_modified(formulation: Modified, settings: Settings, monitor: Monitor) -> Solution:
    if settings.strategy == "working_set" or settings.start is not None:
        refuse_modified("start" if settings.start else "strategy='working_set'")
    qp = formulation.to_qp()
    answer = settings.backend.run(qp._declare(), len(qp.u), monitor, rough=settings.refine)
    point = GeneralPoint(qp, np.zeros(len(qp.q)), np.zeros(len(qp.u)))
    if answer is not None:
        point = GeneralPoint(qp, answer.values["x"], np.concatenate([*answer.multipliers.values()]))
    if settings.refine:
        point = refined_general(point, monitor)
    solution = answers.recorded(ModifiedSolution(formulation, point, settings.tol), monitor)
    if solution.status != "optimal":
        if not monitor.cut_short:
            _refuse_if_unsolvable(qp)
        if answer is None and not settings.refine:
            raise failure.no_numbers(monitor.stages[0])
        if settings.refine or monitor.cut_short:
            raise failure.not_converged(solution, monitor.cut_short)
    return solution


def _refuse_if_unsolvable(qp: StandardForm) -> None:
    """Two linear programs tell why: one for a feasible point, one for a ray of endless descent."""
    equal, nothing = qp.is_equality, np.zeros(len(qp.q))
    below, level = qp.A[~equal], qp.A[equal]
    point = scipy.optimize.linprog(nothing, below, qp.u[~equal], level, qp.u[equal], (None, None))
    if point.status == LP_INFEASIBLE:
        raise InfeasibleError(
            f"The model is infeasible: no point meets all of {', '.join(qp.rows)}. "
            "Relax or remove a constraint, or use a soft margin."
        )
    flat = sp.vstack([level, qp.P])
    zeros = np.zeros(below.shape[0]), np.zeros(flat.shape[0])
    ray = scipy.optimize.linprog(qp.q, below, zeros[0], flat, zeros[1], (-1, 1))
    if point.success and ray.success and ray.fun < -1e-7 * (np.abs(qp.q) @ np.abs(ray.x)):
        moving = [name for name, place in qp.variables.items() if ray.x[place].any()]
        raise UnboundedError(
            f"The model is unbounded: it improves without end along {', '.join(moving)}. "
            "Bound those variables, or change the penalty."
        )
