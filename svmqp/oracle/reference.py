"""The optimum that candidates are judged against: solved for, or given and checked."""

from __future__ import annotations

from weakref import WeakKeyDictionary

from svmqp.conic.form import StandardForm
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
    given: Solution | None,
    tol: float = FULL_ACCURACY,
    *,
    by_name: bool = False,
    progress: bool | None = None,
) -> tuple[Formulation, Solution]:
    """Return the formulation to judge candidates on, and its optimum.

    The optimum is solved for, unless one is `given`. That must be this problem's, and accurate
    enough to judge at `tol`, or InputError is raised. Candidates `by_name` are judged on the
    standard form, so for them a machine's formulation is replaced by its `modify()`.
    """
    judged = formulation
    if by_name and isinstance(formulation, MachineFormulation):
        judged = formulation.modify()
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
    """Return the optimum at full accuracy or, failing that, at tol/FINER."""
    try:
        return solve(formulation, progress=progress)
    except ConvergenceError as error:
        if not error.solution.verdict.tolerance <= tol / FINER:
            raise
        return solve(formulation, tol=tol / FINER, start=error.solution, progress=progress)


def _is_optimum_of(optimum: Solution, formulation: Formulation) -> bool:
    """Return whether `optimum` solves the same problem as `formulation`, in the same form."""
    if formulation is optimum.formulation:
        return True
    if isinstance(formulation, MachineFormulation) != (optimum.qp_point is None):
        return False
    if optimum.qp_point is not None:
        ours, theirs = formulation.to_qp(), optimum.qp_point.qp
        same_names = (ours.variables, ours.rows) == (theirs.variables, theirs.rows)
        return same_names and same_standard_form(ours, theirs)
    data, solved = formulation.instance, optimum.evaluation.instance
    one, other = (
        (repr(d.machine), d.intercept, d.y.tolist(), d.costs.tolist()) for d in (data, solved)
    )
    return one == other and data.has_rows_of(solved)


def same_standard_form(one: StandardForm, other: StandardForm) -> bool:
    """Return whether two standard forms hold the same numbers, whatever their blocks' names."""
    return (one.sign, one.offset) == (other.sign, other.offset) and all(
        u.shape == v.shape and not (u != v).sum() for u, v in zip(one, other, strict=True)
    )
