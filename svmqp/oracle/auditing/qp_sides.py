"""A QP and its dual as two minimisations, and how near a partial answer is to either's optimum."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from svmqp.conic.check.certificates import feasible_points
from svmqp.conic.check.point import QPPoint
from svmqp.conic.form import StandardForm
from svmqp.formulations.base import QPModel
from svmqp.formulations.compilation import declare
from svmqp.oracle.certify_qp import peeled
from svmqp.oracle.scoring import FEASIBILITY
from svmqp.solving.driver import solve
from svmqp.support.arrays import ROUNDING, Mask, Vector
from svmqp.support.errors import ConvergenceError

NEGLIGIBLE = 1e-6  # of a variable's largest entry: a smaller one does not tell its own scale
AS_GOOD = 1e-12  # a completion this near the optimum is the best one, as far as a solve could tell
# A completion is solved this much more finely than it is judged, up to `solve`'s default tol.
FINER, FINEST = 100, 1e-9


class Measured(NamedTuple):
    x: Vector
    misses: Vector
    """Each row's violation, less its rounding."""
    violations: Vector
    """The same, relative to the row's scale."""
    worths: Vector
    """What each can take off the objective, relatively, at the optimum's multiplier."""
    suboptimality: float
    """With the worths added back, so that a violation buys nothing."""

    @property
    def worst(self) -> float:
        infeasibility = self.violations.max(initial=0.0), self.worths.sum()
        return float(max(self.suboptimality, *infeasibility))

    def passes(self, tol: float) -> bool:
        return self.worst <= tol and self.violations.max(initial=0.0) <= FEASIBILITY


@dataclass(frozen=True, eq=False)
class QPSide:
    best: QPPoint
    soft: Mask
    """The rows that a candidate may make impossible. The others only define what it leaves out."""
    unit: float
    """What errors in the objective are relative to."""
    tol: float

    @classmethod
    def own(cls, best: QPPoint, tol: float = FINEST) -> QPSide:
        named = np.zeros(len(best.y), dtype=bool)
        for place in best.qp.rows.values():
            named[place] = True
        return cls(best, named, objective_unit(best) or 1.0, tol)

    def dual(self) -> QPSide:
        """min ½zᵀPz + uᵀy − offset, with Pz + Aᵀy = −q and y ≥ 0, over (y, z)."""
        qp, x, y = self.best.qp, self.best.x, self.best.y
        curved, signed = np.flatnonzero(qp.P.diagonal()), np.flatnonzero(~qp.is_equality)
        P, m = sp.csr_array(qp.P)[:, curved], len(y)
        signs = -sp.eye_array(m + len(curved), format="csr")[signed]
        form = StandardForm(
            P=sp.csc_matrix(sp.block_diag([sp.csr_array((m, m)), P[curved]])),
            q=np.append(qp.u, 0.0 * curved),
            A=sp.csc_matrix(sp.vstack([sp.hstack([qp.A.T, P]), signs])),
            l=np.append(-qp.q, np.full(len(signed), -np.inf)),
            u=np.append(-qp.q, 0.0 * signed),
            offset=-qp.offset,
            sign=1,
            variables=qp.rows,
            rows=qp.variables,
        )
        prices = np.append(-x, np.maximum(-self.best.excess, 0)[signed])
        best = QPPoint(form, np.append(y, x[curved]), prices)
        return QPSide(best, np.arange(len(prices)) < len(x), self.unit, self.tol)

    @cached_property
    def scales(self) -> Vector:
        """Each row's right-hand side or, where that is 0, its magnitudes at the optimum."""
        qp, sizes = self.best.qp, np.abs(self.best.x)
        A, largest = abs(sp.csr_array(qp.A)), np.full(len(sizes), sizes.max())
        for place in qp.variables.values():
            if sizes[place].max() > ROUNDING * sizes.max():
                largest[place] = sizes[place].max()
        typical = A @ np.where(sizes > NEGLIGIBLE * largest, sizes, largest)
        typical = np.where((A != 0).sum(axis=1) == 1, A @ largest, typical)
        scales = np.where(qp.u != 0, np.maximum(np.abs(qp.u), NEGLIGIBLE * typical), typical)
        return np.where(scales > 0, scales, 1.0)

    def measured(self, given: Vector) -> Measured:
        """`given` is x, with NaN for the entries that are to get their best values."""
        left_out = np.isnan(given)
        first = self._at(np.where(left_out, self.best.x, given))
        if not left_out.any() or first.worst <= min(AS_GOOD, self.tol):
            return first
        return self._at(self._completed(given))

    def _at(self, x: Vector) -> Measured:
        qp, best = self.best.qp, self.best
        sums = QPPoint(qp, x, best.y).sums
        misses = np.where(qp.is_equality, np.abs(sums.excess), sums.excess)
        # The optimum's magnitudes set the allowance, so that huge numbers cannot hide a violation.
        misses = np.maximum(misses - ROUNDING * best.sums.excess_sizes, 0.0)
        worths = np.abs(best.y) * misses / self.unit
        excess = sums.objective - best.sums.objective - _rounding(best)
        loss = float(excess / self.unit + worths.sum())
        return Measured(
            x,
            misses,
            misses / self.scales,
            worths,
            max(loss, 0.0),
        )

    def _completed(self, given: Vector) -> Vector:
        """The best x with the given entries. A soft row may be missed, at a forbidding price."""
        qp, free, x = self.best.qp, np.flatnonzero(np.isnan(given)), np.nan_to_num(given)
        A = sp.csr_array(qp.A[:, free])
        rows = np.flatnonzero((A != 0).sum(axis=1))
        u, equal = (qp.u - qp.A @ x)[rows], qp.is_equality[rows]
        P, q = sp.csr_array(qp.P)[free][:, free], (qp.q + qp.P @ x)[free]
        rest = StandardForm(P, q, A[rows], np.where(equal, u, -np.inf), u, 0.0, 1, {}, {})
        at_risk = self.soft[rows] & peeled(feasible_points(rest), 0 * q)[1]
        # To miss a row by what an audit allows costs as much as the whole objective.
        prices = np.maximum(self.unit / self.scales / FEASIBILITY, 2 * np.abs(self.best.y))
        tol = max(min(self.tol, FEASIBILITY) / FINER, FINEST)
        x[free] = _minimiser(_elastic(rest, at_risk, prices[rows]), tol)[: len(free)]
        return x


def _elastic(qp: StandardForm, soft: Mask, prices: Vector) -> StandardForm:
    """With a variable v ≥ 0 for each way in which a soft row can be missed."""
    over, under = np.flatnonzero(soft), np.flatnonzero(soft & qp.is_equality)
    eye, count = sp.eye_array(len(qp.u), format="csc"), len(over) + len(under)
    gives = sp.hstack([-eye[:, over], eye[:, under]])
    return replace(
        qp,
        P=sp.csc_matrix(sp.block_diag([qp.P, sp.csr_array((count, count))])),
        q=np.concatenate([qp.q, prices[over], prices[under]]),
        A=sp.csc_matrix(sp.block_array([[qp.A, gives], [None, -sp.eye_array(count)]])),
        l=np.append(qp.l, np.full(count, -np.inf)),
        u=np.append(qp.u, np.zeros(count)),
    )


def _minimiser(qp: StandardForm, tol: float) -> Vector:
    declared = declare(qp)
    declared = replace(
        declared, constraints={k: c for k, c in declared.constraints.items() if c.size}
    )
    model = QPModel(declared, "what the candidate leaves out")
    try:
        return solve(model, tol=tol, progress=False).values["x"]
    except ConvergenceError as error:
        raise ConvergenceError(
            "The best values for what the candidate leaves out could not be verified, so it was "
            "not judged. Give more of its values, or raise tol."
        ) from error


def objective_unit(best: QPPoint) -> float:
    """|optimum|, without its constant if that is less. At 0, the size of its terms, if any."""
    sums, noise = best.sums, _rounding(best)
    sizes = abs(sums.objective), abs(sums.objective - best.qp.offset)
    terms = sums.curvature / 2 + float(np.abs(best.qp.q) @ np.abs(best.x))
    return min((size for size in sizes if size > noise), default=terms if terms > noise else 0.0)


def _rounding(best: QPPoint) -> float:
    """The most of the objective that is put down to rounding x, y and the sums."""
    sums = best.sums
    sizes = np.abs(best.x) @ sums.gradient_sizes + np.abs(best.y) @ sums.excess_sizes
    return ROUNDING * (float(sizes) + abs(best.qp.offset))
