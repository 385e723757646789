"""Solve a modified model, on its standard form."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import scipy.optimize
import scipy.sparse as sp

from svmqp.formulations import Formulation
from svmqp.formulations.base import refuse_modified
from svmqp.formulations.standard_form import StandardForm
from svmqp.optimality.evaluation import Evaluation
from svmqp.optimality.general_qp import GeneralPoint
from svmqp.results.solution import Solution
from svmqp.solving import answers, failure
from svmqp.solving.general.newton import refined_general
from svmqp.solving.monitor import Monitor
from svmqp.solving.settings import Settings
from svmqp.support.errors import InfeasibleError, UnboundedError

LP_INFEASIBLE = 2
REAL_DESCENT = 1e-7  # the linear program's own tolerance


def solve_modified(formulation: Formulation, settings: Settings, monitor: Monitor) -> Solution:
    if settings.strategy == "working_set" or settings.start is not None:
        refuse_modified("start" if settings.start else "strategy='working_set'")
    qp = formulation.to_qp()
    answer = settings.backend.run(qp.declare(), len(qp.u), monitor, rough=settings.refine)
    point = GeneralPoint(qp, np.zeros(len(qp.q)), np.zeros(len(qp.u)))
    if answer is not None:
        point = GeneralPoint(qp, answer.values["x"], np.concatenate([*answer.multipliers.values()]))
    if settings.refine:
        point = refined_general(point, monitor)
    solution = answers.recorded(_as_solution(formulation, point, settings.tol), monitor)
    if solution.status != "optimal":
        if not monitor.cut_short:
            _refuse_if_unsolvable(qp)
        if answer is None and not settings.refine:
            raise failure.no_numbers(monitor.stages[0])
        if settings.refine or monitor.cut_short:
            raise failure.not_converged(solution, monitor.cut_short)
    return solution


def _as_solution(formulation: Formulation, point: GeneralPoint, tol: float) -> Solution:
    """A primal's w is its variable's value, and α < C does not rule out slack."""
    values = _unpacked(point.x, point.qp.variables, formulation.variables)
    multipliers = _unpacked(point.y, point.qp.rows, formulation.constraints)
    plane = Evaluation.of(formulation.instance, formulation.point(values, multipliers))
    if plane.point.xi is None:
        plane = replace(plane, point=replace(plane.point, xi=plane.shortfall))
    return Solution(formulation, plane, tol, (values, multipliers), point)


def _unpacked(vector: Any, places: dict[str, slice], items: Any) -> dict[str, Any]:
    return {k: vector[place].reshape(items[k].shape, order="F") for k, place in places.items()}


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
    if point.success and ray.success and ray.fun < -REAL_DESCENT * (np.abs(qp.q) @ np.abs(ray.x)):
        moving = [name for name, place in qp.variables.items() if ray.x[place].any()]
        raise UnboundedError(
            f"The model is unbounded: it improves without end along {', '.join(moving)}. "
            "Bound those variables, or change the penalty."
        )
