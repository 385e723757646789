"""How far apart two solutions of one problem are."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from svmqp.solving.solution import Solution
from svmqp.support.arrays import ROUNDING, Index, read_only
from svmqp.support.errors import InputError
from svmqp.support.inputs import positive_number
from svmqp.support.report import Report, Reported, listing, plain_values
from svmqp.terms.check.evaluation import Evaluation
from svmqp.terms.instance import Instance


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Reported):
    """Differences, all ≥ 0. Where b or α is not unique, a difference there is no disagreement."""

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

    def plot(self, ax: Any = None, **options: Any) -> Any:
        """One solution against the other. See `svmqp.plots.comparison`."""
        from svmqp import plots

        return plots.comparison(cast(Any, self), ax, **options)

    def to_dict(self) -> dict[str, Any]:
        return plain_values(vars(self), but=("solutions",))

    @property
    def alpha_note(self) -> str:
        first = self.solutions[0]
        differs = first.raw is None and self.agree and self.alpha > self.tol * first.alpha.max()
        return "  (α is not unique)" if differs and not first.alpha_unique else ""

    def _report(self) -> Report:
        first, second = self.solutions
        lines = [
            (name, f"{getattr(self, name):.1e}") for name in ("objective", "w", "b", "decision")
        ]
        lines += [
            ("alpha", f"{self.alpha:.1e}{self.alpha_note}"),
            ("support only in a", listing(self.support_only_a)),
            ("support only in b", listing(self.support_only_b)),
        ]
        lines = lines if first.planes else lines[:1]
        sides = [
            (name, f"{type(s.formulation).__name__}, objective {s.primal_objective:.12g}")
            for name, s in (("a", first), ("b", second))
        ]
        verdict = "agree" if self.agree else "disagree"
        return Report(
            f"The solutions {verdict} at tol={self.tol:g}", {"": sides, "Differences": lines}
        )


def compare(a: Solution, b: Solution, *, tol: float = 1e-6) -> Comparison:
    """Compare two solutions on the same rows, such as a primal's and a dual's."""
    tol = positive_number("tol", tol)
    if not (isinstance(a, Solution) and isinstance(b, Solution)):
        raise InputError("compare takes two solutions. Call solve on each formulation first.")
    if len(a.planes) != len(b.planes) or not all(
        np.array_equal(one.instance.y, other.instance.y)
        for one, other in zip(a.planes, b.planes, strict=True)
    ):
        raise InputError(
            "The solutions have different rows or labels. Solve both on the same data."
        )
    objectives = a.primal_objective, b.primal_objective
    size = max(*map(abs, objectives), *(_least_objective(s, tol) for s in (a, b)))
    objective = abs(objectives[0] - objectives[1]) / (size or 1.0)
    if a.is_degenerate and b.is_degenerate:  # both optima are 0, and the rest is rounding
        objective = 0.0
    intervals = (s.b_interval for s in (a, b) if not s.general)
    same_b = any(low <= min(a.b, b.b) and max(a.b, b.b) <= high for low, high in intervals)
    planes = [_apart(*pair, same_b, tol) for pair in zip(a.planes, b.planes, strict=True)]
    w, decision, alpha, differ = np.max(planes, axis=0) if planes else (math.nan,) * 4
    if _is_dual_of(a, b) or _is_dual_of(b, a):
        # An LP's optimum need not be one point, so only the objectives can disagree.
        differ = False
        objective = max(objective, abs(_own_objective(a) - _own_objective(b)) / (size or 1.0))
    elif not planes:
        differ = _values_differ(a, b, tol)
    only_a, only_b = (
        np.setdiff1d(getattr(s, "support", []), getattr(t, "support", [])).astype(np.intp)
        for s, t in ((a, b), (b, a))
    )
    return Comparison(
        agree=bool(objective <= tol and not differ),
        w=float(w),
        b=0.0 if same_b else float(np.max(np.abs(a.b - b.b))) if planes else math.nan,
        alpha=float(alpha),
        decision=float(decision),
        objective=objective,
        support_only_a=read_only(only_a),
        support_only_b=read_only(only_b),
        tol=tol,
        solutions=(a, b),
    )


def _apart(one: Evaluation, other: Evaluation, same_b: bool, tol: float) -> list[float]:
    """The differences in w, f and α, and whether any of the first two counts."""
    shift = one.point.b.mean() - other.point.b.mean()
    shift = 0.0 if same_b else shift + (one.instance.origin - other.instance.origin)
    decision = float(np.abs(one.g - other.g + shift).max())
    w, w_rounding = w_distance(one, other)
    rounding = float(one.rounding_bounds.max() + other.rounding_bounds.max())
    # At tiny C all of g is small beside b, so each is held to its own scale.
    g_size = max(np.abs(one.g).max(), np.abs(other.g).max())
    agree = (
        decision <= tol * max(one.f_scale, np.abs(one.g + one.point.b.mean()).max()) + rounding
        and np.ptp(one.g - other.g) <= 2 * tol * g_size + rounding
        and not w > tol * max(one.w_norm, other.w_norm) + w_rounding
    )
    return [w, decision, np.abs(one.dual_coef - other.dual_coef).max(), not agree]


def _is_dual_of(dual: Solution, primal: Solution) -> bool:
    source = getattr(dual.formulation, "source", None)
    if source is None or not primal.general:
        return False
    one, other = source.qp, primal.general.qp
    if one.A.shape != other.A.shape or (one.sign, one.offset) != (other.sign, other.offset):
        return False
    return not any((u != v).sum() for u, v in zip(one, other, strict=True))


def _own_objective(s: Solution) -> float:
    """At the formulation's own variables, and not from their multipliers."""
    return s.primal_objective if s.general and s.general.qp.sign > 0 else s.dual_objective


def _least_objective(s: Solution, tol: float) -> float:
    """An optimum of 0 comes out as rounding, which nothing can be relatively close to."""
    return s.general.sums.least_objective / tol if s.general else 0.0


def _values_differ(a: Solution, b: Solution, tol: float) -> bool:
    if {k: np.shape(v) for k, v in a.values.items()} != {
        k: np.shape(v) for k, v in b.values.items()
    }:
        raise InputError(
            "The models have no plane, and other variables. Compare one with its dual."
        )
    one, other = (np.hstack([np.ravel(s.values[name]) for name in a.values]) for s in (a, b))
    return bool(np.abs(one - other).max() > tol * np.abs([one, other]).max())


def w_distance(one: Evaluation, other: Evaluation) -> tuple[float, float]:
    """‖w₁ − w₂‖ in feature space, and how much of it may be rounding."""
    if not _same_space(one.instance, other.instance):
        return math.nan, 0.0
    if one.point.w is not None and other.point.w is not None:
        rounding = ROUNDING * float(np.linalg.norm(one.w_of_beta_sizes))
        return float(np.linalg.norm(one.point.w - other.point.w)), rounding
    delta = one.coefficients - other.coefficients
    if one.point.limbs or other.point.limbs:  # Kδ from rounded coefficients would be noise
        rounding = ROUNDING * float(np.abs(delta) @ (np.abs(one.g) + np.abs(other.g)))
        return math.sqrt(abs(float(delta @ (one.g - other.g)))), math.sqrt(rounding)
    products, sizes = one.instance.gram.times(delta)
    return math.sqrt(max(float(delta @ products), 0.0)), math.sqrt(ROUNDING * np.abs(delta) @ sizes)


def _same_space(one: Instance, other: Instance) -> bool:
    same_kind = one.kernel == other.kernel and one.X.shape == other.X.shape
    return same_kind if one.explicit else one.has_rows_of(other)
