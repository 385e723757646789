"""Measure how far a partial answer is from the optimum of a QP, or of the QP's dual."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from svmqp.conic.check.bounds import feasible_points
from svmqp.conic.check.point import QPPoint
from svmqp.conic.cones import among, block_diagonal, tied
from svmqp.conic.form import StandardForm
from svmqp.formulations.base import QPModel
from svmqp.formulations.compilation import declare
from svmqp.oracle.certify_qp import peeled
from svmqp.oracle.scoring import FEASIBILITY
from svmqp.solving.driver import solve
from svmqp.support.arrays import ROUNDING, Mask, Vector
from svmqp.support.errors import ConvergenceError, InfeasibleError

NEGLIGIBLE = 1e-6  # of a variable's largest entry: a smaller one does not tell its own scale
AS_GOOD = 1e-12  # a completion this near the optimum is the best one, as far as a solve could tell
# A completion is solved this much more finely than it is judged, up to `solve`'s default tol.
FINER, FINEST = 100, 1e-9
# Past this many times the optimum's largest number, squares overflow or no solver can complete it.
ABSURD = 1e30


class Measured(NamedTuple):
    """A complete x, with its errors."""

    x: Vector
    residuals: Vector
    """Each row's violation, less its rounding error."""
    violations: Vector
    """The same, relative to the row's scale."""
    penalties: Vector
    """|y*|·residual/unit: how much each violation can lower the relative objective."""
    suboptimality: float
    """The relative excess over the optimum, plus the penalties, so that no violation lowers it."""

    @property
    def worst(self) -> float:
        infeasibility = self.violations.max(initial=0.0), self.penalties.sum()
        return float(max(self.suboptimality, *infeasibility))

    def passes(self, tol: float) -> bool:
        return self.worst <= tol and self.violations.max(initial=0.0) <= FEASIBILITY


@dataclass(frozen=True, eq=False)
class QPSide:
    """A QP or its dual, written as a minimisation, with the optimum to measure against."""

    best: QPPoint
    soft: Mask
    """The rows that a candidate's entries may make infeasible. The rest define what it omits."""
    unit: float
    """What errors in the objective are relative to."""
    tol: float

    @classmethod
    def own(cls, best: QPPoint, tol: float = FINEST) -> QPSide:
        """Return the side of the QP that `best` solves. Its named constraints are the soft rows."""
        named = np.zeros(len(best.y), dtype=bool)
        for place in best.qp.rows.values():
            named[place] = True
        return cls(best, named, objective_unit(best) or 1.0, tol)

    def dual(self) -> QPSide:
        """Return the dual: min ½zᵀPz + uᵀy − offset over (y, z), with Pz + Aᵀy = −q and y ≥ 0.

        Only an inequality's y has a sign, a cone's is in the dual cone, and z has the entries of x
        on which P is not zero.
        """
        qp, x, y = self.best.qp, self.best.x, self.best.y
        curved, signed = np.flatnonzero(qp.P.diagonal()), np.flatnonzero(~qp.is_equality)
        P, m = sp.csr_array(qp.P)[:, curved], len(y)
        blocks = [cone.from_dual() for cone in qp.cones]
        signs = -block_diagonal(qp.cones, blocks, m + len(curved))[signed]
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
            cones=among(qp.cones, ~qp.is_equality, first=len(x)),
        )
        slack = np.where(qp.is_curved, -self.best.excess, np.maximum(-self.best.excess, 0))
        inverse = block_diagonal(qp.cones, (np.linalg.inv(T).astype(float) for T in blocks), m)
        multipliers = np.append(-x, (slack @ inverse)[signed])
        best = QPPoint(form, np.append(y, x[curved]), multipliers)
        return QPSide(best, np.arange(len(multipliers)) < len(x), self.unit, self.tol)

    @cached_property
    def scales(self) -> Vector:
        """The scale that each row's violation is divided by.

        It is the right-hand side |u| or, where that is 0, the size |A||x| of the row's terms at the
        optimum. A negligible entry of x counts as its variable's largest.
        """
        qp, sizes = self.best.qp, np.abs(self.best.x)
        A, largest = abs(sp.csr_array(qp.A)), np.full(len(sizes), sizes.max())
        for place in qp.variables.values():
            if sizes[place].max() > ROUNDING * sizes.max():
                largest[place] = sizes[place].max()
        typical = A @ np.where(sizes > NEGLIGIBLE * largest, sizes, largest)
        typical = np.where((A != 0).sum(axis=1) == 1, A @ largest, typical)
        scales = np.where(qp.u != 0, np.maximum(np.abs(qp.u), NEGLIGIBLE * typical), typical)
        scales = tied(qp.cones, scales)
        return np.where(scales > 0, scales, 1.0)

    def can_measure(self, *parts: Vector) -> bool:
        """Return whether every entry is finite, and not absurdly large beside the optimum's."""
        limit = ABSURD * np.abs(np.hstack([1.0, self.best.x, self.best.y])).max()
        return all((np.abs(part) <= limit).all() for part in parts)

    def of_parts(self, parts: dict[str, Vector]) -> Measured | None:
        """Return the errors of the best x that has these parts by name, or None without any."""
        given = np.full(len(self.best.x), np.nan)
        for name, part in parts.items():
            given[self.best.qp.variables[name]] = part
        return self.measured(given) if parts else None

    def measured(self, given: Vector) -> Measured:
        """Return the errors of x = `given`, once its NaN entries have their best values."""
        left_out = np.isnan(given)
        first = self._at(np.where(left_out, self.best.x, given))
        if not left_out.any() or first.worst <= min(AS_GOOD, self.tol):
            return first
        try:
            return self._at(self._completed(given))
        except InfeasibleError:  # the given entries are outside the domain of a function
            return first

    def _at(self, x: Vector) -> Measured:
        """Return the errors of a complete x."""
        qp, best = self.best.qp, self.best
        sums = QPPoint(qp, x, best.y).sums
        residuals = np.where(qp.is_equality, np.abs(sums.excess), sums.excess)
        for cone in qp.cones:
            slack = -sums.excess[cone.rows]
            residuals[cone.rows] = np.abs(slack - cone.project(slack)[0])
        # The optimum's magnitudes set the rounding bound, so that huge numbers hide no violation.
        residuals = np.maximum(residuals - ROUNDING * best.sums.excess_sizes, 0.0)
        penalties = np.abs(best.y) * residuals / self.unit
        excess = sums.objective - best.sums.objective - _rounding(best)
        loss = float(excess / self.unit + penalties.sum())
        return Measured(x, residuals, residuals / self.scales, penalties, max(loss, 0.0))

    def _completed(self, given: Vector) -> Vector:
        """Return the best x with the given entries. A soft row may be violated, at a high cost."""
        qp, free, x = self.best.qp, np.flatnonzero(np.isnan(given)), np.nan_to_num(given)
        A = sp.csr_array(qp.A[:, free])
        is_touched = tied(qp.cones, (A != 0).sum(axis=1) > 0)
        rows = np.flatnonzero(is_touched)
        u, equal = (qp.u - qp.A @ x)[rows], qp.is_equality[rows]
        P, q = sp.csr_array(qp.P)[free][:, free], (qp.q + qp.P @ x)[free]
        rest = StandardForm(P, q, A[rows], np.where(equal, u, -np.inf), u, 0.0, 1, {}, {})
        rest = replace(rest, cones=among(qp.cones, is_touched))
        rigid = replace(feasible_points(rest), equal=~rest.is_inequality)
        at_risk = self.soft[rows] & ~rest.is_curved & peeled(rigid, 0 * q)[1]
        # To violate a row by what an audit allows costs as much as the whole objective.
        costs = np.maximum(self.unit / self.scales / FEASIBILITY, 2 * np.abs(self.best.y))
        tol = max(min(self.tol, FEASIBILITY) / FINER, FINEST)
        x[free] = _minimiser(_elastic(rest, at_risk, costs[rows]), tol)[: len(free)]
        return x


def _elastic(qp: StandardForm, soft: Mask, costs: Vector) -> StandardForm:
    """Return the QP with a slack v ≥ 0 on each side of each soft row, at these costs per unit."""
    over, under = np.flatnonzero(soft), np.flatnonzero(soft & qp.is_equality)
    eye, count = sp.eye_array(len(qp.u), format="csc"), len(over) + len(under)
    slacks = sp.hstack([-eye[:, over], eye[:, under]])
    return replace(
        qp,
        P=sp.csc_matrix(sp.block_diag([qp.P, sp.csr_array((count, count))])),
        q=np.concatenate([qp.q, costs[over], costs[under]]),
        A=sp.csc_matrix(sp.block_array([[qp.A, slacks], [None, -sp.eye_array(count)]])),
        l=np.append(qp.l, np.full(count, -np.inf)),
        u=np.append(qp.u, np.zeros(count)),
    )


def _minimiser(qp: StandardForm, tol: float) -> Vector:
    """Return the x that solves the QP, or raise ConvergenceError."""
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
    """Return the scale that errors in the objective are divided by.

    It is |optimum|, without its constant if that is less. Where the optimum is 0, it is the size of
    the objective's terms, which may be 0 too.
    """
    sums, noise = best.sums, _rounding(best)
    sizes = abs(sums.objective), abs(sums.objective - best.qp.offset)
    terms = sums.curvature / 2 + float(np.abs(best.qp.q) @ np.abs(best.x))
    return min((size for size in sizes if size > noise), default=terms if terms > noise else 0.0)


def _rounding(best: QPPoint) -> float:
    """Return a bound on the objective's error from rounding x, y and the sums."""
    sums = best.sums
    sizes = np.abs(best.x) @ sums.gradient_sizes + np.abs(best.y) @ sums.excess_sizes
    return ROUNDING * (float(sizes) + abs(best.qp.offset))
