"""One factorisation at an optimum, from which the optima of nearby problems are reached."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from scipy.linalg import cho_solve, lapack, solve_triangular

from svmqp.sensitivity.exchanges import END, TableauBasis, Way, add_rows, follow
from svmqp.support.arrays import EPS, Index, Mask, Matrix, Vector
from svmqp.terms.check.evaluation import Evaluation
from svmqp.terms.check.optimal_set import centred
from svmqp.terms.form import Terms
from svmqp.terms.instance import Instance
from svmqp.terms.point import Point

DEPENDENT = 256 * EPS  # a pivot this small against its diagonal entry is rounding error
FEWEST_EXCHANGES = 200  # are allowed; past one more for every two terms, a solve is cheaper
ROUNDS = 5  # the first goes the whole way, and the others remove its rounding error
DOUBTFUL_ROOM = 1e-7  # of the largest β: a term this near a bound may really be on it


class Tableau:
    """M = [[K + diag(r) + lift·EEᵀ, E], [Eᵀ, 0]], swept on the free terms. E marks the groups.

    The multiplier in it is b − lift·Σβ. With a constrained sum, the lift only keeps the terms'
    block regular. Otherwise it is 1/curvature, and that multiplier stays where it is.
    """

    def __init__(self, start: Evaluation) -> None:
        data, terms = start.instance, start.terms
        self.start, self.K = start, data.gram.square(np.arange(data.n))
        typical = float(np.median(data.diagonal[data.included])) or 1.0
        self.lift = typical if terms.constrained else 1 / terms.curvature
        M = self._bordered(terms)
        least_pivots, self.basic = DEPENDENT * M.diagonal(), np.zeros(len(M), bool)
        independent, factor = _independent(M, _candidates(start))
        _sweep(M, independent, factor)
        self.basic[independent] = True
        for b in range(len(terms), len(M)) if terms.constrained else ():
            _sweep_one(M, b)
            self.basic[b] = True
        most = FEWEST_EXCHANGES + len(terms) // 2
        record = np.empty((most, len(M))), np.empty(most, np.intp), np.empty(most)
        made = np.zeros(1, np.intp)
        self.basis = TableauBasis(M, self.basic.copy(), terms.group, least_pivots, *record, made)

    def _bordered(self, terms: Terms) -> Matrix:
        size, groups = len(terms), len(terms.sums)
        M = np.pad(np.tile(self.K, [size // len(self.K)] * 2), (0, groups))
        E = 1.0 * (terms.group[:, None] == np.arange(groups))
        M[:size, :size] += self.lift * E @ E.T
        M[np.arange(size), np.arange(size)] += terms.ridge
        M[:size, size:], M[size:, :size] = E, E.T
        return M

    def attempts(self, data: Instance) -> Iterator[Evaluation]:
        """Ever better answers to the same rows under other weights. They are not yet checked."""
        start, terms = self.start, data.terms
        self.basis.basic[:], self.basis.made[0] = self.basic, 0
        point = Point(start.point.beta, start.point.b, start.point.w)
        # An answer with more digits passes on only the rounding of its scores to float64.
        sizes = np.maximum(start.sizes * (start.roundoff / EPS), np.abs(start.g))
        answer, before = Evaluation(data, point, start.g, sizes), start.terms
        for _ in range(ROUNDS):
            way, dust = self._way(answer, before), _dust(terms, answer.point.beta)
            if not follow(self.basis, way, answer.rounding_errors, dust):
                return
            answer, before = self._moved(answer, way.steps[END], dust), terms
            settled = answer.balanced or not terms.constrained
            if settled and (answer.violations <= answer.rounding_bounds).all():
                if _may_be_loose(answer):
                    return
                yield centred(answer)

    def _way(self, answer: Evaluation, before: Terms) -> Way:
        """From the boxes `before` to the answer's own. A term on a bound moves with it."""
        terms, beta = answer.terms, answer.point.beta
        lines, size = np.zeros((4, 2, len(self.basic))), len(terms)
        way = Way(*lines[:, :, :size])
        goal = terms.clip(beta)
        for bounds, old, new in (
            (way.lower, before.lower, terms.lower),
            (way.upper, before.upper, terms.upper),
        ):
            bounds[:] = np.where(terms.included, old, beta) - beta, new - beta
            goal = np.where((beta == old) & np.isfinite(new), new, goal)
        way.steps[END] = np.where(self.basis.basic[:size], 0.0, goal - beta)
        way.residuals[:] = answer.gradient
        way = Way(*lines)
        lacks = terms.sums - terms.totals(beta)
        way.residuals[END, size:] = lacks * (np.abs(lacks) > _dust(terms, beta) / 2)
        return way

    def _moved(self, answer: Evaluation, steps: Vector, dust: Vector) -> Evaluation:
        """f moves by the step itself, and so loses nothing to the rounding of a large β."""
        data, terms, point = answer.instance, answer.terms, answer.point
        step, b_step = steps[: len(terms)], steps[len(terms) :]
        b = point.b + b_step + self.lift * terms.totals(step)
        below, above = step - (terms.lower - point.beta), (terms.upper - point.beta) - step
        room = np.minimum(below, above)
        is_dust = terms.constrained & (terms.totals(room > terms.per_term(dust)) == 0)
        bounded, bound = (room <= 0) | terms.per_term(is_dust), terms.ends(below - above)
        beta = terms.clip(np.where(bounded, bound, point.beta + step))
        step = np.where(bounded, bound - point.beta, step)
        if point.w is not None:
            w = point.w + data.row_sums(step) @ data.features
            return Evaluation.of(data, Point(beta, b, w))
        change, sizes = np.zeros(data.n), answer.sizes.copy()
        spans = np.abs(step) + np.abs(beta) * (bounded & (step != 0))
        add_rows(change, sizes, self.K, data.row_sums(step), data.row_sums(spans))
        return Evaluation(data, Point(beta, b), answer.g + change, sizes)


def _dust(terms: Terms, beta: Vector) -> Vector:
    """The rounding error of each group's sum."""
    return 4 * EPS * terms.totals(np.abs(beta))


def _may_be_loose(answer: Evaluation) -> bool:
    """Whether b rests only on terms that are barely free. Its interval may then be wide."""
    terms, least = answer.terms, DOUBTFUL_ROOM * np.abs(answer.point.beta).max()
    firm = terms.totals(np.minimum(*answer.distances_to_bounds) > least)
    return terms.constrained and bool(((firm == 0) & (terms.totals(answer.free) > 0)).any())


def _candidates(start: Evaluation) -> Mask:
    """The free terms, and for a sum without one, the term nearest its b."""
    terms, chosen = start.terms, start.free.copy()
    for group in np.flatnonzero(terms.totals(chosen) == 0) if terms.constrained else ():
        own = terms.included & (terms.group == group)
        chosen[np.where(own, np.abs(start.gradient), np.inf).argmin()] = True
    return chosen


def _independent(M: Matrix, candidates: Mask) -> tuple[Index, Matrix]:
    """As many candidates as are linearly independent, and the Cholesky factor of M on them."""
    places = np.flatnonzero(candidates & (M.diagonal()[: len(candidates)] > 0))
    if not len(places):
        return places, np.zeros((0, 0))
    lengths = np.sqrt(M.diagonal()[places])
    unit = M[np.ix_(places, places)] / lengths / lengths[:, None]
    factor, order, rank, _ = lapack.dpstrf(unit.T, tol=DEPENDENT, lower=True, overwrite_a=True)
    kept = order[:rank] - 1
    return places[kept], np.tril(factor[:rank, :rank]) * lengths[kept, None]


def _sweep(M: Matrix, places: Index, factor: Matrix) -> None:
    """[[A, B], [Bᵀ, D]] becomes [[−A⁻¹, A⁻¹B], [BᵀA⁻¹, D − BᵀA⁻¹B]], in place."""
    rest = np.setdiff1d(np.arange(len(M)), places)
    half = solve_triangular(factor, M[np.ix_(places, rest)], lower=True)
    M[np.ix_(rest, rest)] -= half.T @ half
    solved = solve_triangular(factor, half, lower=True, trans="T")
    M[np.ix_(places, rest)], M[np.ix_(rest, places)] = solved, solved.T
    M[np.ix_(places, places)] = cho_solve((factor, True), -np.eye(len(places)))


def _sweep_one(M: Matrix, place: int) -> None:
    pivot = M[place, place]
    ratios = M[place] / pivot
    M -= np.outer(ratios, M[place])
    M[place], M[:, place], M[place, place] = ratios, ratios, -1 / pivot
