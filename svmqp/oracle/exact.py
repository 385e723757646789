"""The optimum as fractions."""

from __future__ import annotations

from dataclasses import dataclass
from fractions import Fraction

import numpy as np
from flint import fmpq

from svmqp.kernels import Cauchy, Linear, Polynomial
from svmqp.optimality.rational import RationalDual, as_fraction, column, rational, rational_matrix
from svmqp.oracle.certify import require_plain_solution
from svmqp.problem.instance import Instance
from svmqp.results.solution import Solution
from svmqp.support.arrays import dense
from svmqp.support.errors import ConvergenceError, InputError, NotApplicableError
from svmqp.support.report import Report, Reported, listing

MAX_ENTRIES = 300_000  # rows × columns, and for a polynomial rows × support vectors
MAX_FREE_ROWS = 150
MAX_CAUCHY_ROWS = 40  # every entry brings its own denominator
WORK = 5e10  # rows³ × bits


@dataclass(frozen=True, repr=False)
class ExactSolution(Reported):
    """An optimum whose KKT conditions hold exactly, for the float64 data, parameters and Cᵢ."""

    alpha: tuple[Fraction, ...]
    b: Fraction
    b_interval: tuple[Fraction, Fraction]
    objective: Fraction
    w_norm_squared: Fraction
    _w: tuple[Fraction, ...] | None

    @property
    def w(self) -> tuple[Fraction, ...]:
        if self._w is None:
            raise NotApplicableError("Only a linear kernel has w. Use alpha or w_norm_squared.")
        return self._w

    def _report(self) -> Report:
        lines = [("objective", _short(self.objective)), ("b", _short(self.b))]
        vectors = {"w": self._w, "alpha": self.alpha}
        lines += [(name, listing([*map(_short, v)], most=5)) for name, v in vectors.items() if v]
        return Report("The exact optimum", {"": lines})


def exact(solution: Solution) -> ExactSolution:
    """Finish a solution in rational arithmetic, for a linear, polynomial or Cauchy kernel."""
    require_plain_solution(solution, "exact")
    data = solution.evaluation.instance
    alpha = np.clip(np.nan_to_num(solution.alpha), 0, data.upper) * solution.evaluation.above_zero
    alpha = np.where(solution.evaluation.below_bound, alpha, data.upper)
    _require_within_reach(data, alpha)
    dual = RationalDual(data)
    found = dual.maximise(dual.feasible(alpha.tolist()), WORK)
    if found is None or found.is_ray:
        raise ConvergenceError(
            "No exact optimum was reached within the limit on work. "
            "Start from a refined solution, use fewer rows, or use certify.",
            solution,
        )
    beta = [a * y for a, y in zip(found.alpha, dual.y, strict=True)]
    g = dual.scores(found.alpha)
    low, high = dual.b_bounds(found.alpha, g) if data.intercept == "free" else (found.b, found.b)
    b, norm_squared = (low + high) / 2, sum((u * v for u, v in zip(beta, g, strict=True)), fmpq())
    objective = _verified_objective(dual, found.alpha, g, b, norm_squared)
    w, constant = None, fmpq()
    if isinstance(data.kernel, Linear):
        sums = rational_matrix(dense(data.X).T) * column(beta)
        w = tuple(as_fraction(value * rational(data.kernel.gamma)) for value in sums.entries())
        constant = rational(data.kernel.offset) * sum(beta, fmpq())
    return ExactSolution(
        alpha=tuple(map(as_fraction, found.alpha)),
        b=as_fraction(b + constant),
        b_interval=(as_fraction(low + constant), as_fraction(high + constant)),
        objective=as_fraction(objective),
        w_norm_squared=as_fraction(norm_squared),
        _w=w,
    )


def _verified_objective(
    dual: RationalDual, alpha: list[fmpq], g: list[fmpq], b: fmpq, norm_squared: fmpq
) -> fmpq:
    """Test every KKT condition, and return the objective, which then is the dual's value."""
    intercept = dual.instance.intercept
    total = sum((a * y for a, y in zip(alpha, dual.y, strict=True)), fmpq())
    in_box = all(
        a >= 0 and (cap is None or a <= cap) for a, cap in zip(alpha, dual.upper, strict=True)
    )
    stationary = {"free": total == 0, "penalized": b == total, "none": b == 0}[intercept]
    if not in_box or not stationary or any(dual.violations(alpha, g, b)):
        raise ConvergenceError("The rational answer fails the KKT conditions. Use certify.")
    quadratic = norm_squared + sum(
        (r * a * a for r, a in zip(dual.ridge, alpha, strict=True)), fmpq()
    )
    return sum(alpha, fmpq()) - (quadratic + (b * b if intercept == "penalized" else 0)) / 2


def _require_within_reach(data: Instance, alpha: np.ndarray) -> None:
    if not isinstance(data.kernel, Polynomial | Cauchy):
        raise NotApplicableError(
            f"exact needs a linear, polynomial or Cauchy kernel, not {data.kernel!r}. Use certify."
        )
    sizes = {"entries in X": (data.n * data.X.shape[1], MAX_ENTRIES)}
    sizes["free rows"] = np.count_nonzero((alpha > 0) & (alpha < data.upper)), MAX_FREE_ROWS
    if isinstance(data.kernel, Cauchy):
        sizes["rows with a Cauchy kernel"] = data.n, MAX_CAUCHY_ROWS
    elif data.kernel.degree > 1:
        sizes["kernel values"] = data.n * np.count_nonzero(alpha), MAX_ENTRIES
    for what, (size, limit) in sizes.items():
        if size > limit:
            raise InputError(f"exact takes up to {limit:,} {what}, not {size:,}. Use certify.")


def _short(value: Fraction) -> str:
    long = max(value.numerator.bit_length(), value.denominator.bit_length()) > 100
    return f"≈{float(value):.17g}" if long else str(value)
