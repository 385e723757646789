"""The optimum that candidates are judged against: solved for, or given and checked."""

from __future__ import annotations

from typing import Any
from weakref import WeakKeyDictionary

from svmqp.formulations import Formulation
from svmqp.formulations.machine_formulation import MachineFormulation
from svmqp.solving.driver import solve
from svmqp.solving.solution import Solution
from svmqp.support.errors import ConvergenceError, InputError

FINER = 100  # the reference is at least this much closer to the optimum than `tol`
FULL_ACCURACY = 1e-9  # or as close as `solve` comes by default
# A machine's optimum, and the same on its standard form, which candidates by name are judged on.
_ON_STANDARD_FORM: WeakKeyDictionary[Solution, Solution] = WeakKeyDictionary()


def reference(
    formulation: Formulation,
    given: Any,
    tol: float = FULL_ACCURACY,
    *,
    by_name: bool = False,
    progress: bool | None = None,
) -> tuple[Formulation, Solution]:
    """The formulation to judge on, and its optimum. Names belong to the standard form."""
    judged = (
        formulation.modify()
        if by_name and isinstance(formulation, MachineFormulation)
        else formulation
    )
    if given is None:
        return judged, _solved(judged, tol, progress)
    if not isinstance(given, Solution) or given.status != "optimal":
        raise InputError("optimum must be a verified Solution, as svmqp.solve returns.")
    if not given.verdict.tolerance <= (needed := max(tol / FINER, FULL_ACCURACY)):
        raise InputError(
            f"optimum is verified only to {given.verdict.tolerance:.1e}, and {needed:.1e} is "
            "needed. Solve with the default tol and refine."
        )
    if _is_optimum_of(given, judged):
        return judged, given
    if judged is formulation or not _is_optimum_of(given, formulation):
        raise InputError("optimum is the solution of another problem. Leave it out.")
    if given not in _ON_STANDARD_FORM or not _is_optimum_of(_ON_STANDARD_FORM[given], judged):
        _ON_STANDARD_FORM[given] = _solved(judged, tol, progress)
    return judged, _ON_STANDARD_FORM[given]


def _solved(formulation: Formulation, tol: float, progress: bool | None) -> Solution:
    try:
        return solve(formulation, progress=progress)
    except ConvergenceError as error:
        if not error.solution.verdict.tolerance <= tol / FINER:
            raise
        return solve(formulation, tol=tol / FINER, start=error.solution, progress=progress)


def _is_optimum_of(optimum: Solution, formulation: Formulation) -> bool:
    if formulation is optimum.formulation:
        return True
    if isinstance(formulation, MachineFormulation) != (optimum.qp_point is None):
        return False
    if optimum.qp_point is not None:
        ours, theirs = formulation.to_qp(), optimum.qp_point.qp
        layouts = ((qp.sign, qp.offset, qp.variables, qp.rows) for qp in (ours, theirs))
        return next(layouts) == next(layouts) and all(
            one.shape == other.shape and not (one != other).sum()
            for one, other in zip(ours, theirs, strict=True)
        )
    data, solved = formulation.instance, optimum.evaluation.instance
    one, other = (
        (repr(d.machine), d.intercept, d.y.tolist(), d.costs.tolist()) for d in (data, solved)
    )
    return one == other and data.has_rows_of(solved)
