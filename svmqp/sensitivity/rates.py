"""The rate of the optimum. It solves a QP of the same form, in the terms on the margin.

With free terms F, bounded terms B and E the groups' indicator on F,

    (K_FF + diag r)·δβ_F + E·δb = δt − δr·β − δK·β − K_FB·δβ_B,   and each group's Σδβ = δs.

δβ_B is the bounds' own motion. A term that is on its bound and on the margin may stay or leave.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from svmqp.sensitivity.motion import TermRates
from svmqp.support.arrays import Mask, Matrix, Rows, Vector, centre_of, dense, shifted, with_rows
from svmqp.support.errors import ConvergenceError, NotApplicableError
from svmqp.support.monitor import Monitor, Progress
from svmqp.terms.check.evaluation import Evaluation
from svmqp.terms.check.optimal_set import REFINED_ACCURACY
from svmqp.terms.form import Terms, middle
from svmqp.terms.solver.finish import NEARLY_SETTLED, Iterate, noise, solve_equations
from svmqp.terms.solver.newton import GRAM_REACH, ascend
from svmqp.terms.solver.spaces import BYTES_PER_ENTRY, FeatureSpace, GramSpace, Space

ON_BOUND = 1e-11  # of the largest β: at a breakpoint, a term may stop that short of its bound
MOST_ERROR = 1e-9  # as in `solve`


@dataclass(frozen=True)
class Rate:
    beta: Vector
    b: Vector
    w: Vector | None
    """For explicit features. Otherwise δw is Σδβφ."""


class Margin:
    """The terms that can move by themselves at an optimum."""

    def __init__(self, answer: Evaluation) -> None:
        self.answer, self.data = answer, answer.instance
        terms, beta = answer.terms, answer.point.beta
        reach = ON_BOUND * np.minimum(np.abs(beta).max(), terms.upper - terms.lower)
        self.at_lower, self.at_upper = beta - terms.lower <= reach, terms.upper - beta <= reach
        self.free = ~self.at_lower & ~self.at_upper
        self.blur = REFINED_ACCURACY * answer.scale + answer.rounding_bounds
        self.level = self.free | (np.abs(answer.gradient) <= self.blur)

    def bound_rates(self, rates: TermRates) -> Vector:
        """δβ, if no term leaves its bound; 0 on the free ones."""
        found = np.where(self.at_upper, rates.upper, np.where(self.at_lower, rates.lower, 0.0))
        u = self.answer.deviations  # an entering row responds to the f that it finds
        pull = np.where(np.abs(u) > self.blur, u / rates.ridge, 0.0)
        response = np.clip(pull, rates.lower, rates.upper)
        if np.isinf(response[rates.entering]).any():
            raise NotApplicableError(
                "With any weight, a row inside a hard margin moves the plane at once, so there "
                "is no derivative. Use a finite C."
            )
        return np.where(rates.entering, response, found)

    def solve(self, rates: TermRates, push: Vector, held_w: Any) -> Rate:
        """`push` is δt − δr·β − δK·β, and `held_w` what δφ adds to δw."""
        data, terms, held = self.data, self.answer.terms, self.bound_rates(rates)
        moving = self.level & (terms.included | (rates.entering & (rates.ridge == 0)))
        lower = np.where(self.at_lower, rates.lower, -np.inf)
        upper = np.where(self.at_upper, rates.upper, np.inf)
        problem = replace(terms, target=push, lower=lower, upper=upper, sums=rates.sums)
        places, outside = np.flatnonzero(moving), data.row_sums(np.where(moving, 0.0, held))
        part = problem.take(places, held)
        centre: Any = 0.0
        if data.explicit:
            Z = data.features[part.row]
            centre = (
                centre_of(Z)
                if terms.constrained and len(places) and not sp.issparse(Z)
                else np.zeros(Z.shape[1])
            )
            w = held_w + outside @ data.features + part.sums.sum() * centre
            sizes = (
                np.abs(held_w)
                + np.abs(outside) @ abs(data.features)
                + np.abs(part.sums).sum() * np.abs(centre)
            )
            space: Space = FeatureSpace(shifted(Z, centre), 0.0, w, sizes)
        else:
            scores, sizes = data.gram.times(outside, part.row)
            space, part = (
                GramSpace(self.gram(part.row), sizes),
                replace(part, target=part.target - scores),
            )
        stiffness = (self.answer.f_scale or 1.0) / (
            np.abs(self.answer.point.beta).sum() or data.costs.sum()
        )
        found = _optimum(space, part, held[places], self.free[places], stiffness)
        beta = with_rows(held, places, found.beta)
        b = found.b - (centre @ found.w if data.explicit else 0.0)
        if terms.has_intercept and not terms.constrained:
            b = (terms.totals(beta) - rates.sums) / terms.curvature if len(places) == 0 else b
        rate = Rate(beta, b, found.w if data.explicit else None)
        return self._with_open_intercepts(rate, problem, moving)

    def adjoint(self, Z: Rows) -> tuple[Matrix, Matrix, Matrix]:
        """For each z, the rate of f(z) in each free term's push, each sum and each held β."""
        data, terms, free = self.data, self.answer.terms, np.flatnonzero(self.free)
        part, means = (
            terms.take(free, self.answer.point.beta),
            np.full(len(terms.sums), 1 / len(terms.sums)),
        )
        if data.explicit:
            space: Space = FeatureSpace.of(data.features[part.row], 0.0)
            lifted, K = dense(data.kernel.explicit_features(Z)), np.zeros((Z.shape[0], len(free)))
        else:
            space, lifted = (
                GramSpace(self.gram(part.row), np.zeros(len(free))),
                np.zeros((Z.shape[0], len(free))),
            )
            K = (whole := data.kernel.gram(Z, data.X).block())[:, part.row]
        system = space.system(part, np.arange(len(free)), part.ridge, final=True)
        steps = (
            system(-phi, k, -means * terms.has_intercept) for phi, k in zip(lifted, K, strict=True)
        )
        w, pushes, sums = map(np.array, zip(*steps, strict=True))
        rest = -w @ data.features.T if data.explicit else whole - pushes @ data.gram.block(part.row)
        multipliers = np.zeros((len(pushes), len(terms)))
        multipliers[:, free] = pushes
        return multipliers, sums, rest[:, terms.row] - sums[:, terms.group]

    def gram(self, rows: Any) -> Any:
        work = f"A derivative with {len(rows):,} rows on the margin"
        self.data.require_memory(BYTES_PER_ENTRY * len(rows) ** 2, work, "Use fewer rows")
        return self.data.gram.square(rows)

    def scores(self, rate: Rate) -> Vector:
        """φ·δw on every row."""
        data = self.data
        return (
            data.gram.times(data.row_sums(rate.beta))[0]
            if rate.w is None
            else data.features @ rate.w
        )

    @cached_property
    def ends(self) -> tuple[Mask, Mask]:
        """The terms at the lower, and at the upper, end of their group's interval of b."""
        terms, kinks = self.answer.terms, self.answer.kinks
        low, high = terms.range_between(kinks, ~self.at_upper, ~self.at_lower)
        return (
            ~self.at_upper & (kinks >= terms.per_term(low) - self.blur),
            ~self.at_lower & (kinks <= terms.per_term(high) + self.blur),
        )

    def is_open(self, rate: Rate, problem: Terms, moving: Mask) -> Mask:
        """The groups that no term pins, once the motion has begun."""
        inside = moving & problem.free(rate.beta)
        return (problem.totals(inside) == 0) & problem.constrained

    def _with_open_intercepts(self, rate: Rate, problem: Terms, moving: Mask) -> Rate:
        """There `solve` gives the middle of b's interval, so this is the rate of that middle."""
        if not (is_open := self.is_open(rate, problem, moving)).any():
            return rate
        kinks = problem.gradient(rate.beta, self.data.by_term(self.scores(rate)), np.zeros(1))
        entering = moving & ~problem.included
        rising, falling = (
            self.ends[0] | (entering & (rate.beta < problem.upper)),
            self.ends[1] | (entering & (rate.beta > problem.lower)),
        )
        return replace(
            rate,
            b=np.where(is_open, middle(*problem.range_between(kinks, rising, falling)), rate.b),
        )


def _optimum(space: Space, terms: Terms, held: Vector, free: Mask, stiffness: float) -> Iterate:
    """First with every tied term on its bound, which is nearly always right."""
    start = Iterate(held, space.combine(held, carefully=True), np.zeros(len(terms.sums)), 0.0)
    if len(held) == 0:
        return start
    found = solve_equations(space, terms, start, np.flatnonzero(free)) if free.any() else start
    if not _error(space, terms, found, stiffness) <= MOST_ERROR:
        step = GRAM_REACH / (space.diagonal.mean() or 1.0)
        found = ascend(space, terms, replace(start, step=step), Monitor(Progress(False, "")))
    if not _error(space, terms, found, stiffness) <= MOST_ERROR:
        raise ConvergenceError(
            "The derivative could not be verified in float64: the margin rows are too nearly "
            "dependent. Centre and scale X, or lower C."
        )
    return found


def _error(space: Space, terms: Terms, rate: Iterate, stiffness: float) -> float:
    """The worst KKT residual with its rounding, as a share of the rate of f.

    That rate may be 0, so a rate of β counts too, as f would follow it at the optimum's own
    `stiffness`: the height of f over the size of β.
    """
    g, size = space.scores(rate.w), np.abs(rate.beta).sum() + terms.sum_sizes.sum()
    drive = np.abs([*g, *terms.target, *rate.b]).max() + stiffness * size
    gradient, rounding = (
        terms.gradient(rate.beta, g, rate.b),
        noise(terms, rate, space.sizes(rate.w, rate.beta)),
    )
    misses = [
        (terms.violations(rate.beta, gradient) + rounding).max(),
        stiffness * np.abs(terms.imbalance(rate.beta, rate.b)).max(),
        stiffness * np.abs(terms.clip(rate.beta) - rate.beta).max(),
    ]
    if space.mismatch(rate.w, rate.beta) > NEARLY_SETTLED:
        misses.append(np.abs(space.scores(rate.w - space.combine(rate.beta, carefully=True))).max())
    return float(np.max(misses) / drive) if drive else 0.0
