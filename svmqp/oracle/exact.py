"""`exact`: the optimum of a small problem, as fractions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
from flint import fmpq

from svmqp.kernels import Cauchy, Linear, Polynomial
from svmqp.oracle.certify import require_plain_solution
from svmqp.solving.solution import Solution
from svmqp.support.arrays import Vector, dense
from svmqp.support.errors import ConvergenceError, InputError, NotApplicableError
from svmqp.support.extended import rational
from svmqp.support.report import Report, Reported, listing
from svmqp.terms.check.rational import RationalDual, as_fraction, column, rational_matrix
from svmqp.terms.exact_terms import ExactTerms
from svmqp.terms.form import chosen_multipliers
from svmqp.terms.instance import Instance

MAX_ENTRIES = 300_000  # rows × columns, and for a polynomial rows × support vectors
MAX_FREE_ROWS = 150
MAX_CAUCHY_ROWS = 40  # every entry brings its own denominator
WORK = 5e10  # rows³ × bits


@dataclass(frozen=True, repr=False)
class ExactSolution(Reported):
    """An optimum whose KKT conditions hold exactly, for the float64 data, parameters and Cᵢ."""

    alpha: tuple[Fraction, ...]
    b: Fraction
    b_interval: tuple[Fraction | float, Fraction | float]
    """An end is a float only where it is infinite."""
    objective: Fraction
    w_norm_squared: Fraction
    dual_coef: tuple[Fraction, ...]
    _w: tuple[Fraction, ...] | None

    @property
    def w(self) -> tuple[Fraction, ...]:
        """The weights of f(x) = w·x + b. Only a linear kernel has them."""
        if self._w is None:
            raise NotApplicableError("Only a linear kernel has w. Use alpha or w_norm_squared.")
        return self._w

    def _report(self) -> Report:
        lines = [("objective", _short(self.objective)), ("b", _short(self.b))]
        vectors = {"w": self._w, "alpha": self.alpha}
        lines += [(name, listing([*map(_short, v)], most=5)) for name, v in vectors.items() if v]
        return Report("The exact optimum", {"": lines})


def exact(solution: Solution) -> ExactSolution:
    """Return the optimum as fractions, by finishing a solution in rational arithmetic.

    Args:
        solution: A solution of an unmodified machine with a linear, polynomial or Cauchy kernel.

    Returns:
        An ExactSolution, whose KKT conditions have been tested exactly.

    Raises:
        InputError: `solution` is not a Solution, or the problem is too large for fractions.
        NotApplicableError: The kernel is of another kind, or the model is not such a machine.
        ConvergenceError: No exact optimum was reached within the limit on work.
    """
    require_plain_solution(solution, "exact")
    answer, data = solution.evaluation, solution.evaluation.instance
    start = np.where(answer.active, np.nan_to_num(answer.point.beta), 0.0)
    start = data.terms.clip(np.where(answer.below_cap, start, data.terms.ends(answer.slack_signs)))
    _require_supported(data, start)
    dual = RationalDual(data)
    terms = dual.terms
    found = dual.maximise(terms.feasible(map(rational, start)), WORK)
    if found is None or found.is_ray:
        raise ConvergenceError(
            "No exact optimum was reached within the limit on work. "
            "Start from a refined solution, use fewer rows, or use certify.",
            solution,
        )
    coef, g = terms.row_sums(found.beta), dual.scores(found.beta)
    ranges = [
        terms.b_range(found.beta, g, group) if terms.curvature == 0 else (value, value)
        for group, value in enumerate(found.b)
    ]
    b = chosen_multipliers(ranges)
    _verify(terms, found.beta, g, b)
    w, constant = None, rational(data.origin)
    if isinstance(data.kernel, Linear):
        sums = rational_matrix(dense(data.X).T) * column(coef)
        w = tuple(as_fraction(value * rational(data.kernel.gamma)) for value in sums.entries())
        constant += rational(data.kernel.offset) * sum(coef, fmpq())
    low, high = (
        sign * math.inf if any(end is None for end in ends) else as_fraction(_mean(ends) + constant)
        for sign, ends in zip((-1, 1), zip(*ranges, strict=True), strict=True)
    )
    alpha = data.task.alpha(np.array([*map(as_fraction, coef)]), np.array([*map(Fraction, data.y)]))
    return ExactSolution(
        alpha=tuple(alpha),
        b=as_fraction(_mean(b) + constant),
        b_interval=(low, high),
        objective=as_fraction(terms.dual_value(found.beta, g)) * data.machine.objective_scale,
        w_norm_squared=as_fraction(sum((u * v for u, v in zip(coef, g, strict=True)), fmpq())),
        dual_coef=tuple(map(as_fraction, coef)),
        _w=w,
    )


def _mean(values: Sequence[fmpq]) -> fmpq:
    return sum(values, fmpq()) / len(values)


def _verify(terms: ExactTerms, beta: list[fmpq], g: list[fmpq], b: list[fmpq]) -> None:
    """Raise ConvergenceError unless every KKT condition holds exactly."""
    in_box = all(terms.clip(k, value) == value for k, value in enumerate(beta))
    stationary = all(
        value == 0 if terms.curvature is None else terms.curvature * value + residual == 0
        for value, residual in zip(b, terms.lacks(beta), strict=True)
    )
    if not in_box or not stationary or any(terms.violations(beta, g, b)):
        raise ConvergenceError("The rational answer fails the KKT conditions. Use certify.")


def _require_supported(data: Instance, beta: Vector) -> None:
    """Raise unless the kernel's values are rational, and the problem is within the size limits."""
    if not isinstance(data.kernel, Polynomial | Cauchy):
        raise NotApplicableError(
            f"exact needs a linear, polynomial or Cauchy kernel, not {data.kernel!r}. Use certify."
        )
    sizes = {"entries in X": (data.n * data.X.shape[1], MAX_ENTRIES)}
    sizes["free rows"] = np.count_nonzero(data.terms.free(beta)), MAX_FREE_ROWS
    if isinstance(data.kernel, Cauchy):
        sizes["rows with a Cauchy kernel"] = data.n, MAX_CAUCHY_ROWS
    elif data.kernel.degree > 1:
        sizes["kernel values"] = data.n * np.count_nonzero(beta), MAX_ENTRIES
    for what, (size, limit) in sizes.items():
        if size > limit:
            raise InputError(f"exact takes up to {limit:,} {what}, not {size:,}. Use certify.")


def _short(value: Fraction) -> str:
    """Return the fraction as text, or a decimal approximation if it is too long to read."""
    long = max(value.numerator.bit_length(), value.denominator.bit_length()) > 100
    return f"≈{float(value):.17g}" if long else str(value)
