"""The rate of the optimum. It solves a QP of the same form, in the terms on the margin.

With free terms F, bounded terms B and E the groups' indicator on F,

    (K_FF + diag r)·δβ_F + E·δb = δt − δr·β − δK·β − K_FB·δβ_B,   and each group's Σδβ = δs.

δβ_B is the rate of their bounds. A term that is on its bound and on the margin may stay or leave.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from svmqp.sensitivity.derivatives.perturbation import TermRates
from svmqp.support.arrays import (
    Index,
    Mask,
    Matrix,
    Rows,
    Vector,
    centre_of,
    dense,
    shifted,
    with_rows,
)
from svmqp.support.errors import ConvergenceError, NotApplicableError, applicable
from svmqp.support.monitor import Monitor, Progress
from svmqp.support.report import Report, Reported, listing, plain_values
from svmqp.terms.check.evaluation import Evaluation
from svmqp.terms.check.optimal_set import REFINED_ACCURACY
from svmqp.terms.form import Terms, middle
from svmqp.terms.solver.finish import NEARLY_SETTLED, REFINEMENTS, Iterate, noise, solve_equations
from svmqp.terms.solver.newton import LARGEST_GRAM_STEP, ascend
from svmqp.terms.solver.spaces import BYTES_PER_ENTRY, FeatureSpace, GramSpace, Space

PARTS = ("objective", "b", "w", "dual_coef")
ON_BOUND = 1e-11  # of the largest β: at a breakpoint, a term may stop that short of its bound
MOST_ERROR = 1e-9  # the relative KKT residual that a rate may have, as in `solve`


class Derivative(Reported, ABC):
    """The rates of a solution's objective, b, w, dual_coef and decision function.

    One that does not exist raises NotApplicableError. `notes` says what is not unique.
    """

    objective: float

    def __init__(self, side: int, title: str) -> None:
        self._side, self._title = side, title
        self._missing: dict[str, str] = {}
        self.notes: tuple[str, ...] = ()

    @abstractmethod
    def decision_function(self, Z: Any) -> Vector:
        """Return the rate of `Solution.decision_function` on rows Z, which do not move."""

    def _mark_missing(self, names: tuple[str, ...], reason: str) -> None:
        """Record that the parts in `names` have no rate, and why."""
        self._missing = dict.fromkeys(names, reason) | self._missing
        self.notes += (f"{reason}.",)

    def _require(self, name: str) -> None:
        if name in self._missing:
            left = ", ".join(part for part in PARTS if part not in self._missing)
            raise NotApplicableError(f"{self._missing[name]}, so {name} has no rate. Use {left}.")

    def to_dict(self) -> dict[str, Any]:
        """Return the rates that exist, and the notes, as plain Python values."""
        return plain_values(applicable(self, PARTS)) | {"notes": list(self.notes)}

    def _report(self) -> Report:
        found = self.to_dict()
        notes = [("note", note) for note in found.pop("notes")]
        lines = [
            (k, listing(v, ".6g", most=5) if np.ndim(v) else f"{v:.12g}") for k, v in found.items()
        ]
        return Report(self._title, {"": lines + notes})


@dataclass(frozen=True)
class Rate:
    """The rates of β, of each group's multiplier b, and of w."""

    beta: Vector
    b: Vector
    w: Vector | None
    """For explicit features. Otherwise δw is Σδβφ."""


class ActiveSet:
    """Which terms of an optimum are on a bound, which are free, and which are on the margin.

    Those `on_margin` have zero gradient. Only they can move other than with their bound.
    """

    def __init__(self, answer: Evaluation) -> None:
        self.answer, self.data = answer, answer.instance
        terms, beta = answer.terms, answer.point.beta
        near = ON_BOUND * np.minimum(np.abs(beta).max(), terms.upper - terms.lower)
        self.at_lower, self.at_upper = beta - terms.lower <= near, terms.upper - beta <= near
        self.free = ~self.at_lower & ~self.at_upper
        self.tolerance = REFINED_ACCURACY * answer.scale + answer.rounding_bounds
        self.on_margin = self.free | (np.abs(answer.gradient) <= self.tolerance)

    def bound_rates(self, rates: TermRates) -> Vector:
        """Return δβ for the case that no term leaves its bound. It is 0 on the free terms."""
        found = np.where(self.at_upper, rates.upper, np.where(self.at_lower, rates.lower, 0.0))
        u = self.answer.deviations  # an entering row's δβ is set by its present deviation
        unclipped = np.where(np.abs(u) > self.tolerance, u / rates.ridge, 0.0)
        response = np.clip(unclipped, rates.lower, rates.upper)
        if np.isinf(response[rates.entering]).any():
            raise NotApplicableError(
                "With any weight, a row inside a hard margin moves the plane at once, so there "
                "is no derivative. Use a finite C."
            )
        return np.where(rates.entering, response, found)

    def solve(self, rates: TermRates, rhs: Vector, w_offset: Any) -> Rate:
        """Return the verified rate of the optimum.

        `rhs` is δt − δr·β − δK·β, and `w_offset` is what δφ adds to δw.
        """
        data, terms, fixed = self.data, self.answer.terms, self.bound_rates(rates)
        moving = self.on_margin & (terms.included | (rates.entering & (rates.ridge == 0)))
        lower = np.where(self.at_lower, rates.lower, -np.inf)
        upper = np.where(self.at_upper, rates.upper, np.inf)
        problem = replace(terms, target=rhs, lower=lower, upper=upper, sums=rates.sums)
        indices, outside = np.flatnonzero(moving), data.row_sums(np.where(moving, 0.0, fixed))
        part = problem.take(indices, fixed)
        centre: Any = 0.0
        if data.explicit:
            Z = data.features[part.row]
            can_centre = terms.constrained and len(indices) and not sp.issparse(Z)
            centre = centre_of(Z) if can_centre else np.zeros(Z.shape[1])
            w = w_offset + outside @ data.features + part.sums.sum() * centre
            sizes = (
                np.abs(w_offset)
                + np.abs(outside) @ abs(data.features)
                + np.abs(part.sums).sum() * np.abs(centre)
            )
            space: Space = FeatureSpace(shifted(Z, centre), 0.0, w, sizes)
        else:
            scores, sizes = data.gram.times(outside, part.row)
            space = GramSpace(self._gram(part.row), sizes)
            part = replace(part, target=part.target - scores)
        beta_size = np.abs(self.answer.point.beta).sum() or data.costs.sum()
        f_per_beta = (self.answer.f_scale or 1.0) / beta_size
        found = _verified_rate(space, part, fixed[indices], self.free[indices], f_per_beta)
        beta = with_rows(fixed, indices, found.beta)
        b = found.b - (centre @ found.w if data.explicit else 0.0)
        if terms.has_intercept and not terms.constrained and len(indices) == 0:
            b = (terms.totals(beta) - rates.sums) / terms.curvature
        rate = Rate(beta, b, found.w if data.explicit else None)
        return self._with_unpinned_intercepts(rate, problem, moving)

    def adjoint(self, Z: Rows) -> tuple[Matrix, Matrix, Matrix]:
        """Return the gradient of δf(z) in the inputs of the linear system, with a row for each z.

        The three matrices are for each free term's right-hand side, each group's δs, and each
        bounded term's δβ.
        """
        data, terms, free = self.data, self.answer.terms, np.flatnonzero(self.free)
        part = terms.take(free, self.answer.point.beta)
        means = np.full(len(terms.sums), 1 / len(terms.sums) if terms.has_intercept else 0.0)
        if data.explicit:
            space: Space = FeatureSpace.of(data.features[part.row], 0.0)
            features, K = dense(data.kernel.explicit_features(Z)), np.zeros((Z.shape[0], len(free)))
        else:
            space = GramSpace(self._gram(part.row), np.zeros(len(free)))
            features = np.zeros((Z.shape[0], len(free)))
            K = (whole := data.kernel.gram(Z, data.X).block())[:, part.row]
        system = space.system(part, np.arange(len(free)), part.ridge, final=True)
        steps = (system(-phi, k, -means) for phi, k in zip(features, K, strict=True))
        w, on_free, sums = map(np.array, zip(*steps, strict=True))
        rest = (
            -w @ data.features.T if data.explicit else whole - on_free @ data.gram.block(part.row)
        )
        multipliers = np.zeros((len(on_free), len(terms)))
        multipliers[:, free] = on_free
        return multipliers, sums, rest[:, terms.row] - sums[:, terms.group]

    def _gram(self, rows: Index) -> Matrix:
        work = f"A derivative with {len(rows):,} rows on the margin"
        self.data.require_memory(BYTES_PER_ENTRY * len(rows) ** 2, work, "Use fewer rows")
        return self.data.gram.square(rows)

    def _with_unpinned_intercepts(self, rate: Rate, problem: Terms, moving: Mask) -> Rate:
        """Return the rate with δb set in the groups that have no free term along the direction.

        There b may lie anywhere in an interval. `solve` gives its middle, so δb is that middle's.
        """
        data, terms, kinks = self.data, self.answer.terms, self.answer.kinks
        unpinned = problem.totals(moving & problem.free(rate.beta)) == 0
        if not (problem.constrained and unpinned.any()):
            return rate
        # Each end of the interval moves with the terms that set it, and with those that enter.
        low, high = terms.range_between(kinks, ~self.at_upper, ~self.at_lower)
        sets_low = ~self.at_upper & (kinks >= terms.per_term(low) - self.tolerance)
        sets_high = ~self.at_lower & (kinks <= terms.per_term(high) + self.tolerance)
        entering = moving & ~problem.included
        sets_low |= entering & (rate.beta < problem.upper)
        sets_high |= entering & (rate.beta > problem.lower)
        if rate.w is None:
            scores = data.gram.times(data.row_sums(rate.beta))[0]
        else:
            scores = data.features @ rate.w
        kink_rates = problem.gradient(rate.beta, data.by_term(scores), np.zeros(1))
        b = middle(*problem.range_between(kink_rates, sets_low, sets_high))
        return replace(rate, b=np.where(unpinned, b, rate.b))


def solve_rate_problem(
    space: Space,
    problem: Terms,
    start: Iterate,
    guess: Mask,
    accepted: Callable[[Iterate], Iterate | None],
    monitor: Monitor,
    *,
    movable: Mask | None = None,
    rounds: int = REFINEMENTS,
) -> Iterate:
    """Return the optimum of the QP for a rate. Derivatives and the path in C both use this.

    In `start`, no term leaves its bound. First the equations are solved with the terms of `guess`
    free, in at most `rounds` refinements, which is nearly always right. If `accepted` returns None
    for that answer, the proximal Newton method solves the QP in the `movable` terms (None: all).
    """
    rate = start
    if guess.any():
        rate = solve_equations(space, problem, start, np.flatnonzero(guess), rounds)
    if (found := accepted(rate)) is not None:
        return found
    if movable is None:
        return ascend(space, problem, start, monitor)
    indices = np.flatnonzero(movable)
    part_space, part = space.restrict(problem, indices, start.beta)
    beta = start.beta[indices]
    found = ascend(part_space, part, replace(start, beta=beta, w=part_space.combine(beta)), monitor)
    beta = with_rows(start.beta, indices, found.beta)
    return Iterate(beta, space.settle(found.w, beta), found.b, 0.0)


def _verified_rate(
    space: Space, problem: Terms, fixed: Vector, free: Mask, f_per_beta: float
) -> Iterate:
    """Return the optimum of the QP for a rate, or raise ConvergenceError if it fails the check."""
    start = Iterate(fixed, space.combine(fixed, carefully=True), np.zeros(len(problem.sums)), 0.0)
    if len(fixed) == 0:
        return start

    def accepted(rate: Iterate) -> Iterate | None:
        return rate if _relative_residual(space, problem, rate, f_per_beta) <= MOST_ERROR else None

    start = replace(start, step=LARGEST_GRAM_STEP / (space.diagonal.mean() or 1.0))
    rate = solve_rate_problem(space, problem, start, free, accepted, Monitor(Progress(False, "")))
    if accepted(rate) is None:
        raise ConvergenceError(
            "The derivative could not be verified in float64: the margin rows are too nearly "
            "dependent. Centre and scale X, or lower C."
        )
    return rate


def _relative_residual(space: Space, terms: Terms, rate: Iterate, f_per_beta: float) -> float:
    """Return the largest KKT residual, with its rounding error, relative to the size of δf.

    δf may be 0, so the size of δβ counts too. `f_per_beta` converts it to units of f: it is the
    scale of f over Σ|β| at the optimum.
    """
    g, size = space.scores(rate.w), np.abs(rate.beta).sum() + terms.sum_sizes.sum()
    scale = np.abs([*g, *terms.target, *rate.b]).max() + f_per_beta * size
    gradient = terms.gradient(rate.beta, g, rate.b)
    rounding = noise(terms, rate, space.sizes(rate.w, rate.beta))
    residuals = [
        (terms.violations(rate.beta, gradient) + rounding).max(),
        f_per_beta * np.abs(terms.imbalance(rate.beta, rate.b)).max(),
        f_per_beta * np.abs(terms.clip(rate.beta) - rate.beta).max(),
    ]
    if space.mismatch(rate.w, rate.beta) > NEARLY_SETTLED:
        residuals.append(
            np.abs(space.scores(rate.w - space.combine(rate.beta, carefully=True))).max()
        )
    return float(np.max(residuals) / scale) if scale else 0.0
