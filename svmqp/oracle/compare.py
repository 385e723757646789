"""Compare two solutions, and find the optimum that other answers are compared with."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import numpy as np

from svmqp.conic.form import StandardForm
from svmqp.data.predictor import FittedPlane
from svmqp.data.training_set import TrainingSet
from svmqp.formulations import Dual, Formulation
from svmqp.formulations.base import DerivedDual
from svmqp.solving.driver import solve
from svmqp.solving.solution import Solution
from svmqp.support.arrays import ROUNDING, Index, read_only, same_rows
from svmqp.support.errors import ConvergenceError, InputError
from svmqp.support.inputs import positive_number
from svmqp.support.report import Report, Reported, plain_values

FINER = 100  # the reference is at least this much closer to the optimum than `tol`
FULL_ACCURACY = 1e-9  # or as close as `solve` comes by default


if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Reported):
    """What `compare` returns: differences, all ≥ 0. It is true if the solutions `agree`.

    Where b or α is not unique, a difference there is no disagreement.
    """

    agree: bool
    """Whether the objective, w and f agree within `tol`, each relative to its size.

    Between a model and its derived dual only the objectives count. Other models with no plane must
    have the same values, and their differences below are NaN.
    """
    w: float
    """‖wₐ − w_b‖ in feature space. NaN if the two have different feature spaces."""
    b: float
    """|bₐ − b_b|, or 0 if both lie in the interval of optimal b."""
    alpha: float
    """max |αₐ − α_b|."""
    decision: float
    """max |fₐ − f_b| on the training rows, not counting a choice of b within its interval."""
    objective: float
    """The relative difference of the primal objectives."""
    support_only_a: Index
    support_only_b: Index
    tol: float
    solutions: tuple[Solution, Solution]

    def __bool__(self) -> bool:
        return self.agree

    def plot(self, ax: Axes | None = None, **options: Any) -> Axes:
        """Draw one solution against the other. See `svmqp.plots.comparison`."""
        from svmqp import plots

        return plots.comparison(self, ax, **options)

    def to_dict(self) -> dict[str, Any]:
        return plain_values(vars(self), but=("solutions",))

    @property
    def alpha_note(self) -> str:
        """A remark to print if α differs only because it is not unique, or else empty text."""
        first = self.solutions[0]
        differs = first.has_active_set and self.agree and self.alpha > self.tol * first.alpha.max()
        return "  (α is not unique)" if differs and not first.alpha_unique else ""

    def _report(self) -> Report:
        first, second = self.solutions
        lines = [
            (name, f"{getattr(self, name):.1e}") for name in ("objective", "w", "b", "decision")
        ]
        lines.append(("alpha", f"{self.alpha:.1e}{self.alpha_note}"))
        lines = lines if first.planes else lines[:1]
        for name, rows in (("first", self.support_only_a), ("second", self.support_only_b)):
            lines += (
                [(f"support only in {name}", first.data.row_listing(rows))] if first.planes else []
            )
        sides = [
            (name, f"{type(s.formulation).__name__}, objective {s.primal_objective:.12g}")
            for name, s in (("first", first), ("second", second))
        ]
        verdict = "agree" if self.agree else "disagree"
        return Report(
            f"The solutions {verdict} at tol={self.tol:g}", {"": sides, "Differences": lines}
        )


def compare(a: Solution, b: Solution, *, tol: float = 1e-6) -> Comparison:
    """Return the differences between two solutions on the same rows, such as a primal and a dual.

    Args:
        a: A result of `svmqp.solve`.
        b: Another.
        tol: The relative difference in the objective, w and f up to which they agree.

    Returns:
        A Comparison, which is true if they agree.

    Raises:
        InputError: One is not a Solution, or their rows, labels or variables do not match.
    """
    tol = positive_number("tol", tol)
    if not (isinstance(a, Solution) and isinstance(b, Solution)):
        raise InputError("compare takes two solutions. Call solve on each formulation first.")
    if len(a.planes) != len(b.planes) or not all(
        np.array_equal(one.data.y, other.data.y)
        for one, other in zip(a.planes, b.planes, strict=True)
    ):
        raise InputError(
            "The solutions have different rows or labels. Solve both on the same data."
        )
    objectives = a.primal_objective, b.primal_objective
    size = max(*map(abs, objectives), *(_least_scale(s, tol) for s in (a, b)))
    objective = abs(objectives[0] - objectives[1]) / (size or 1.0)
    if a.is_degenerate and b.is_degenerate:  # both optima are 0, and the rest is rounding
        objective = 0.0
    intervals = (s.b_interval for s in (a, b) if s.qp_point is None)
    same_b = any(low <= min(a.b, b.b) and max(a.b, b.b) <= high for low, high in intervals)
    planes = [
        _plane_differences(*pair, same_b, tol) for pair in zip(a.planes, b.planes, strict=True)
    ]
    w, decision, alpha, differ = np.max(planes, axis=0) if planes else (math.nan,) * 4
    if _is_dual_of(a, b) or _is_dual_of(b, a):
        # An LP's optimum need not be one point, so only the objectives can disagree.
        differ = False
        objective = max(objective, abs(_own_objective(a) - _own_objective(b)) / (size or 1.0))
    elif not planes:
        differ = _values_differ(a, b, tol)
    support_a, support_b = (s.support if s.knows_support else np.zeros(0, np.intp) for s in (a, b))
    return Comparison(
        agree=bool(objective <= tol and not differ),
        w=float(w),
        b=0.0 if same_b else float(np.max(np.abs(a.b - b.b))) if planes else math.nan,
        alpha=float(alpha),
        decision=float(decision),
        objective=objective,
        support_only_a=read_only(np.setdiff1d(support_a, support_b)),
        support_only_b=read_only(np.setdiff1d(support_b, support_a)),
        tol=tol,
        solutions=(a, b),
    )


def _plane_differences(
    one: FittedPlane, other: FittedPlane, same_b: bool, tol: float
) -> list[float]:
    """Return the differences in w, f and α, and 1 if those in w or f exceed `tol`, else 0."""
    shift = one.b - other.b
    shift = 0.0 if same_b else shift + (one.data.origin - other.data.origin)
    decision = float(np.abs(one.g - other.g + shift).max())
    w, w_rounding = w_distance(one, other)
    rounding = float(one.rounding_bounds.max() + other.rounding_bounds.max())
    # At tiny C all of g is small beside b, so each is compared on its own scale.
    g_size = max(np.abs(one.g).max(), np.abs(other.g).max())
    agree = (
        decision <= tol * max(one.f_scale, np.abs(one.g + one.b).max()) + rounding
        and np.ptp(one.g - other.g) <= 2 * tol * g_size + rounding
        and not w > tol * max(one.w_norm, other.w_norm) + w_rounding
    )
    return [w, decision, np.abs(one.dual_coef - other.dual_coef).max(), not agree]


def _is_dual_of(dual: Solution, primal: Solution) -> bool:
    """Return whether `dual` solves the dual that was derived from the problem of `primal`."""
    if not isinstance(model := dual.formulation.general, DerivedDual) or primal.qp_point is None:
        return False
    return same_standard_form(model.base.qp, primal.qp_point.qp)


def _own_objective(s: Solution) -> float:
    """Return the objective at the formulation's own variables, not the one from its multipliers."""
    return s.primal_objective if s.qp_point and s.qp_point.qp.sign > 0 else s.dual_objective


def _least_scale(s: Solution, tol: float) -> float:
    """Return the least size to divide a difference of objectives by.

    An optimum of 0 comes out as rounding error, which nothing can be relatively close to.
    """
    return s.qp_point.sums.least_objective / tol if s.qp_point else 0.0


def _values_differ(a: Solution, b: Solution, tol: float) -> bool:
    """Return whether any variable differs by more than `tol` times the largest of them all."""
    shapes_a, shapes_b = ({name: np.shape(v) for name, v in s.values.items()} for s in (a, b))
    if shapes_a != shapes_b:
        raise InputError(
            "The models have no plane, and other variables. Compare one with its dual."
        )
    one, other = (np.hstack([np.ravel(s.values[name]) for name in a.values]) for s in (a, b))
    return bool(np.abs(one - other).max() > tol * np.abs([one, other]).max())


def w_distance(one: FittedPlane, other: FittedPlane) -> tuple[float, float]:
    """Return ‖w₁ − w₂‖ in feature space and its rounding error, or NaN if the spaces differ."""
    if not _same_space(one.data, other.data):
        return math.nan, 0.0
    if one.w is not None and other.w is not None:
        rounding = ROUNDING * float(np.linalg.norm(np.abs(one.dual_coef) @ abs(one.data.features)))
        return float(np.linalg.norm(one.w - other.w)), rounding
    delta = one.expansion - other.expansion
    if one.coef_limbs is not None or other.coef_limbs is not None:
        # Kδ from rounded coefficients would be noise.
        rounding = ROUNDING * float(np.abs(delta) @ (np.abs(one.g) + np.abs(other.g)))
        return math.sqrt(abs(float(delta @ (one.g - other.g)))), math.sqrt(rounding)
    products, sizes = one.data.gram.times(delta)
    return math.sqrt(max(float(delta @ products), 0.0)), math.sqrt(ROUNDING * np.abs(delta) @ sizes)


def _same_space(one: TrainingSet, other: TrainingSet) -> bool:
    same_kind = one.kernel == other.kernel and one.X.shape == other.X.shape
    if one.explicit or not same_kind:
        return same_kind
    return same_rows(one.spanning_rows, other.spanning_rows)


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
