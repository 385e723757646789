"""Check that an answer also solves the CVXPY problem that was declared.

The engines see only a machine's terms, or the matrices that CVXPY compiled. A slip in either would
otherwise give the verified optimum of the wrong problem.
"""

from __future__ import annotations

from typing import Any, NoReturn

import numpy as np
import scipy.sparse as sp

from svmqp.conic.check.point import QPPoint
from svmqp.conic.form import StandardForm, unpacked
from svmqp.conic.solver.precise import PreciseFinish
from svmqp.conic.solver.refinement import DEFAULT_TOL, NEAR_BACKWARD_ERROR, refined_at_one_size
from svmqp.conic.solver.scaled import Scaled
from svmqp.formulations import Formulation
from svmqp.formulations.base import DerivedDual
from svmqp.formulations.changes import POSITION, loss_problem
from svmqp.formulations.compilation import all_blocks, standard_form
from svmqp.formulations.rewriting import shown
from svmqp.machines.declaration import Named
from svmqp.solving.answers import TermsAnswer
from svmqp.support.arrays import ROUNDING, Mask, Vector
from svmqp.support.errors import ConvergenceError, InputError
from svmqp.support.monitor import Monitor
from svmqp.terms.instance import Instance, intercept
from svmqp.terms.solver.refinement import sampling_order

LENIENCY = 100  # times the accuracy that the check found: this looks for slips, not for rounding
FEW_ROWS = 150  # on which a declaration is tested, if all rows would not fit in memory
MARGIN = 1e3  # times the answer's accuracy: a wrong compilation misses by far more


def is_built_in(formulation: Formulation) -> bool:
    """Whether this is one of svmqp's own declarations, which its tests compare with the terms."""
    return all(type(x).__module__.startswith("svmqp.") for x in (formulation, formulation.machine))


def few_rows(data: Instance) -> Instance:
    """Return the problem on FEW_ROWS of its rows, with weights that keep it feasible.

    The classes keep their shares of the weight, which ν needs. If the machine's sums cannot be met
    even so, these rows get the weight of all.
    """
    rows = sampling_order(data)[:FEW_ROWS]
    weights = data.weights[rows]
    if data.classes is not None:
        side = (data.y > 0).astype(np.intp)
        factors = np.bincount(side, data.weights) / np.bincount(side[rows], weights)
        weights = weights * factors[side[rows]] * (weights.sum() / data.weights.sum())
    sample = data.take(rows, weights)
    try:
        data.machine.validate(sample.sample)
    except InputError:
        return data.take(rows, weights * (data.weights.sum() / weights.sum()))
    return sample


def require_declared(solved: TermsAnswer) -> None:
    """Raise InputError unless the answer meets the KKT conditions of the declared problem.

    The declared objective must have the terms' value there, too.
    """
    qp = solved.formulation.quick_qp
    values, multipliers = solved.named
    x = _packed(solved, "variable", qp.variables, values, len(qp.q))
    y = _packed(solved, "constraint", qp.rows, multipliers, len(qp.u))
    sizes, unnamed_x, unnamed_y = np.abs(x), qp.unnamed_columns, qp.unnamed_rows
    if unnamed_x.any() or unnamed_y.any():
        sizes[unnamed_x] = _complete(solved, qp, x, y, unnamed_x, unnamed_y)
    point, answer = QPPoint(qp, x, y), solved.evaluation
    A, Px = abs(qp.A), abs(qp.P) @ sizes
    gradient_sizes, row_sizes = Px + np.abs(qp.q) + np.abs(y) @ A, A @ sizes + np.abs(qp.u)
    accuracy, share = LENIENCY * solved.verdict.tolerance, (LENIENCY + len(x)) * ROUNDING
    f_error = accuracy * answer.f_scale + share * answer.sizes.max()
    gradient_error: Any = f_error + share * Px.max()
    constraint_error = 0.0
    if qp.sign > 0:  # f enters a primal's constraints and its slack, and a dual's gradient
        gradient_error = (accuracy + share) * answer.w_norm_squared**0.5 + f_error * qp.P.diagonal()
        constraint_error = f_error
    elif answer.has_own_w:  # the dual's f is that of Σβφ
        gradient_error += 2 * (abs(answer.instance.features) @ answer.w_error_bound).max()
    violation = np.where(qp.is_equality | (y != 0), np.abs(point.excess), point.excess)
    for fault, places, failing in (
        (
            "is not stationary in",
            qp.variables,
            abs(point.gradient) > share * gradient_sizes + gradient_error,
        ),
        ("misses", qp.rows, violation > share * row_sizes + constraint_error),
        ("has a negative multiplier for", qp.rows, ~qp.is_equality & (y < 0)),
    ):
        if failing.any():
            names = [repr(name) for name, place in places.items() if failing[place].any()]
            _refuse(solved, f"{fault} {', '.join(names) or 'an unnamed part'}")
    declared, ours = qp.objective(x), solved.objectives[1]
    size = np.abs(x) @ gradient_sizes + np.abs(y) @ row_sizes
    error_bound = abs(solved.objectives[0] - ours) + f_error * np.abs(answer.dual_coef).sum()
    if abs(declared - ours) > share * size + 2 * error_bound:
        _refuse(solved, f"has the declared objective {declared:.9g}, not {ours:.9g}")


def _packed(
    solved: TermsAnswer, kind: str, places: dict[str, slice], named: Any, length: int
) -> Vector:
    """Return named values as one vector of the standard form, with 0 for what has no name."""
    vector = np.zeros(length)
    for name, place in places.items():
        if np.size(named.get(name, ())) != place.stop - place.start:
            _refuse(solved, f"has no counterpart of the declared {kind} {name!r}")
        vector[place] = np.ravel(named[name])
    return vector


def _complete(
    solved: TermsAnswer, qp: StandardForm, x: Vector, y: Vector, columns: Mask, rows: Mask
) -> Vector:
    """Fill in the variables that CVXPY made for the arguments of quadratics, and their multipliers.

    Return the sums of the magnitudes that went into those variables, since α − α* cancels.
    """
    if columns.sum() != rows.sum() or not qp.is_equality[rows].all():
        _refuse(solved, "cannot be tested, since a function such as abs or pos hides its slack")
    defining = sp.linalg.splu(sp.csc_array(qp.A[:, columns][rows]))
    sizes = np.abs(defining.solve((np.abs(qp.u) + abs(qp.A) @ np.abs(x))[rows]))
    x[columns] = defining.solve((qp.u - qp.A @ x)[rows])
    y[rows] = defining.solve(-QPPoint(qp, x, y).gradient[columns], trans="T")
    return sizes


def _refuse(solved: TermsAnswer, fault: str) -> NoReturn:
    raise InputError(
        f"The declaration of {solved.formulation!r} is not the problem that its machine's terms "
        f"state: the terms' optimum {fault}. Correct one of the two, or change a model with "
        "formulation.modify."
    )


def require_own_primal(solved: TermsAnswer, monitor: Monitor) -> tuple[Named, Named]:
    """Raise unless the terms' optimum is also the optimum of a user's own primal.

    Return the values and multipliers that only that primal has names for. The test is the QP of
    `loss_problem`, in which the plane stays where it is if, and only if, it is optimal.
    """
    answer, data = solved.evaluation, solved.evaluation.instance
    b, f_scale = intercept(data, answer.point.b), answer.f_scale or 1.0
    norm_squared = answer.w_norm_squared + (b * b if data.intercept == "penalized" else 0.0)
    sizes = np.abs(answer.dual_coef[answer.dual_coef != 0])
    unit = f_scale * float(sizes.mean() if len(sizes) else data.costs.mean())
    declared = loss_problem(data, answer.f, b, norm_squared, answer.dual_coef, f_scale, unit)
    qp = standard_form(declared)
    units = np.full(len(qp.q), f_scale)  # a loss's own variables are as large as f
    units[qp.variables[POSITION]] = 1
    accuracy = LENIENCY * max(solved.verdict.tolerance, NEAR_BACKWARD_ERROR)
    accuracy += LENIENCY * ROUNDING * np.abs(answer.f).max() / f_scale
    accuracy += ROUNDING * np.abs(answer.point.beta).sum() * f_scale / unit
    point = _solved(qp.rescaled(units, f_scale, unit), data, accuracy, monitor)
    x, y = point.x * units, point.y * unit / f_scale
    values = unpacked(x, qp.variables, declared.variables)
    moves, name = np.abs(values.pop(POSITION) - 1), type(data.machine).__name__
    error_bound = accuracy * (abs(solved.objectives[1]) + f_scale * np.abs(answer.dual_coef).sum())
    found = qp.objective(x)
    if monitor.out_of_time:
        raise ConvergenceError(
            f"The time limit was reached before the check against {name}.primal. Raise it."
        )
    if not _meets_kkt(point):
        raise ConvergenceError(
            f"The answer could not be checked against {name}.primal, whose loss showed no optimum "
            "nearby. Check that it is bounded and feasible. If so, scale X, or lower C."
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
    elif abs(found - solved.objectives[1]) > error_bound + ROUNDING * abs(qp.offset):
        fault = f"their optimum is {solved.objectives[1]:.9g}, and the primal's {found:.9g}"
    else:
        monitor.record("own primal", data.n, "it has the same optimum as the terms")
        return values | {"f": answer.f}, unpacked(y, qp.rows, declared.constraints)
    raise InputError(
        f"The primal of {data.machine!r} is not the problem that its terms state: {fault}. "
        "Correct one of the two."
    )


def _solved(qp: StandardForm, data: Instance, accuracy: float, monitor: Monitor) -> QPPoint:
    """Return the optimum of a `loss_problem`, with more digits if a huge C hides the α."""
    scaled = Scaled(qp)
    finish = PreciseFinish(refined_at_one_size(scaled, monitor), scaled, data, monitor)
    for method in (finish.refine, finish.search):
        point = finish.best
        stays = np.abs(point.x[qp.variables[POSITION]] - 1).max() <= accuracy
        # A plane that moves puts the blame on the user, which takes a verified answer.
        is_settled = _meets_kkt(point) and (stays or point.kkt_verdict.tolerance <= DEFAULT_TOL)
        if not (is_settled or monitor.out_of_time):
            method()
    return finish.best


def _meets_kkt(point: QPPoint) -> bool:
    """Whether each KKT residual is small beside its own terms, or beside those of the mean row.

    The second is needed since most moves and slacks should be 0.
    """
    sums, held = point.sums, point.qp.is_equality | (point.y > 0)
    misses = np.abs(sums.gradient), np.where(held, np.abs(sums.excess), sums.excess)
    sizes = sums.gradient_sizes, sums.excess_sizes
    return all(
        (miss * len(size) <= LENIENCY * NEAR_BACKWARD_ERROR * (size * len(size) + size.sum())).all()
        for miss, size in zip(misses, sizes, strict=True)
    )


def require_declared_objective(model: Formulation, point: QPPoint) -> None:
    """Raise InputError unless the user's objective has the compiled one's value at the answer.

    The two may differ by the answer's accuracy: as a share of the objective's terms, and by what a
    move of x of that size does to the user's objective, which is more at the kink of a steep loss.
    """
    declaration, qp, sums = model.declaration, point.qp, point.sums
    objective = declaration.objective.expr
    blocks = all_blocks(qp.variables, qp.column_starts, len(qp.q), "t")  # as a loaded model has
    places = {name: blocks[name] for name in declaration.unknowns}

    def declared_at(x: Vector) -> float:
        values = unpacked(x, places, declaration.unknowns)
        return float(np.sum(declaration.evaluate(objective, values)))

    share = MARGIN * max(point.kkt_verdict.tolerance, ROUNDING)
    step = share * np.abs(point.x).max() * np.random.default_rng(0).normal(size=len(point.x))
    declared, compiled = declared_at(point.x), qp.sign * sums.objective
    terms = np.abs(sums.x) @ sums.gradient_sizes + np.abs(sums.y) @ sums.excess_sizes
    error_bound = sum(
        abs(declared_at(point.x + direction * step) - declared) for direction in (-1, 1)
    )
    if abs(declared - compiled) > error_bound + share * (terms + abs(qp.offset)):
        raise InputError(
            f"CVXPY compiled another objective than {shown(objective)}: at the answer that is "
            f"{declared:.9g}, and the compiled one is {compiled:.9g}. Write it with other atoms."
        )
    if isinstance(model, DerivedDual):
        primal = model.primal_point(model, point)
        if primal.kkt_verdict.tolerance < 1 / MARGIN:
            require_declared_objective(model.base, primal)
