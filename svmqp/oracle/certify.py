"""Proven bounds on the optimum. This file picks good points; `weak_duality` does the proving."""

from __future__ import annotations

import math
import threading
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from flint import arb, ctx

from svmqp.formulations.modified import require_unmodified
from svmqp.kernels import Linear, Polynomial, Radial
from svmqp.oracle import weak_duality as proof
from svmqp.oracle.ball_gram import BallGram
from svmqp.oracle.semidefinite import eigenvalue_deficit
from svmqp.problem.instance import Instance
from svmqp.results.solution import Solution
from svmqp.solving.linear.spaces import FeatureSpace, GramSpace
from svmqp.solving.newton.iterate import INTERCEPT_CURVATURE
from svmqp.support.arrays import Index
from svmqp.support.errors import InputError
from svmqp.support.progress import Progress
from svmqp.support.report import Report, Reported
from svmqp.support.threads import one_blas_thread

BITS = 160
TIGHT = 1e-13  # no need to polish beyond this relative width
_precision_lock = threading.Lock()  # FLINT's precision is shared by all threads


@dataclass(frozen=True, repr=False)
class Certificate(Reported):
    """lower ≤ optimum ≤ upper, whatever the rounding, for the problem that `statement` names."""

    lower: float
    upper: float
    w_distance: float
    """A bound on ‖w − w*‖. With a kernel, w is Σαᵢyᵢφ(xᵢ)."""
    statement: str

    @property
    def relative_gap(self) -> float:
        return (self.upper - self.lower) / self.upper if self.upper < math.inf else math.inf

    def to_dict(self) -> dict[str, Any]:
        return vars(self) | {"relative_gap": self.relative_gap}

    def _report(self) -> Report:
        lines = [
            ("lower", repr(self.lower)),
            ("upper", repr(self.upper)),
            ("relative gap", f"{self.relative_gap:.1e}"),
            ("‖w − w*‖ at most", f"{self.w_distance * 1.05:.1e}"),  # printing must not round down
            ("proven for", self.statement),
        ]
        return Report("Proven bounds on the optimum", {"": lines})


def require_plain_solution(solution: Any, feature: str) -> None:
    if not isinstance(solution, Solution):
        raise InputError(f"{feature} takes a Solution. Call solve on the formulation first.")
    require_unmodified(solution.formulation, feature)


def certify(solution: Solution, *, progress: bool | None = None) -> Certificate:
    """Prove bounds on the optimum in ball arithmetic. A poor solution gives wide ones."""
    require_plain_solution(solution, "certify")
    data = solution.evaluation.instance
    statement, shift, deficit = _subject(data)
    if not (np.isfinite(solution.alpha).all() and math.isfinite(solution.b)):
        return Certificate(0.0, math.inf, math.inf, statement)
    with Progress(progress, "rows") as bar, _precision_lock, ctx.workprec(BITS), one_blas_thread():
        support = np.union1d(np.flatnonzero(solution.alpha), 0)
        lower, upper, distance = _bounds(solution, BallGram(data, support, bar, shift), deficit)
    return Certificate(lower, upper, distance, statement)


def _subject(data: Instance) -> tuple[str, float, float]:
    """What is proven, the shift added to K, and the indefiniteness left to allow for."""
    if isinstance(data.kernel, Polynomial | Radial):
        return "the exact kernel, on the float64 data, parameters and costs Cᵢ", 0.0, 0.0
    data.require_memory(32.0 * data.n**2, "Proving the Gram matrix", "Certify a smaller problem")
    delta = eigenvalue_deficit(data.gram.block())
    given = "the float64 Gram matrix K that the kernel gives, symmetrised"
    if delta == 0:
        return f"{given}, which is proven positive semidefinite", 0.0, 0.0
    if np.isfinite(data.upper).all():
        return (
            f"the dual's maximum with {given}; K + {delta!r}·I is proven semidefinite",
            0.0,
            delta,
        )
    return f"K + {delta!r}·I, which is proven semidefinite, in place of {given}", delta, 0.0


def _bounds(solution: Solution, gram: BallGram, deficit: float) -> tuple[float, float, float]:
    data, point = gram.data, solution.evaluation.point
    alpha, b = [arb(a) for a in point.alpha.tolist()], arb(point.b)
    lower, upper, width = 0.0, _own_plane(solution, gram), math.inf
    for _ in range(6):
        beta = proof.feasible_beta(data, alpha)
        g = gram.times(beta)
        high = proof.primal_value(data, proof.dot(beta, g), g, b)
        low = proof.dual_value(data, beta, g)
        allowance = proof.indefinite_allowance(data, beta, deficit) if deficit else arb()
        lower, upper = max(lower, proof.below(low)), min(upper, proof.above(high + allowance))
        before, width = width, proof.above((high - low) / high)
        if solution.status != "optimal" or width <= TIGHT or before <= width < math.inf:
            break
        alpha, b = _polished(solution, gram, alpha, b)
    if deficit:  # an indefinite K has no feature space
        return lower, upper, math.inf
    radius = (2 * arb(min(proof.above(high - low), proof.above(upper - low)))).sqrt()
    return lower, upper, proof.above(_distance(solution, gram, beta, radius))


def _own_plane(solution: Solution, gram: BallGram) -> float:
    """On unscaled data, a linear solution's own w is far better than Σβx."""
    kernel = gram.data.kernel
    if not isinstance(kernel, Linear) or (kernel.offset and gram.data.intercept != "free"):
        return math.inf
    w = [arb(value) for value in solution.w.tolist()]
    norm_squared = proof.dot(w, w) / kernel.gamma
    return proof.above(
        proof.primal_value(gram.data, norm_squared, gram.X_times(w), arb(solution.b))
    )


def _distance(solution: Solution, gram: BallGram, beta: list[arb], radius: arb) -> arb:
    """‖w − w*‖ ≤ ‖w − w(β)‖ + radius, since w(β) is within the radius of w*."""
    kernel = gram.data.kernel
    if isinstance(kernel, Linear):
        pairs = zip(solution.w.tolist(), gram.Xt_times(beta), strict=True)
        apart = [w - total * kernel.gamma for w, total in pairs]
        return proof.dot(apart, apart).nonnegative_part().sqrt() + radius * arb(kernel.gamma).sqrt()
    apart = [
        own - value for own, value in zip(solution.evaluation.beta.tolist(), beta, strict=True)
    ]
    if gram.data.n * len(gram.support) > 4e6 and isinstance(kernel, Radial):
        return proof.total(map(abs, apart)) + radius  # ‖φ‖ = 1, and it spares a long pass
    return proof.dot(apart, gram.times(apart)).nonnegative_part().sqrt() + radius


def _polished(
    solution: Solution, gram: BallGram, alpha: list[arb], b: arb
) -> tuple[list[arb], arb]:
    """A Newton step on the free rows from residuals in high precision. It need not be trusted."""
    data, at = gram.data, solution.evaluation
    free: Index = np.flatnonzero(at.above_zero & at.below_bound)
    if len(free) == 0:
        return alpha, b
    y, curvature = data.y.tolist(), INTERCEPT_CURVATURE[data.intercept]
    beta = [a * sign for a, sign in zip(alpha, y, strict=True)]
    g = gram.times(beta)
    ridge = [
        1 / (2 * arb(C)) if r else 0 for C, r in zip(data.costs.tolist(), data.ridge, strict=True)
    ]
    r_f = np.array([float(y[i] - g[i] - b - ridge[i] * beta[i]) for i in free])
    r_b = 0.0 if curvature is None else float(proof.total(beta) - b * curvature)
    part = replace(data.take(free), memory_limit=math.inf)
    space = FeatureSpace.of(part.features) if part.explicit else GramSpace.of(part)
    with np.errstate(all="ignore"):
        system = space.system(np.arange(len(free)), part.ridge, curvature, final=True)
        _, dbeta, db = system(0 * space.combine(part.y), r_f, r_b)
    alpha = list(alpha)
    for i, step in zip(free, np.nan_to_num(dbeta).tolist(), strict=True):
        alpha[i] = (alpha[i] + step * y[i]).mid()
    return alpha, (b + db).mid()
