"""Derive the Lagrangian dual of a QP. The mathematics is at the top of `dualising`."""

from __future__ import annotations

from collections.abc import Mapping

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from svmqp.conic.form import StandardForm
from svmqp.data.training_set import TrainingSet
from svmqp.formulations import latex
from svmqp.formulations.compilation import unused
from svmqp.formulations.duality import sums
from svmqp.formulations.duality.dualising import BlockMatrix, QPBlock, ReducedPrimal, places_of
from svmqp.formulations.duality.recovery import MULTIPLIER, VALUE, Recovery
from svmqp.formulations.duality.sums import Summand, Writer
from svmqp.machines.declaration import Declaration
from svmqp.support.arrays import Index, Vector


class Derivation:
    """A QP's dual: as a CVXPY problem, as LaTeX, and with the map from its answer to the primal's.

    Attributes:
        multipliers: The dual's variables y, one for each primal constraint that was not eliminated.
        squared: The primal variables that are solved for, such as w, with P's diagonal on each.
        retained: The primal variables that stay in the dual, with their names there.
        copies: The dual's variables for those, by name.
        stationary: The primal variables whose block of Px + q + Aᵀy = 0 is a dual constraint.
        ranges: The constraints in LaTeX: for each left side, its (relation, right side) pairs.
            A relation is a key of `sums.RELATIONS`.
    """

    def __init__(self, primal: Declaration, qp: StandardForm, data: TrainingSet | None) -> None:
        self.primal, self.qp = primal, qp
        reduced = self.reduced = ReducedPrimal(qp)
        self.writer = Writer(data, {*primal.variables, *primal.constraints})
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
        self.ranges: dict[str, list[tuple[int, str]]] = {}
        taken = {c.name for c in reduced.columns}
        for rows in kept:
            if rows.is_signed:
                name = unused(f"{rows.name}_sign", taken)
                self.constraints[name] = self.multipliers[rows.name] >= 0
                self.ranges[self.writer.symbol(rows.name)] = [(-1, "0")]
        self.stationary = [c for c in others if c.is_signed or not c.exchanged_with]
        for variable in self.stationary:
            self._add_stationarity(variable)

    @staticmethod
    def _variable(
        name: str, block: QPBlock, items: Mapping[str, cp.Expression | cp.Constraint]
    ) -> cp.Variable:
        """Return a new variable in the shape of the primal variable or constraint `block`."""
        return cp.Variable(items[block.name].shape if block.is_named else block.size, name=name)

    def _gradient(self, variable: QPBlock) -> list[Summand]:
        """Return the terms of this block of Px + Aᵀy, which is the Lagrangian's gradient less q."""
        pieces = [
            self.writer.product(part.T, self.multipliers[rows.name], rows.name)
            for rows, part in self.A.column(variable).items()
            if not rows.exchanged_with
        ]
        pieces += [
            self.writer.product(part.T, self.copies[name], name)
            for block, part in self.P.column(variable).items()
            if (name := self.retained.get(block)) is not None
        ]
        return [piece for part in pieces for piece in part]

    def _objective(self) -> list[Summand]:
        """Return the terms of the dual objective, negated if the primal maximises.

        It is −uᵀy − ½‖q + Aᵀy‖²/P − ½xᵀPx + offset, with the norm over the `squared` blocks and x
        over the `retained` ones.
        """
        reduced, writer, objective = self.reduced, self.writer, []
        for rows in reduced.kept_rows:
            objective += writer.product(
                -reduced.u[None, rows.place], self.multipliers[rows.name], rows.name
            )
        for variable, curvature in self.squared.items():
            inner = self._gradient(variable) + writer.constant(reduced.q[variable.place])
            if inner:
                objective.append(self._square(inner, curvature))
        places = places_of(self.retained)
        if places.size and (P := reduced.P[places][:, places]).count_nonzero():
            flat = [cp.vec(v, order="F") for v in self.copies.values()]
            joined = ", ".join(map(self.writer.symbol, self.copies))
            joined = joined if len(flat) == 1 else f"({joined})"
            factor, P, letter = writer.lettered(P, "A")
            form = cp.quad_form(cp.hstack(flat) if len(flat) > 1 else flat[0], cp.psd_wrap(P))
            objective.append(Summand(-factor / 2, form, rf"{joined}^\top {letter}\,{joined}"))
        return sums.scaled(objective + writer.constant(np.array([reduced.offset])), self.qp.sign)

    def _square(self, inner: list[Summand], curvature: Vector) -> Summand:
        """Return the term −½Σⱼ innerⱼ²/curvatureⱼ."""
        inner = sums.scaled(inner, np.sign(inner[0].factor))
        vector, text = self._of_size(inner, len(curvature)), sums.formula(inner)
        if not np.ptp(curvature):
            return Summand(-1 / (2 * curvature[0]), cp.sum_squares(vector), rf"\|{text}\|^2")
        factor, weights, letter = self.writer.lettered(1 / curvature, "c")
        return Summand(-factor / 2, weights @ cp.square(vector), rf"{letter}^\top({text})^2")

    def _add_stationarity(self, variable: QPBlock) -> None:
        """Add this block's constraint −(Px + Aᵀy) = q, or ≤ q for a slack.

        With these signs, the constraint's multiplier is the primal variable itself.
        """
        left = sums.scaled(self._gradient(variable), -1)
        right = self.writer.constant(self.reduced.q[variable.place])
        # A CVXPY constraint needs a variable, even where it only says 0 = q.
        nothing = Summand(1, 0 * cp.sum(next(iter(self.unknowns.values()))), "0")
        sides = self._of_size(left or [nothing], variable.size), sums.expression(right)
        self.constraints[variable.name] = (
            sides[0] <= sides[1] if variable.is_signed else sides[0] == sides[1]
        )
        lead = left[0].factor if left else 1.0
        ends = self.ranges.setdefault(sums.formula(sums.scaled(left, 1 / lead)), [])
        relation = 0 if not variable.is_signed else 1 if lead > 0 else -1
        ends.append((relation, sums.formula(sums.scaled(right, 1 / lead))))

    @staticmethod
    def _of_size(pieces: list[Summand], size: int) -> cp.Expression:
        """Return the sum of the terms, broadcast to `size` entries."""
        found = sums.expression(pieces)
        return found if found.size == size else found * np.ones(size)

    def declaration(self) -> Declaration:
        """Return the dual in CVXPY. Each eliminated named multiplier is listed as an expression."""
        objective = sums.expression(self.objective)
        # Add 0·v for each variable that appears nowhere, so that it still gets a value.
        used = {v.id for part in (objective, *self.constraints.values()) for v in part.variables()}
        objective = sums.total(
            [objective, *(0 * cp.sum(v) for v in self.unknowns.values() if v.id not in used)]
        )
        variables: dict[str, cp.Expression] = dict(self.unknowns)
        for rows in self.reduced.rows:
            if rows.is_named and (slack := rows.exchanged_with):
                cost = self.writer.constant(self.reduced.q[slack.place]) + self._gradient(slack)
                value = self._of_size(cost, slack.size) / self.reduced.pivots[rows.name]
                variables[rows.name] = cp.reshape(
                    value, self.primal.constraints[rows.name].shape, order="F"
                )
        goal = cp.Maximize if self.qp.sign > 0 else cp.Minimize
        return Declaration(goal(objective), variables, self.constraints)

    def layout(self) -> latex.Layout:
        """Return the dual in LaTeX."""
        goal = r"\max" if self.qp.sign > 0 else r"\min"
        goal += "_{" + r",\,".join(map(self.writer.symbol, self.unknowns)) + "}"
        return latex.Layout(
            goal,
            sums.formula(self.objective),
            tuple(line for part in self.ranges.items() for line in sums.relations(*part)),
            tuple(self.writer.given),
        )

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


def _embedding(places: Index, length: int) -> sp.csc_array:
    """Return the matrix that puts a vector's entries at these places of a longer one."""
    return sp.eye_array(length, format="csc")[:, places]
