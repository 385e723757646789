"""Hold the optimum of a user's own terms to that user's primal, however it is written."""

from __future__ import annotations

import numpy as np

from svmqp.formulations.base import Named
from svmqp.formulations.loss_problem import POSITION, loss_problem
from svmqp.formulations.standard_form import StandardForm, unpacked
from svmqp.optimality.general_qp import QPPoint
from svmqp.problem.instance import Instance
from svmqp.problem.point import intercept
from svmqp.results.solution import Solution
from svmqp.solving.declared import SLACK
from svmqp.solving.general.precise import PreciseFinish
from svmqp.solving.general.refinement import NEARLY, PASSING, refined_general
from svmqp.solving.general.scaled import Scaled
from svmqp.solving.monitor import Monitor
from svmqp.support.arrays import ROUNDING
from svmqp.support.errors import ConvergenceError, InputError


def require_own_primal(solution: Solution, monitor: Monitor) -> tuple[Named, Named]:
    """Raise unless the answer is the primal's optimum; else give the primal's named parts."""
    answer, data = solution.evaluation, solution.evaluation.instance
    b, f_scale = intercept(data, answer.point.b), answer.f_scale or 1.0
    norm_squared = answer.w_norm_squared + (b * b if data.intercept == "penalized" else 0.0)
    sizes = np.abs(answer.dual_coef[answer.dual_coef != 0])
    work = f_scale * float(sizes.mean() if len(sizes) else data.costs.mean())
    declared = loss_problem(data, answer.f, b, norm_squared, answer.dual_coef, f_scale, work)
    qp = StandardForm.of(declared)
    units = np.full(len(qp.q), f_scale)  # a loss's own variables are as large as f
    units[qp.variables[POSITION]] = 1
    accuracy = SLACK * max(solution.verdict.tolerance, NEARLY)
    accuracy += SLACK * ROUNDING * np.abs(answer.f).max() / f_scale
    accuracy += ROUNDING * np.abs(answer.point.beta).sum() * f_scale / work
    point = _solved(qp.rescaled(units, f_scale, work), data, accuracy, monitor)
    x, y = point.x * units, point.y * work / f_scale
    values = unpacked(x, qp.variables, declared.variables)
    moves, name = np.abs(values.pop(POSITION) - 1), type(data.machine).__name__
    doubt = accuracy * (abs(solution.dual_objective) + f_scale * np.abs(answer.dual_coef).sum())
    found = qp.objective(x)
    if monitor.out_of_time:
        raise ConvergenceError(
            f"The time limit was reached before the answer was held to {name}.primal. Raise it."
        )
    if not _meets_kkt(point):
        raise ConvergenceError(
            f"The answer could not be held to {name}.primal, whose loss showed no optimum nearby. "
            "Check that it is bounded and feasible. If so, scale X, or lower C."
        )
    if moves[-1] > accuracy:
        fault = "the primal must hold plane.norm_squared / 2"
    elif moves.max() > accuracy:
        row = int(moves.argmax())
        place = (
            "in b"
            if row == data.n
            else f"on {data.row_name(row)}, where y = {data.y[row]:g} and f = "
        )
        place += "" if row == data.n else f"{answer.f[row]:.6g}"
        fault = f"at their optimum the primal's loss has another slope {place}"
    elif abs(found - solution.dual_objective) > doubt + ROUNDING * abs(qp.offset):
        fault = f"their optimum is {solution.dual_objective:.9g}, and the primal's {found:.9g}"
    else:
        monitor.record("own primal", data.n, "it has the same optimum as the terms")
        solution.stages = tuple(monitor.stages)
        return values | {"f": answer.f}, unpacked(y, qp.rows, declared.constraints)
    raise InputError(
        f"The primal of {data.machine!r} is not the problem that its terms state: {fault}. "
        "Correct one of the two."
    )


def _solved(qp: StandardForm, data: Instance, accuracy: float, monitor: Monitor) -> QPPoint:
    """More digits are needed where C is so far above every α that it hides them."""
    scaled = Scaled(qp)
    finish = PreciseFinish(refined_general(scaled, monitor), scaled, data, monitor)
    for method in (finish.refine, finish.search):
        point = finish.best
        stays = np.abs(point.x[qp.variables[POSITION]] - 1).max() <= accuracy
        # A plane that moves puts the blame on the user, which takes a verified answer.
        is_settled = _meets_kkt(point) and (stays or point.kkt_verdict.tolerance <= PASSING)
        if not (is_settled or monitor.out_of_time):
            method()
    return finish.best


def _meets_kkt(point: QPPoint) -> bool:
    """Against the mean size too, since most moves and slacks should be 0."""
    sums, held = point.sums, point.qp.is_equality | (point.y > 0)
    misses = np.abs(sums.gradient), np.where(held, np.abs(sums.excess), sums.excess)
    sizes = sums.gradient_sizes, sums.excess_sizes
    return all(
        (miss * len(size) <= SLACK * NEARLY * (size * len(size) + size.sum())).all()
        for miss, size in zip(misses, sizes, strict=True)
    )
