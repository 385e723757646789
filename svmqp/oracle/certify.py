"""Proven bounds on the optimum. This file picks good points; `weak_duality` does the proving."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np
from flint import arb, fmpq

from svmqp.data import digits
from svmqp.data.predictor import to_plane
from svmqp.formulations.base import require_unmodified
from svmqp.kernels import Linear, Radial
from svmqp.kernels.balls import KEPT_ENTRIES, BallGram
from svmqp.oracle.certificate import Certificate
from svmqp.oracle.certify_qp import certify_qp
from svmqp.oracle.semidefinite import eigenvalue_deficit
from svmqp.solving.solution import Solution
from svmqp.support.arrays import Index
from svmqp.support.errors import InputError
from svmqp.support.extended import LIMB_BITS, precision, rational
from svmqp.support.monitor import Progress
from svmqp.support.threads import numerical_work, one_blas_thread
from svmqp.terms.check import weak_duality as proof
from svmqp.terms.check.evaluation import Evaluation
from svmqp.terms.exact_terms import ExactTerms
from svmqp.terms.instance import Instance
from svmqp.terms.solver.spaces import FeatureSpace, GramSpace, Space

BITS = 160  # float64 three times over: room for sums that cancel
POLISHES = 6
BYTES_PER_ENTRY = 32.0  # a given Gram matrix, and its shifted factor
TIGHT = 1e-13  # no need to polish beyond this relative width


def require_plain_solution(solution: Any, feature: str) -> None:
    if not isinstance(solution, Solution):
        raise InputError(f"{feature} takes a Solution. Call solve on the formulation first.")
    require_unmodified(solution.formulation, feature)


def certify(solution: Solution, *, progress: bool | None = None) -> Certificate:
    """Prove bounds on the optimum, in balls or fractions. A poor solution gives wide ones."""
    if isinstance(solution, Solution) and solution.qp_point is not None:
        with Progress(progress, "steps") as bar, numerical_work():
            return certify_qp(solution, solution.qp_point, bar)
    require_plain_solution(solution, "certify")
    data = solution.evaluation.instance
    statement, shift, deficit = _subject(data)
    if not (np.isfinite(solution.evaluation.point.beta).all() and math.isfinite(solution.b)):
        return Certificate(_at_zero(data), math.inf, math.inf, statement)
    limbs = solution.evaluation.point.limbs
    bits = BITS + (0 if limbs is None else LIMB_BITS * len(limbs[0]))
    with Progress(progress, "rows") as bar, precision(bits), one_blas_thread():
        gram = digits.ball_gram(data, data.X, bar.advance)
        lower, upper, distance = _bounds(solution, gram, shift, deficit)
    scale = arb(data.machine.objective_scale)
    if scale != 1:
        lower, upper = proof.below(scale * lower), proof.above(scale * upper)
    return Certificate(lower, upper, distance, statement)


def _subject(data: Instance) -> tuple[str, float, float]:
    """What is proven, the shift added to K, and the indefiniteness left to allow for."""
    if data.kernel.has_exact_values:
        return "the exact kernel, on the float64 data, parameters, bounds and sums", 0.0, 0.0
    data.require_memory(
        BYTES_PER_ENTRY * data.n**2, "Proving the Gram matrix", "Certify a smaller problem"
    )
    delta = eigenvalue_deficit(data.gram.block())
    given = "the float64 Gram matrix K that the kernel gives, symmetrised"
    given += "".join(f" ({text})" for text in data.kernel.assumptions)
    if delta == 0:
        return f"{given}, which is proven positive semidefinite", 0.0, 0.0
    if np.isfinite(data.terms.upper - data.terms.lower).all():
        return (
            f"the dual's maximum with {given}; K + {delta!r}·I is proven semidefinite",
            0.0,
            delta,
        )
    return f"K + {delta!r}·I, which is proven semidefinite, in place of {given}", delta, 0.0


def _bounds(
    solution: Solution, gram: BallGram, shift: float, deficit: float
) -> tuple[float, float, float]:
    terms, point = ExactTerms.of(solution.evaluation.instance), solution.evaluation.point
    own, b = (
        [sum(map(rational, parts), fmpq()) for parts in np.atleast_2d(limbs).T]
        for limbs in point.limbs or (point.beta, point.b)
    )
    beta, b = terms.feasible(own), [*map(arb, b)]
    lower, upper, width = (
        _at_zero(solution.evaluation.instance),
        _own_plane(solution, terms, gram),
        math.inf,
    )
    for _ in range(POLISHES):
        coef = [arb(value) for value in terms.row_sums(beta)]
        g = [value + c * shift for value, c in zip(gram.times(coef), coef, strict=True)]
        high = proof.primal_value(terms, proof.dot(coef, g), g, b)
        low = proof.dual_value(terms, beta, g)
        allowance = proof.indefinite_allowance(terms, beta, deficit) if deficit else arb()
        lower, upper = max(lower, proof.below(low)), min(upper, proof.above(high + allowance))
        before, width = width, proof.above((high - low) / abs(high))
        if solution.status != "optimal" or width <= TIGHT or before <= width < math.inf:
            break
        beta, b = _polished(solution.evaluation, terms, beta, b, g)
    if deficit:  # an indefinite K has no feature space
        return lower, upper, math.inf
    radius = (2 * arb(min(proof.above(high - low), proof.above(upper - low)))).sqrt()
    apart = [u - v for u, v in zip(terms.row_sums(own), coef, strict=True)]
    return lower, upper, proof.above(_distance(solution, gram, coef, apart, shift, radius))


def _at_zero(data: Instance) -> float:
    """A lower bound that needs no solution: the dual at β = 0, if that is feasible."""
    terms = data.terms
    return -math.inf if terms.sums.any() or terms.clip(0 * terms.target).any() else 0.0


def _own_plane(solution: Solution, terms: ExactTerms, gram: BallGram) -> float:
    """On unscaled data, a linear solution's own w is far better than Σβx."""
    kernel, point = solution.evaluation.instance.kernel, solution.evaluation.point
    if not isinstance(kernel, Linear) or (
        kernel.offset and (terms.curvature != 0 or any(terms.sums))
    ):
        return math.inf
    w = [arb(value) for value in solution.w.tolist()]
    b = [arb(value) for value in to_plane(kernel, solution.w_features, point.b)[1].tolist()]
    return proof.above(
        proof.primal_value(terms, proof.dot(w, w) / kernel.gamma, gram.monomials_times(w), b)
    )


def _distance(
    solution: Solution, gram: BallGram, coef: list[arb], apart: list[arb], shift: float, radius: arb
) -> arb:
    """‖w − w*‖ ≤ ‖w − w(β)‖ + radius, since w(β) is within the radius of w*."""
    kernel = solution.evaluation.instance.kernel
    if isinstance(kernel, Linear):
        pairs = zip(solution.w.tolist(), gram.monomial_sums(coef)[0], strict=False)
        apart = [w - total * kernel.gamma for w, total in pairs]
        return proof.dot(apart, apart).nonnegative_part().sqrt() + radius * arb(kernel.gamma).sqrt()
    if solution.evaluation.instance.n * len(gram.support) > KEPT_ENTRIES and isinstance(
        kernel, Radial
    ):
        return proof.total(map(abs, apart)) + radius  # ‖φ‖ = 1, and it spares a long pass
    return (
        proof.dot(apart, gram.times(apart)) + proof.dot(apart, apart) * shift
    ).nonnegative_part().sqrt() + radius


def _polished(
    answer: Evaluation, terms: ExactTerms, beta: list[fmpq], b: list[arb], g: list[arb]
) -> tuple[list[fmpq], list[arb]]:
    """A Newton step on the free terms from residuals in high precision. It need not be trusted."""
    free: Index = np.flatnonzero(answer.free)
    if len(free) == 0:
        return beta, b
    kinks, rough = terms.kinks(beta, g), answer.terms.take(free, answer.point.beta)
    r_f = np.array([float(kinks[k] - b[terms.group[k]]) for k in free])
    r_b = np.array([-float(value) for value in terms.imbalance(beta, b)])
    part = replace(answer.instance.take(rough.row), memory_limit=math.inf)
    nothing = np.zeros(len(free))
    space: Space = (
        FeatureSpace.of(part.features, 0.0)
        if part.explicit
        else GramSpace(part.gram.block(), nothing)
    )
    with np.errstate(all="ignore"):
        system = space.system(rough, np.arange(len(free)), rough.ridge, final=True)
        _, dbeta, db = (np.nan_to_num(d).tolist() for d in system(space.combine(nothing), r_f, r_b))
    beta = list(beta)
    for k, step in zip(free, dbeta, strict=True):
        beta[k] += rational(step)
    return terms.feasible(beta), [(value + step).mid() for value, step in zip(b, db, strict=True)]
