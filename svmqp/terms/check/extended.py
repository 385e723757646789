"""Evaluate a point that has more digits than float64, held as a sum of floats ("limbs").

Whatever can cancel is computed in ball arithmetic and rounded last. The check then applies the same
rules as to any other point.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from flint import arb

from svmqp.data import digits
from svmqp.support.arrays import EPS, Matrix, Vector
from svmqp.support.extended import from_limbs, rounded
from svmqp.terms.check import weak_duality
from svmqp.terms.check.evaluation import Evaluation, f_scale_of
from svmqp.terms.exact_terms import ExactTerms
from svmqp.terms.instance import Instance, Point

DECISIVE_LIMBS = 5  # a margin ρ that these cannot tell from 0 is called 0


def evaluate(data: Instance, point: Point, bound_tolerance: float = 0.0) -> Evaluation:
    """Return the point's evaluation: in float64, or with all its digits if it has limbs."""
    if point.limbs is None:
        return Evaluation.of(data, point, bound_tolerance)
    with digits.working_precision(len(point.limbs[0])):
        balls = Balls.of(data, ExactTerms.of(data), point.limbs, lambda rows: None)
        return ExtendedEvaluation.from_balls(data, point.limbs, balls)


@dataclass(frozen=True)
class Balls:
    """β, b and the scores g as balls, at the working precision."""

    terms: ExactTerms
    beta: list[arb]
    b: list[arb]
    g: list[arb]

    @classmethod
    def of(
        cls,
        data: Instance,
        terms: ExactTerms,
        limbs: tuple[Matrix, Matrix],
        tick: Callable[[int], None],
    ) -> Balls:
        beta, b = map(from_limbs, limbs)
        g = digits.scores(data, terms.row_sums(beta), len(limbs[0]), data.X, tick)
        return cls(terms, beta, b, g)

    @cached_property
    def kinks(self) -> list[arb]:
        return self.terms.kinks(self.beta, self.g)

    @cached_property
    def gradient(self) -> list[arb]:
        return [kink - self.b[g] for kink, g in zip(self.kinks, self.terms.group, strict=True)]


@dataclass(frozen=True, eq=False, kw_only=True)
class ExtendedEvaluation(Evaluation):
    """An evaluation with extra digits. w is Σβφ by definition, and `sizes` are that sum's."""

    limbs: int
    found: dict[str, Any]
    """The members that need the extra digits, rounded. They stand in for the cached formulas."""

    def __post_init__(self) -> None:
        vars(self).update(self.found)

    @classmethod
    def from_balls(
        cls, data: Instance, limbs: tuple[Matrix, Matrix], balls: Balls
    ) -> ExtendedEvaluation:
        coef, w = balls.terms.row_sums(balls.beta), None
        if data.explicit:
            sums, factors = digits.ball_gram(data, data.X).monomial_sums(coef)
            w = rounded(total * factor.sqrt() for total, factor in zip(sums, factors, strict=True))
            sizes = abs(data.features) @ (np.abs(rounded(coef)) @ abs(data.features))
        else:
            sizes = data.gram.times(rounded(coef))[1]
        roundoff = digits.unit_roundoff(len(limbs[0]))
        # A kernel value that cancelled past the guard bits shows in the radius.
        sizes = np.maximum(sizes, rounded(value.rad() for value in balls.g) / roundoff)
        found = {"w_of_beta": w} | _of_the_plane(data, balls, coef) | _of_the_terms(data, balls)
        point = Point(limbs[0][0], limbs[1][0], w, limbs=limbs)
        return cls(
            data, point, rounded(balls.g), sizes, 0.0, roundoff, limbs=len(limbs[0]), found=found
        )

    @property
    def scale(self) -> float:
        """As in float64, but at least ε·f_scale: a smaller spread would not show in a rounded f."""
        return max(super().scale, EPS * self.f_scale)

    @property
    def score_rounding_errors(self) -> Vector:
        return self.rounding_errors

    @property
    def has_own_w(self) -> bool:
        return False

    @property
    def has_provably_zero_w(self) -> bool:
        return self.limbs >= DECISIVE_LIMBS and self.has_zero_w

    @property
    def optimum_is_zero(self) -> bool:
        """Whether the answer is degenerate, or all rows are one point in feature space.

        In the second case a ball of radius 0 holds them, and both objectives are within rounding.
        """
        size = max(abs(self.primal_objective), abs(self.dual_objective))
        within_rounding = size <= np.abs(self.point.beta) @ self.rounding_bounds
        decisive = (
            self.limbs >= DECISIVE_LIMBS and self.spread == 0 and self.terms.has_equal_targets
        )
        return self.is_degenerate or bool(decisive and within_rounding)


def _of_the_plane(data: Instance, balls: Balls, coef: list[arb]) -> dict[str, Any]:
    """Return the members of an evaluation that describe f and the objectives, rounded."""
    terms, b, g = balls.terms, balls.b, balls.g
    norm_squared, mean = weak_duality.dot(coef, g), sum(b, arb()) / len(b)
    levels = [terms.target[k] - b[terms.group[k]] for k in np.flatnonzero(data.terms.included)]
    scores = [g[i] for i in np.flatnonzero(data.included)]
    f, values = np.array(g) + mean + data.origin, data.machine.values(np.array(b), norm_squared)
    return {
        "dual_coef": rounded(coef),
        "f": rounded(f),
        "decision": rounded(data.machine.decision(f, lambda: digits.ball_diagonal(data, data.X))),
        "w_norm_squared": max(float(norm_squared), 0.0),
        "f_scale": f_scale_of(data.terms, _range(levels) / 2, float(np.abs(rounded(levels)).max())),
        "spread": _range(scores),
        "values": {name: float(v) for name, v in values.items()},
        "primal_objective": float(weak_duality.primal_value(terms, norm_squared, g, b)),
        "dual_objective": float(terms.dual_value(balls.beta, g)),
    }


def _of_the_terms(data: Instance, balls: Balls) -> dict[str, Any]:
    """Return the members of an evaluation that the KKT conditions read, rounded."""
    terms, gradient = balls.terms, rounded(balls.gradient)
    distances = [
        rounded(
            math.inf if end is None else sign * (end - v)
            for end, v in zip(ends, balls.beta, strict=True)
        )
        for sign, ends in ((-1, terms.lower), (1, terms.upper))
    ]
    residuals = balls.b if terms.curvature is None else terms.imbalance(balls.beta, balls.b)
    return {
        "gradient": gradient,
        "deviations": gradient + data.terms.ridge * rounded(balls.beta),
        "kinks": rounded(balls.kinks),
        "distances_to_bounds": tuple(distances),
        "imbalance": np.abs(rounded(residuals)),
    }


def _range(values: list[arb]) -> float:
    """Return max − min, subtracting before rounding."""
    return float(np.ptp(rounded(value - values[0] for value in values)))
