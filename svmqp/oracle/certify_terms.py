"""Proven bounds for a machine, on its terms. This chooses the points; `weak_duality` proves."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np
from flint import arb, fmpq

from svmqp.data import digits
from svmqp.data.predictor import to_plane
from svmqp.kernels import Linear, Radial
from svmqp.kernels.balls import KEPT_ENTRIES, BallGram
from svmqp.oracle.semidefinite import eigenvalue_deficit
from svmqp.solving.solution import Solution
from svmqp.support.arrays import Index
from svmqp.support.extended import LIMB_BITS, precision, rational
from svmqp.support.monitor import Progress
from svmqp.terms.check import weak_duality as proof
from svmqp.terms.check.evaluation import Evaluation
from svmqp.terms.exact_terms import ExactTerms
from svmqp.terms.instance import Instance
from svmqp.terms.solver.spaces import FeatureSpace, GramSpace, Space

BITS = 160  # float64 three times over: enough for sums that cancel
POLISHES = 6
BYTES_PER_ENTRY = 32.0  # a given Gram matrix, and its shifted factor
TIGHT = 1e-13  # no need to polish beyond this relative width


def bounds_on_terms(
    solution: Solution, beta: list[fmpq], b: list[fmpq], progress: Progress
) -> tuple[float, float, float, str]:
    """Return the fields of a Certificate, given the solution's β and b as exact fractions."""
    data, point = solution.evaluation.instance, solution.evaluation.point
    statement, shift, deficit = _problem_to_prove(data)
    if not (np.isfinite(point.beta).all() and math.isfinite(solution.b)):
        return _dual_at_zero(data), math.inf, math.inf, statement
    bits = BITS + (0 if point.limbs is None else LIMB_BITS * len(point.limbs[0]))
    with precision(bits):
        gram = digits.ball_gram(data, data.X, progress.advance)
        lower, upper, distance = _bounds(solution, beta, [*map(arb, b)], gram, shift, deficit)
    scale = arb(data.machine.objective_scale)
    if scale != 1:
        lower, upper = proof.below(scale * lower), proof.above(scale * upper)
    return lower, upper, distance, statement


def _problem_to_prove(data: Instance) -> tuple[str, float, float]:
    """Return the statement of what is proven, a shift, and a deficit.

    A given Gram matrix is only known to have K ≥ −δI. If every box is finite, δ is the deficit, and
    the upper bound is raised to cover it. Otherwise δ is the shift, and the proof is for K + δI.
    """
    if data.kernel.has_exact_values:
        return "the exact kernel, with the data and parameters as stored in float64", 0.0, 0.0
    data.require_memory(
        BYTES_PER_ENTRY * data.n**2, "Proving the Gram matrix", "Certify a smaller problem"
    )
    delta = eigenvalue_deficit(data.gram.block())
    given = "the float64 Gram matrix K that the kernel gives, symmetrised"
    given += "".join(f" ({text})" for text in data.kernel.assumptions)
    if delta == 0:
        return f"{given}, which is proven positive semidefinite", 0.0, 0.0
    if np.isfinite(data.terms.upper - data.terms.lower).all():
        statement = f"the dual's maximum with {given}; K + {delta!r}·I is proven semidefinite"
        return statement, 0.0, delta
    return f"K + {delta!r}·I, which is proven semidefinite, in place of {given}", delta, 0.0


def _bounds(
    solution: Solution,
    given_beta: list[fmpq],
    b: list[arb],
    gram: BallGram,
    shift: float,
    deficit: float,
) -> tuple[float, float, float]:
    """Return bounds on the optimum from below and above, and on ‖w − w*‖, polishing β and b."""
    data = solution.evaluation.instance
    terms = ExactTerms.of(data)
    beta, width = terms.feasible(given_beta), math.inf
    lower, upper = _dual_at_zero(data), _primal_at_given_w(solution, terms, gram)
    for _ in range(POLISHES):
        coef = [arb(value) for value in terms.row_sums(beta)]
        g = [value + c * shift for value, c in zip(gram.times(coef), coef, strict=True)]
        high = proof.primal_value(terms, proof.dot(coef, g), g, b)
        low = proof.dual_value(terms, beta, g)
        correction = proof.indefinite_allowance(terms, beta, deficit) if deficit else arb()
        lower, upper = max(lower, proof.below(low)), min(upper, proof.above(high + correction))
        before, width = width, proof.above((high - low) / abs(high))
        if solution.status != "optimal" or width <= TIGHT or before <= width < math.inf:
            break
        beta, b = _polished(solution.evaluation, terms, beta, b, g)
    if deficit:  # an indefinite K has no feature space
        return lower, upper, math.inf
    radius = (2 * arb(min(proof.above(high - low), proof.above(upper - low)))).sqrt()
    delta = [u - v for u, v in zip(terms.row_sums(given_beta), coef, strict=True)]
    return lower, upper, proof.above(_w_distance(solution, gram, coef, delta, shift, radius))


def _dual_at_zero(data: Instance) -> float:
    """Return a lower bound that needs no solution: 0 if β = 0 is dual feasible, else −∞."""
    terms = data.terms
    return -math.inf if terms.sums.any() or terms.clip(0 * terms.target).any() else 0.0


def _primal_at_given_w(solution: Solution, terms: ExactTerms, gram: BallGram) -> float:
    """Return the upper bound from a linear solution's own w, or ∞ if that does not apply.

    On unscaled data this w is far more accurate than Σβx.
    """
    kernel, point = solution.evaluation.instance.kernel, solution.evaluation.point
    if not isinstance(kernel, Linear):
        return math.inf
    if kernel.offset and (terms.curvature != 0 or any(terms.sums)):  # b cannot absorb the offset
        return math.inf
    w = [arb(value) for value in solution.w.tolist()]
    b = [arb(value) for value in to_plane(kernel, solution.w_features, point.b)[1].tolist()]
    return proof.above(
        proof.primal_value(terms, proof.dot(w, w) / kernel.gamma, gram.monomials_times(w), b)
    )


def _w_distance(
    solution: Solution, gram: BallGram, coef: list[arb], delta: list[arb], shift: float, radius: arb
) -> arb:
    """Return a bound on ‖w − w*‖: ‖w − w(β)‖ + radius, since w(β) is within the radius of w*.

    w(β) = Σ coefᵢφ(xᵢ), and `delta` is the solution's coefficients less `coef`.
    """
    data = solution.evaluation.instance
    kernel = data.kernel
    if isinstance(kernel, Linear):
        pairs = zip(solution.w.tolist(), gram.monomial_sums(coef)[0], strict=False)
        difference = [w - total * kernel.gamma for w, total in pairs]
        squared = proof.dot(difference, difference)
        return squared.nonnegative_part().sqrt() + radius * arb(kernel.gamma).sqrt()
    if isinstance(kernel, Radial) and data.n * len(gram.support) > KEPT_ENTRIES:
        return proof.total(map(abs, delta)) + radius  # ‖φ‖ = 1, which spares a long pass over K
    squared = proof.dot(delta, gram.times(delta)) + proof.dot(delta, delta) * shift
    return squared.nonnegative_part().sqrt() + radius


def _polished(
    answer: Evaluation, terms: ExactTerms, beta: list[fmpq], b: list[arb], g: list[arb]
) -> tuple[list[fmpq], list[arb]]:
    """Return β and b after a Newton step on the free terms, from residuals in high precision.

    The step need not be trusted, since the bounds hold for any β and b.
    """
    free: Index = np.flatnonzero(answer.free)
    if len(free) == 0:
        return beta, b
    kinks, free_terms = terms.kinks(beta, g), answer.terms.take(free, answer.point.beta)
    r_f = np.array([float(kinks[k] - b[terms.group[k]]) for k in free])
    r_b = np.array([-float(value) for value in terms.imbalance(beta, b)])
    part = replace(answer.instance.take(free_terms.row), memory_limit=math.inf)
    zeros = np.zeros(len(free))
    space: Space = (
        FeatureSpace.of(part.features, 0.0)
        if part.explicit
        else GramSpace(part.gram.block(), zeros)
    )
    with np.errstate(all="ignore"):
        system = space.system(free_terms, np.arange(len(free)), free_terms.ridge, final=True)
        _, dbeta, db = (np.nan_to_num(d).tolist() for d in system(space.combine(zeros), r_f, r_b))
    beta = list(beta)
    for k, step in zip(free, dbeta, strict=True):
        beta[k] += rational(step)
    return terms.feasible(beta), [(value + step).mid() for value, step in zip(b, db, strict=True)]
