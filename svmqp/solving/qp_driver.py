"""Solve a modified model, on its standard form."""

from __future__ import annotations

import numpy as np

from svmqp.conic.check.point import QPPoint
from svmqp.conic.solver.precise import HOPELESS_DOUBT, PreciseFinish
from svmqp.conic.solver.refinement import is_close, refined_at_some_size
from svmqp.conic.solver.scaled import Scaled
from svmqp.formulations.base import QPModel
from svmqp.solving import answers, failure
from svmqp.solving.agreement import require_declared_objective
from svmqp.solving.qp_failure import not_verified, refuse_if_unsolvable
from svmqp.solving.qp_reading import as_solution
from svmqp.solving.settings import Settings
from svmqp.solving.solution import Solution
from svmqp.support.arrays import Vector
from svmqp.support.errors import refuse_modified
from svmqp.support.monitor import Monitor


def solve_modified(formulation: QPModel, settings: Settings, monitor: Monitor) -> Solution:
    if settings.strategy == "working_set":
        refuse_modified("strategy='working_set'")
    qp, obstacle = formulation.qp, ""
    answer = settings.backend.run_standard(qp, monitor, rough=settings.refine)
    if settings.refine:
        point, obstacle = _refined(formulation, answer, settings.tol, monitor)
    else:
        point = QPPoint(qp, *(answer or (np.zeros(len(qp.q)), np.zeros(len(qp.u)))))
    solution = answers.recorded(as_solution(formulation, point, settings.tol), monitor)
    if solution.status == "optimal":
        require_declared_objective(formulation, point)
        return solution
    if settings.refine or monitor.cut_short:
        raise not_verified(solution, obstacle, monitor)
    refuse_if_unsolvable(formulation, qp, monitor)
    if answer is None:
        raise failure.no_numbers(monitor.stages[0])
    return solution


def _refined(
    formulation: QPModel, guess: tuple[Vector, Vector] | None, tol: float, monitor: Monitor
) -> tuple[QPPoint, str]:
    """The best point, by ever dearer means, and what stopped the precise finish, if anything."""

    def goes_on(point: QPPoint) -> bool:
        return point.kkt_verdict.tolerance > tol and not monitor.out_of_time

    point, scaled = refined_at_some_size(Scaled(formulation.qp).at_each_size(), monitor, guess)
    finish = PreciseFinish(point, scaled, formulation, monitor)
    if goes_on(finish.best):
        finish.refine()
    if goes_on(finish.best):
        refuse_if_unsolvable(formulation, formulation.qp, monitor)
    if goes_on(finish.best) and not _is_hopeless(finish.best):
        finish.search()
    if goes_on(finish.best) and finish.drift is not None:
        refuse_if_unsolvable(formulation, formulation.qp, monitor, finish.drift)
    return finish.best, finish.obstacle


def _is_hopeless(point: QPPoint) -> bool:
    """Whether it is near the answer, and the rounding of P would have that refused in any case."""
    return point.data_verdict.tolerance > HOPELESS_DOUBT and is_close(point)
