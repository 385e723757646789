"""How far apart two solutions of one problem are."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from svmqp.optimality.evaluation import Evaluation
from svmqp.problem.instance import Instance
from svmqp.results.solution import Solution
from svmqp.support.arrays import ROUNDING, Index, read_only
from svmqp.support.errors import InputError
from svmqp.support.inputs import positive_number
from svmqp.support.report import Report, Reported, listing, plain_values


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Reported):
    """Differences, all ≥ 0. Where b or α is not unique, a difference there is no disagreement."""

    agree: bool
    """Whether the objective, w and f agree within `tol`, each relative to its size."""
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
    one, other = a.evaluation, b.evaluation
    if not np.array_equal(one.instance.y, other.instance.y):
        raise InputError(
            "The solutions have different rows or labels. Solve both on the same data."
        )
    intervals = (getattr(s, "b_interval", (s.b, s.b)) for s in (a, b))
    both_optimal_b = any(low <= min(a.b, b.b) and max(a.b, b.b) <= high for low, high in intervals)
    shift = (one.point.b.mean() - other.point.b.mean()) + (
        one.instance.origin - other.instance.origin
    )
    shift = 0.0 if both_optimal_b else shift
    decision = float(np.abs(one.g - other.g + shift).max())
    objectives = a.primal_objective, b.primal_objective
    objective = abs(objectives[0] - objectives[1]) / (max(map(abs, objectives)) or 1.0)
    if a.is_degenerate and b.is_degenerate:  # both optima are 0, and the rest is rounding
        objective = 0.0
    w, w_rounding = w_distance(one, other)
    rounding = float(one.allowances.max() + other.allowances.max())
    # At tiny C all of g is small beside b, so each is held to its own scale.
    g_size = max(np.abs(one.g).max(), np.abs(other.g).max())
    agree = (
        objective <= tol
        and decision <= tol * max(one.height, np.abs(one.g + one.point.b.mean()).max()) + rounding
        and np.ptp(one.g - other.g) <= 2 * tol * g_size + rounding
        and not w > tol * max(a.w_norm, b.w_norm) + w_rounding
    )
    return Comparison(
        agree=bool(agree),
        w=w,
        b=0.0 if both_optimal_b else abs(a.b - b.b),
        alpha=float(np.abs(a.dual_coef - b.dual_coef).max()),
        decision=decision,
        objective=objective,
        support_only_a=read_only(np.setdiff1d(a.support, b.support)),
        support_only_b=read_only(np.setdiff1d(b.support, a.support)),
        tol=tol,
        solutions=(a, b),
    )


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
    if one.kernel != other.kernel or one.X.shape != other.X.shape:
        return False
    return one.explicit or one.X is other.X or abs(one.X - other.X).max() == 0
