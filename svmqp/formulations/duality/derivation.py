"""Derive the Lagrangian dual of a QP. The mathematics is at the top of `dualising`."""

from __future__ import annotations

from collections.abc import Container, Mapping
from dataclasses import dataclass
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from svmqp.conic.check.point import QPPoint
from svmqp.conic.form import StandardForm, shape_of
from svmqp.formulations.compilation import in_cone, unused
from svmqp.formulations.duality.dualising import BlockMatrix, QPBlock, ReducedPrimal, places_of
from svmqp.formulations.planes import multiplier_place, picking, without_cancellation
from svmqp.machines.declaration import W_LABEL, Declaration, Named
from svmqp.support.arrays import Index, Vector, dense

VALUE, MULTIPLIER = 0, 1


class Derivation:
    """A QP's dual: as a CVXPY problem, and with the map from its answer to the primal's.

    `w_names` names the variables that are the w of a plane.

    Attributes:
        multipliers: The dual's variables y, one for each primal constraint that was not eliminated.
        squared: The primal variables that are solved for, such as w, with P's diagonal on each.
        retained: The primal variables that stay in the dual, with their names there.
        copies: The dual's variables for those, by name.
        stationary: The primal variables whose block of Px + q + Aᵀy = 0 is a dual constraint.
    """

    def __init__(self, primal: Declaration, qp: StandardForm, w_names: Container[str]) -> None:
        self.primal, self.qp, self.w_names = primal, qp, w_names
        reduced = self.reduced = ReducedPrimal(qp)
        kept = reduced.kept_rows
        self.A, self.P = (
            BlockMatrix(reduced.A, reduced.rows),
            BlockMatrix(reduced.P, reduced.columns),
        )
        self.multipliers = {r.name: self._variable(r.name, r, primal.constraints) for r in kept}
        # Without any multiplier to express it in, even a block with diagonal P is retained.
        self.squared = {
            c: curvature
            for c in reduced.columns
            if kept and (curvature := reduced.diagonal_curvature(c)) is not None
        }
        others = [c for c in reduced.columns if c not in self.squared]
        self.retained = {
            c: unused(c.name, primal.constraints)
            for c in others
            if not (kept and reduced.is_linear(c))
        }
        self.copies = {k: self._variable(k, c, primal.variables) for c, k in self.retained.items()}
        self.unknowns = self.multipliers | self.copies
        self.objective = self._objective()
        self.constraints: dict[str, cp.Constraint] = {}
        taken = {c.name for c in reduced.columns}
        for rows in kept:
            if rows.is_signed:
                name = unused(f"{rows.name}_sign", taken)
                self.constraints[name] = self.multipliers[rows.name] >= 0
            elif rows.cone:
                name = unused(f"{rows.name}_cone", taken)
                self.constraints[name] = in_cone(rows.cone, self.multipliers[rows.name], dual=True)
        self.stationary = [c for c in others if c.is_signed or not c.exchanged_with]
        for variable in self.stationary:
            self._add_stationarity(variable)

    @staticmethod
    def _variable(
        name: str, block: QPBlock, items: Mapping[str, cp.Expression | cp.Constraint]
    ) -> cp.Variable:
        """Return a new variable in the shape of the primal variable or constraint `block`."""
        if block.is_named:
            return cp.Variable(shape_of(items[block.name]), name=name)
        if block.cone and len(block.cone.rows) > 1:
            return cp.Variable(block.cone.rows.T.shape, name=name)
        return cp.Variable(block.size, name=name)

    def _parts(self, rows: QPBlock) -> list[tuple[Index, cp.Expression]]:
        """Return the multiplier of these rows in its natural parts, each with its rows.

        A cone in three dimensions has three parts. Any other is the (t, v) with ‖v‖ ≤ t.
        """
        y = self.multipliers[rows.name]
        if rows.cone is None:
            return [(np.arange(rows.size), y)]
        keys: list[Any] = [0, 1, 2] if rows.cone.rows.shape[1] == 3 else [0, slice(1, None)]
        return [(rows.cone.rows[:, key].ravel(), y[key]) for key in keys]

    def _gradient(self, variable: QPBlock) -> list[cp.Expression]:
        """Return the terms of this block of Px + Aᵀy, which is the Lagrangian's gradient less q."""
        pieces = [
            _product(M, y)
            for rows, part in self.A.column(variable).items()
            if not rows.exchanged_with
            for entries, y in self._parts(rows)
            if (M := sp.csr_array(part)[entries].T).nnz
        ]
        return pieces + [
            _product(part.T, self.copies[name])
            for block, part in self.P.column(variable).items()
            if (name := self.retained.get(block)) is not None
        ]

    def _objective(self) -> cp.Expression:
        """Return the dual objective, negated if the primal maximises.

        It is −uᵀy − ½‖q + Aᵀy‖²/P − ½xᵀPx + offset, with the norm over the `squared` blocks and x
        over the `retained` ones.
        """
        reduced = self.reduced
        terms = [
            -u @ _flat(y)
            for rows in reduced.kept_rows
            for entries, y in self._parts(rows)
            if (u := reduced.u[rows.place][entries]).any()
        ]
        for variable, curvature in self.squared.items():
            if inner := self._gradient(variable) + _constant(reduced.q[variable.place]):
                vector = _of_size(inner, variable.size)
                if np.ptp(curvature):
                    terms.append(-0.5 / curvature @ cp.square(vector))
                    continue
                vector = vector.set_label(W_LABEL) if variable.name in self.w_names else vector
                terms.append(-0.5 / curvature[0] * cp.sum_squares(vector))
        places = places_of(self.retained)
        if places.size and (P := reduced.P[places][:, places]).count_nonzero():
            flat = [_flat(v) for v in self.copies.values()]
            x = cp.hstack(flat) if len(flat) > 1 else flat[0]
            terms.append(-0.5 * cp.quad_form(x, cp.psd_wrap(P)))
        total = _total(terms + _constant(np.array([reduced.offset])))
        return total if self.qp.sign > 0 else -total

    def _add_stationarity(self, variable: QPBlock) -> None:
        """Add this block's constraint −(Px + Aᵀy) = q, or ≤ q for a slack.

        With these signs, the constraint's multiplier is the primal variable itself.
        """
        # A CVXPY constraint needs a variable, even where it only says 0 = q.
        gradient = self._gradient(variable) or [0 * cp.sum(next(iter(self.unknowns.values())))]
        left = -_of_size(gradient, variable.size)
        right = _total(_constant(self.reduced.q[variable.place]))
        self.constraints[variable.name] = left <= right if variable.is_signed else left == right

    def declaration(self) -> Declaration:
        """Return the dual in CVXPY. Each eliminated named multiplier is listed as an expression."""
        objective = self.objective
        # Add 0·v for each variable that appears nowhere, so that it still gets a value.
        used = {v.id for part in (objective, *self.constraints.values()) for v in part.variables()}
        objective = _total(
            [objective, *(0 * cp.sum(v) for v in self.unknowns.values() if v.id not in used)]
        )
        variables: dict[str, cp.Expression] = dict(self.unknowns)
        for rows in self.reduced.rows:
            if rows.is_named and (slack := rows.exchanged_with):
                cost = _constant(self.reduced.q[slack.place]) + self._gradient(slack)
                value = _of_size(cost, slack.size) / self.reduced.pivots[rows.name]
                variables[rows.name] = cp.reshape(
                    value, self.primal.constraints[rows.name].shape, order="F"
                )
        goal = cp.Maximize if self.qp.sign > 0 else cp.Minimize
        return Declaration(goal(objective), variables, self.constraints)

    def recovery(self) -> Recovery:
        """Return the affine map from the dual's values and multipliers to the primal's (x, y)."""
        reduced, kept = self.reduced, self.reduced.kept_rows
        parts = [(VALUE, rows.name, rows.size) for rows in kept]
        parts += [(MULTIPLIER, c.name, c.size) for c in self.stationary]
        # y, costs = q + Aᵀy, z and x are each a matrix, to be applied to (parts, 1).
        width = sum(size for _, _, size in parts) + 1
        identity = sp.eye_array(width, format="csr")
        rows, columns = places_of(kept), places_of(self.stationary)
        y = _embedding(rows, len(reduced.u)) @ identity[: len(rows)]
        costs = sp.csr_array(reduced.q[:, None]) @ identity[-1:] + reduced.A.T @ y
        z = _embedding(columns, len(reduced.q)) @ identity[len(rows) : -1]
        # Where P is diagonal, z = −costs/P.
        free = places_of(self.squared)
        z -= (
            _embedding(free, len(reduced.q))
            @ sp.diags_array(1 / reduced.P.diagonal()[free])
            @ costs[free]
        )
        # An eliminated row's multiplier is its slack's cost over the pivot.
        slacks = {block: block.exchanged_with for block in reduced.rows if block.exchanged_with}
        pivots = np.concatenate([[], *(reduced.pivots[block.name] for block in slacks)])
        own = sp.diags_array(1 / pivots) @ costs[places_of(slacks.values())]
        y += _embedding(places_of(slacks), len(reduced.u)) @ own
        x = reduced.T @ z + sp.csr_array(reduced.shift[:, None]) @ identity[-1:]
        squared = tuple((block.place.start, block.place.stop) for block in self.squared)
        return Recovery(tuple(parts), sp.vstack([x, y], format="csr"), squared)


def _flat(variable: cp.Expression) -> cp.Expression:
    return variable if variable.ndim == 1 else cp.vec(variable, order="F")


def _constant(values: Vector) -> list[cp.Expression]:
    """Return a constant vector as a list of one term, or of none if it is 0."""
    return [cp.Constant(values if np.ptp(values) else values[0])] if values.any() else []


def _product(M: sp.sparray, variable: cp.Expression) -> cp.Expression:
    """Return M @ variable. A matrix variable is read column by column."""
    diagonal, flat = M.diagonal(), _flat(variable)
    if M.shape[0] == M.shape[1] == M.nnz and diagonal[0] and not np.ptp(diagonal):
        return flat if diagonal[0] == 1 else diagonal[0] * flat
    return (dense(M)[0] if M.shape[0] == 1 else sp.csc_array(M)) @ flat


def _total(terms: list[cp.Expression]) -> cp.Expression:
    """Return the sum of the terms. It adds by halves, since CVXPY copies all terms at each +."""
    if half := len(terms) // 2:
        return _total(terms[:half]) + _total(terms[half:])
    return terms[0] if terms else cp.Constant(0.0)


def _of_size(terms: list[cp.Expression], size: int) -> cp.Expression:
    """Return the sum of the terms, broadcast to `size` entries."""
    found = _total(terms)
    return found if found.size == size else found * np.ones(size)


def _embedding(places: Index, length: int) -> sp.csc_array:
    """Return the matrix that puts a vector's entries at these places of a longer one."""
    return sp.eye_array(length, format="csc")[:, places]


@dataclass(frozen=True, eq=False)
class Recovery:
    """The affine map (x, y) = matrix @ (the dual's values and multipliers, 1)."""

    parts: tuple[tuple[int, str, int], ...]
    """What the matrix takes, in order: VALUE or MULTIPLIER, its name and its size."""
    matrix: sp.csr_array
    squared: tuple[tuple[int, int], ...]
    """The start and stop in x of each variable, such as w, that the dual holds as a squared sum."""

    def primal_point(
        self, primal: StandardForm, values: Named, multipliers: Named, dual: QPPoint | None = None
    ) -> QPPoint:
        """Return the primal's point. A part that is not given counts as 0.

        With the `dual` point that the parts came from, w has all its digits even if Σαyx cancels.
        """
        given = ((values, multipliers)[kind].get(k, np.zeros(size)) for kind, k, size in self.parts)
        joined = np.concatenate([*(np.ravel(part, order="F") for part in given), [1.0]])
        found = self.matrix @ joined
        if dual is not None:
            sizes, curvature = abs(self.matrix) @ np.abs(joined), primal.P.diagonal()
            for at in (slice(*ends) for ends in self.squared):
                found[at] = without_cancellation(found[at], sizes[at], dual, curvature[at])
        return QPPoint(primal, found[: len(primal.q)], found[len(primal.q) :])

    def linear_map(self, dual: StandardForm) -> sp.csr_array:
        """Return the matrix that takes a change of the dual's (x, y) to that of the primal's."""
        places = [
            dual.variables[name] if kind == VALUE else multiplier_place(dual, name)
            for kind, name, _ in self.parts
        ]
        return self.matrix[:, :-1] @ picking(places, sum(dual.A.shape))
