"""The optimum that candidates are judged against: solved for, or given and checked."""

from __future__ import annotations

from weakref import WeakKeyDictionary

from svmqp.conic.form import StandardForm
from svmqp.formulations import Dual, Formulation
from svmqp.formulations.base import DerivedDual
from svmqp.solving.driver import solve
from svmqp.solving.solution import Solution
from svmqp.support.errors import ConvergenceError, InputError

FINER = 100  # the reference is at least this much closer to the optimum than `tol`
FULL_ACCURACY = 1e-9  # or as close as `solve` comes by default
# A given optimum, and the same in the form that candidates are judged on.
_IN_JUDGED_FORM: WeakKeyDictionary[Solution, Solution] = WeakKeyDictionary()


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
    standard form, so for them a machine with terms is replaced by its `modify()`. Other candidates
    state a plane, so for them a machine without terms is replaced by its primal.
    """
    judged = formulation
    if by_name and formulation.has_terms:
        judged = formulation.modify()
    elif not by_name and isinstance(formulation, Dual):
        judged = _primal(formulation)
    if given is None:
        return judged.general, _solved(judged, tol, progress)
    if not isinstance(given, Solution) or given.status != "optimal":
        raise InputError("optimum must be a verified Solution, as svmqp.solve returns.")
    if not given.verdict.tolerance <= (needed := max(tol / FINER, FULL_ACCURACY)):
        raise InputError(
            f"optimum is verified only to {given.verdict.tolerance:.1e}, and {needed:.1e} is "
            "needed. Solve with the default tol and refine."
        )
    if _is_same_problem(given.formulation, judged):
        return judged.general, given
    if not _is_same_problem(_primal(given.formulation), _primal(formulation)):
        raise InputError("optimum is the solution of another problem. Leave it out.")
    known = _IN_JUDGED_FORM.get(given)
    if known is None or not _is_same_problem(known.formulation, judged):
        _IN_JUDGED_FORM[given] = _solved(judged, tol, progress)
    return judged.general, _IN_JUDGED_FORM[given]


def _primal(formulation: Formulation) -> Formulation:
    """Return the model that a derived dual was derived from, and any other formulation as it is."""
    model = formulation.general
    return model.base if isinstance(model, DerivedDual) else formulation


def _solved(formulation: Formulation, tol: float, progress: bool | None) -> Solution:
    """Return the optimum at full accuracy or, failing that, at tol/FINER."""
    try:
        return solve(formulation, progress=progress)
    except ConvergenceError as error:
        if not error.solution.verdict.tolerance <= tol / FINER:
            raise
        return solve(formulation, tol=tol / FINER, start=error.solution, progress=progress)


def _is_same_problem(one: Formulation, other: Formulation) -> bool:
    """Return whether the two state one problem, and are solved in the same form."""
    if one is other:
        return True
    if one.has_terms != other.has_terms:
        return False
    if not one.has_terms:
        same_names = (one.qp.variables, one.qp.rows) == (other.qp.variables, other.qp.rows)
        return same_names and same_standard_form(one.qp, other.qp)
    ours, theirs = (
        (repr(d.machine), d.intercept, d.y.tolist(), d.costs.tolist())
        for d in (one.instance, other.instance)
    )
    return ours == theirs and one.instance.has_rows_of(other.instance)


def same_standard_form(one: StandardForm, other: StandardForm) -> bool:
    """Return whether two standard forms hold the same numbers, whatever their blocks' names."""
    return (
        (one.sign, one.offset) == (other.sign, other.offset)
        and one.has_cones_of(other)
        and all(u.shape == v.shape and not (u != v).sum() for u, v in zip(one, other, strict=True))
    )
