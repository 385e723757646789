"""One factorisation at an optimum, from which the optima of nearby problems are reached."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from scipy.linalg import cho_solve, lapack, solve_triangular

from svmqp.sensitivity.exchanges import END, TableauBasis, Trajectory, add_rows, follow
from svmqp.sensitivity.updates import b_may_be_unpinned
from svmqp.support.arrays import EPS, Index, Mask, Matrix, Vector, without
from svmqp.terms.check.evaluation import Evaluation
from svmqp.terms.check.optimal_set import centred
from svmqp.terms.form import Terms
from svmqp.terms.instance import Instance, Point

DEPENDENT = 256 * EPS  # a pivot this small against its diagonal entry is rounding error
FEWEST_EXCHANGES = 200  # the limit is this plus half the terms; past it, a solve is cheaper
ROUNDS = 5  # the first reaches the new optimum, and the others remove its rounding error


class Tableau:
    """The KKT matrix of an optimum, swept on its free terms.

    M = [[K + diag(r) + penalty·EEᵀ, E], [Eᵀ, 0]], where E marks the groups. The multiplier in it
    is b − penalty·Σβ. With a constrained sum, the penalty only keeps the terms' block regular.
    Otherwise it is 1/curvature, and that multiplier stays where it is.
    """

    def __init__(self, start: Evaluation, near: Index) -> None:
        """Make the tableau of the terms `near`. Without explicit features, those must be all."""
        data, terms = start.instance, start.terms.take(near, start.point.beta)
        self.start, self.near = start, near
        rows, places = np.unique(terms.row, return_inverse=True)
        self.K = data.gram.square(rows)
        typical = float(np.median(data.diagonal[data.included])) or 1.0
        self.penalty = typical if terms.constrained else 1 / terms.curvature
        M = self._bordered(terms, places)
        least_pivots, self.basic = DEPENDENT * M.diagonal(), np.zeros(len(M), bool)
        independent, factor = _independent(M, _candidates(start)[near])
        _sweep(M, independent, factor)
        self.basic[independent] = True
        for b in range(len(terms), len(M)) if terms.constrained else ():
            _sweep_one(M, b)
            self.basic[b] = True
        most = FEWEST_EXCHANGES + len(terms) // 2
        record = np.empty((most, len(M))), np.empty(most, np.intp), np.empty(most)
        made = np.zeros(1, np.intp)
        self.basis = TableauBasis(M, self.basic.copy(), terms.group, least_pivots, *record, made)

    def _bordered(self, terms: Terms, places: Index) -> Matrix:
        size, groups = len(terms), len(terms.sums)
        M = np.pad(self.K[np.ix_(places, places)], (0, groups))
        E = 1.0 * (terms.group[:, None] == np.arange(groups))
        M[:size, :size] += self.penalty * E @ E.T
        M[np.arange(size), np.arange(size)] += terms.ridge
        M[:size, size:], M[size:, :size] = E, E.T
        return M

    def attempts(self, data: Instance) -> Iterator[Evaluation]:
        """Yield ever better answers for the same rows under other weights. They are unchecked."""
        start, terms = self.start, data.terms
        self.basis.basic[:], self.basis.made[0] = self.basic, 0
        point = Point(start.point.beta, start.point.b, start.point.w)
        # An answer with more digits passes on only the rounding of its scores to float64.
        sizes = np.maximum(start.sizes * (start.roundoff / EPS), np.abs(start.g))
        answer, before = Evaluation(data, point, start.g, sizes), start.terms
        for _ in range(ROUNDS):
            path, step = self._trajectory(answer, before)
            sum_errors = _sum_errors(terms, answer.point.beta)
            if not follow(self.basis, path, answer.rounding_errors[self.near], sum_errors):
                return
            step[self.near], b_step = np.split(path.steps[END], [len(self.near)])
            answer, before = self._moved(answer, step, b_step, sum_errors), terms
            settled = answer.balanced or not terms.constrained
            if settled and (answer.violations <= answer.rounding_bounds).all():
                if b_may_be_unpinned(answer):
                    return
                yield centred(answer)

    def _trajectory(self, answer: Evaluation, before: Terms) -> tuple[Trajectory, Vector]:
        """Return the line from the boxes `before` to the answer's. Bounded terms follow them.

        The second result is the step of each term that is not in the tableau.
        """
        data, terms, beta, near = answer.instance, answer.terms, answer.point.beta, self.near
        arrays, size = np.zeros((4, 2, len(self.basic))), len(near)
        path = Trajectory(*arrays[:, :, :size])
        goal = terms.clip(beta)
        for bounds, old, new in (
            (path.lower, before.lower, terms.lower),
            (path.upper, before.upper, terms.upper),
        ):
            bounds[:] = (np.where(terms.included, old, beta) - beta)[near], (new - beta)[near]
            goal = np.where((beta == old) & np.isfinite(new), new, goal)
        path.steps[END] = np.where(self.basis.basic[:size], 0.0, (goal - beta)[near])
        path.residuals[:], others = answer.gradient[near], without(goal - beta, near)
        if others.any():
            g = data.by_term(data.features @ (data.row_sums(others) @ data.features))
            path.residuals[END] -= (g + self.penalty * terms.per_term(terms.totals(others)))[near]
        path = Trajectory(*arrays)
        shortfalls = terms.sums - terms.totals(beta + others)
        is_significant = np.abs(shortfalls) > _sum_errors(terms, beta) / 2
        path.residuals[END, size:] = shortfalls * is_significant
        return path, others

    def _moved(
        self, answer: Evaluation, step: Vector, b_step: Vector, sum_errors: Vector
    ) -> Evaluation:
        """Return the answer after these steps in β and in the multipliers.

        f is updated by the step itself, and so loses nothing to the rounding of a large β.
        """
        data, terms, point = answer.instance, answer.terms, answer.point
        b = point.b + b_step + self.penalty * terms.totals(step)
        below, above = step - (terms.lower - point.beta), (terms.upper - point.beta) - step
        distances = np.minimum(below, above)
        is_all_bounded = terms.constrained & (
            terms.totals(distances > terms.per_term(sum_errors)) == 0
        )
        bounded, bound = (
            (distances <= 0) | terms.per_term(is_all_bounded),
            terms.ends(below - above),
        )
        beta = terms.clip(np.where(bounded, bound, point.beta + step))
        step = np.where(bounded, bound - point.beta, step)
        if point.w is not None:
            w = point.w + data.row_sums(step) @ data.features
            return Evaluation.of(data, Point(beta, b, w))
        change, sizes = np.zeros(data.n), answer.sizes.copy()
        spans = np.abs(step) + np.abs(beta) * (bounded & (step != 0))
        add_rows(change, sizes, self.K, data.row_sums(step), data.row_sums(spans))
        return Evaluation(data, Point(beta, b), answer.g + change, sizes)


def _sum_errors(terms: Terms, beta: Vector) -> Vector:
    """Return the rounding error of each group's sum."""
    return 4 * EPS * terms.totals(np.abs(beta))


def _candidates(start: Evaluation) -> Mask:
    """Return the free terms, and for each sum that has none, its term of least |gradient|."""
    terms, chosen = start.terms, start.free.copy()
    for group in np.flatnonzero(terms.totals(chosen) == 0) if terms.constrained else ():
        own = terms.included & (terms.group == group)
        chosen[np.where(own, np.abs(start.gradient), np.inf).argmin()] = True
    return chosen


def _independent(M: Matrix, candidates: Mask) -> tuple[Index, Matrix]:
    """Return a maximal linearly independent set of candidates, and M's Cholesky factor on it."""
    indices = np.flatnonzero(candidates & (M.diagonal()[: len(candidates)] > 0))
    if not len(indices):
        return indices, np.zeros((0, 0))
    lengths = np.sqrt(M.diagonal()[indices])
    unit = M[np.ix_(indices, indices)] / lengths / lengths[:, None]
    factor, order, rank, _ = lapack.dpstrf(unit.T, tol=DEPENDENT, lower=True, overwrite_a=True)
    kept = order[:rank] - 1
    return indices[kept], np.tril(factor[:rank, :rank]) * lengths[kept, None]


def _sweep(M: Matrix, indices: Index, factor: Matrix) -> None:
    """Turn [[A, B], [Bᵀ, D]] into [[−A⁻¹, A⁻¹B], [BᵀA⁻¹, D − BᵀA⁻¹B]], in place.

    A is M on `indices`, and `factor` is its Cholesky factor.
    """
    rest = np.setdiff1d(np.arange(len(M)), indices)
    half = solve_triangular(factor, M[np.ix_(indices, rest)], lower=True)
    M[np.ix_(rest, rest)] -= half.T @ half
    solved = solve_triangular(factor, half, lower=True, trans="T")
    M[np.ix_(indices, rest)], M[np.ix_(rest, indices)] = solved, solved.T
    M[np.ix_(indices, indices)] = cho_solve((factor, True), -np.eye(len(indices)))


def _sweep_one(M: Matrix, index: int) -> None:
    pivot = M[index, index]
    ratios = M[index] / pivot
    M -= np.outer(ratios, M[index])
    M[index], M[:, index], M[index, index] = ratios, ratios, -1 / pivot
