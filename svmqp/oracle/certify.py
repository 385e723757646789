"""`certify`: bounds on the optimum that hold whatever the rounding.

`certify_terms` and `certify_qp` each choose good points for one form of the problem, and pass them
to that form's small checker. Only the checkers need to be trusted.
docs/mathematics/proofs.md has the proofs.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from svmqp.conic.check.bounds import Fractions, fractions
from svmqp.formulations import Dual
from svmqp.formulations.base import DerivedDual, require_unmodified
from svmqp.oracle.certify_qp import bounds_on_standard_form
from svmqp.oracle.certify_terms import bounds_on_terms
from svmqp.solving.solution import Solution
from svmqp.support.arrays import Matrix, Vector
from svmqp.support.errors import InputError
from svmqp.support.monitor import Progress
from svmqp.support.report import Report, Reported
from svmqp.support.threads import numerical_work


def certify(solution: Solution, *, progress: bool | None = None) -> Certificate:
    """Return proven bounds on the optimum, computed in ball or rational arithmetic.

    Args:
        solution: Any result of `svmqp.solve`. A poor one gives wide bounds, never false ones.
        progress: Whether to show a progress bar. By default a long run shows one.

    Returns:
        A Certificate. A bound that cannot be proven is infinite.

    Raises:
        InputError: `solution` is not a Solution.
        MemoryLimitError: The Gram matrix of a precomputed or callable kernel is too large.
    """
    _require_solution(solution, "certify")
    qp_point, model, subject = solution.qp_point, solution.formulation.general, ""
    if qp_point and isinstance(solution.formulation, Dual) and isinstance(model, DerivedDual):
        # Both sides of a machine are proven on its primal, whose numbers are nearest to the data.
        qp_point, model, subject = (
            model.primal_point(model, qp_point),
            model.base,
            "the primal, on ",
        )
    with Progress(progress, "rows" if qp_point is None else "steps") as bar, numerical_work():
        if qp_point is None:
            point = solution.evaluation.point
            beta, b = map(_as_fractions, point.limbs or (point.beta, point.b))
            bounds = bounds_on_terms(solution, list(beta), list(b), bar)
        else:
            x, y = map(_as_fractions, qp_point.limbs or (qp_point.x, qp_point.y))
            bounds = bounds_on_standard_form(model, qp_point, x, y, bar)
    return Certificate(*bounds[:-1], subject + bounds[-1])


@dataclass(frozen=True, repr=False)
class Certificate(Reported):
    """What `certify` returns: a proof that lower ≤ optimum ≤ upper, whatever the rounding."""

    lower: float
    upper: float
    w_distance: float
    """A bound on ‖w − w*‖. With a kernel, w is Σ dual_coefᵢ·φ(xᵢ), or a Model's `w_features`."""
    statement: str
    """The problem that the bounds are proven for, and why any bound is missing."""

    @property
    def relative_gap(self) -> float:
        """(upper − lower)/max(|upper|, |lower|), or infinity if a bound is missing."""
        size = max(abs(self.upper), abs(self.lower)) or 1.0
        return (self.upper - self.lower) / size if size < math.inf else math.inf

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


def _as_fractions(limbs: Vector | Matrix) -> Fractions:
    """Return a vector, or the sum of its limbs, exactly. What is not finite is read as 0."""
    finite = np.nan_to_num(np.atleast_2d(limbs), posinf=0.0, neginf=0.0)
    return np.sum([fractions(limb) for limb in finite], axis=0)


def require_plain_solution(solution: Solution, feature: str) -> None:
    """Raise unless this is a Solution of an unmodified machine, which the `feature` needs."""
    _require_solution(solution, feature)
    require_unmodified(solution.formulation, feature)


def _require_solution(solution: object, feature: str) -> None:
    if not isinstance(solution, Solution):
        raise InputError(f"{feature} takes a Solution. Call solve on the formulation first.")
