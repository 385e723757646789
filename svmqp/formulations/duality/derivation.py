"""Write a `Dualisation` out: as a CVXPY problem, as formulas, and as the way back to the primal."""

from __future__ import annotations

from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from svmqp.conic.form import StandardForm
from svmqp.data.training_set import TrainingSet
from svmqp.formulations import latex
from svmqp.formulations.compilation import unused
from svmqp.formulations.duality import sums
from svmqp.formulations.duality.dualising import BlockMatrix, Dualisation, QPBlock, places_of
from svmqp.formulations.duality.recovery import MULTIPLIER, VALUE, Recovery
from svmqp.formulations.duality.sums import Summand, Writer
from svmqp.machines.declaration import Declaration


class Derivation:
    def __init__(self, primal: Declaration, qp: StandardForm, data: TrainingSet | None) -> None:
        self.primal, self.qp = primal, qp
        tidy = self.tidy = Dualisation(qp)
        self.writer = Writer(data, {*primal.variables, *primal.constraints})
        kept = tidy.kept_rows
        self.A, self.P = BlockMatrix(tidy.A, tidy.rows), BlockMatrix(tidy.P, tidy.columns)
        self.multipliers = {r.name: self._variable(r.name, r, primal.constraints) for r in kept}
        # With no multiplier to write it in, even a diagonal block stays.
        self.squared = [c for c in tidy.columns if kept and tidy.stiffness(c) is not None]
        squared = set(self.squared)
        others = [c for c in tidy.columns if c not in squared]
        self.staying = {
            c: unused(c.name, primal.constraints)
            for c in others
            if not (kept and tidy.is_linear(c))
        }
        self.copies = {k: self._variable(k, c, primal.variables) for c, k in self.staying.items()}
        self.unknowns = self.multipliers | self.copies
        self.gain = self._gain()
        self.constraints: dict[str, cp.Constraint] = {}
        self.ranges: dict[str, list[tuple[int, str]]] = {}
        """For each left-hand side, what it is above (−1), equal to (0) and below (1)."""
        taken = {c.name for c in tidy.columns}
        for rows in kept:
            if rows.is_signed:
                name = unused(f"{rows.name}_sign", taken)
                self.constraints[name] = self.multipliers[rows.name] >= 0
                self.ranges[self.writer.symbol(rows.name)] = [(-1, "0")]
        self.stationary = [c for c in others if c.is_signed or not c.solved_by]
        for variable in self.stationary:
            self._add_stationarity(variable)

    @staticmethod
    def _variable(name: str, block: QPBlock, items: Any) -> cp.Variable:
        return cp.Variable(items[block.name].shape if block.is_named else block.size, name=name)

    def _force(self, variable: QPBlock) -> list[Summand]:
        """This block of Px + Aᵀy."""
        pieces = [
            self.writer.product(part.T, self.multipliers[rows.name], rows.name)
            for rows, part in self.A.column(variable).items()
            if not rows.solved_by
        ]
        pieces += [
            self.writer.product(part.T, self.copies[name], name)
            for block, part in self.P.column(variable).items()
            if (name := self.staying.get(block)) is not None
        ]
        return [piece for part in pieces for piece in part]

    def _gain(self) -> list[Summand]:
        tidy, writer, gain = self.tidy, self.writer, []
        for rows in tidy.kept_rows:
            gain += writer.product(
                -tidy.u[None, rows.place], self.multipliers[rows.name], rows.name
            )
        for variable in self.squared:
            inner = self._force(variable) + writer.constant(tidy.q[variable.place])
            if inner:
                gain.append(self._square(inner, variable))
        if (places := places_of(list(self.staying))).size and (
            P := tidy.P[places][:, places]
        ).count_nonzero():
            flat = [cp.vec(v, order="F") for v in self.copies.values()]
            joined = ", ".join(map(self.writer.symbol, self.copies))
            joined = joined if len(flat) == 1 else f"({joined})"
            factor, P, letter = writer.lettered(P, "A")
            form = cp.quad_form(cp.hstack(flat) if len(flat) > 1 else flat[0], cp.psd_wrap(P))
            gain.append(Summand(-factor / 2, form, rf"{joined}^\top {letter}\,{joined}"))
        return sums.scaled(gain + writer.constant(np.array([tidy.offset])), self.qp.sign)

    def _square(self, inner: list[Summand], variable: QPBlock) -> Summand:
        stiffness: Any = self.tidy.stiffness(variable)
        inner = sums.scaled(inner, np.sign(inner[0].factor))
        vector, text = self._of_size(inner, variable.size), sums.formula(inner)
        if not np.ptp(stiffness):
            return Summand(-1 / (2 * stiffness[0]), cp.sum_squares(vector), rf"\|{text}\|^2")
        factor, weights, letter = self.writer.lettered(1 / stiffness, "c")
        return Summand(-factor / 2, weights @ cp.square(vector), rf"{letter}^\top({text})^2")

    def _add_stationarity(self, variable: QPBlock) -> None:
        """−(Px + Aᵀy) = q, or ≤ q for a slack. That way round, its multiplier is the variable."""
        left = sums.scaled(self._force(variable), -1)
        right = self.writer.constant(self.tidy.q[variable.place])
        # CVXPY needs a variable in it, though 0 = q may be all that there is to say.
        nothing = Summand(1, 0 * cp.sum(next(iter(self.unknowns.values()))), "0")
        sides = self._of_size(left or [nothing], variable.size), sums.expression(right)
        self.constraints[variable.name] = (
            sides[0] <= sides[1] if variable.is_signed else sides[0] == sides[1]
        )
        lead = left[0].factor if left else 1.0
        ends = self.ranges.setdefault(sums.formula(sums.scaled(left, 1 / lead)), [])
        way = 0 if not variable.is_signed else 1 if lead > 0 else -1
        ends.append((way, sums.formula(sums.scaled(right, 1 / lead))))

    @staticmethod
    def _of_size(pieces: list[Summand], size: int) -> cp.Expression:
        found = cp.Expression.cast_to_const(sums.expression(pieces))
        return found if found.size == size else found * np.ones(size)

    def declaration(self) -> Declaration:
        gain = cp.Expression.cast_to_const(sums.expression(self.gain))
        used = {v.id for part in (gain, *self.constraints.values()) for v in part.variables()}
        gain = sums.total(
            [gain, *(0 * cp.sum(v) for v in self.unknowns.values() if v.id not in used)]
        )
        variables: dict[str, cp.Expression] = dict(self.unknowns)
        for rows in self.tidy.rows:
            if rows.is_named and (slack := rows.solved_by):
                cost = self.writer.constant(self.tidy.q[slack.place]) + self._force(slack)
                value = self._of_size(cost, slack.size) / self.tidy.pivots[rows.name]
                variables[rows.name] = cp.reshape(
                    value, self.primal.constraints[rows.name].shape, order="F"
                )
        goal = cp.Maximize if self.qp.sign > 0 else cp.Minimize
        return Declaration(goal(gain), variables, self.constraints)

    def layout(self) -> latex.Layout:
        goal, unknowns = (
            r"\max" if self.qp.sign > 0 else r"\min",
            map(self.writer.symbol, self.unknowns),
        )
        goal += "_{" + r",\,".join(unknowns) + "}"
        return latex.Layout(
            goal,
            sums.formula(self.gain),
            tuple(line for part in self.ranges.items() for line in sums.relations(*part)),
            tuple(self.writer.given),
        )

    def recovery(self) -> Recovery:
        tidy, kept = self.tidy, self.tidy.kept_rows
        parts = [(VALUE, rows.name, rows.size) for rows in kept] + [
            (MULTIPLIER, c.name, c.size) for c in self.stationary
        ]
        width = sum(size for _, _, size in parts) + 1
        picks = sp.eye_array(width, format="csr")
        rows, columns = places_of(kept), places_of(self.stationary)
        y = _placed(rows, len(tidy.u)) @ picks[: len(rows)]
        costs = sp.csr_array(tidy.q[:, None]) @ picks[-1:] + tidy.A.T @ y
        z = _placed(columns, len(tidy.q)) @ picks[len(rows) : -1]
        free = places_of(self.squared)
        z -= _placed(free, len(tidy.q)) @ sp.diags_array(1 / tidy.P.diagonal()[free]) @ costs[free]
        slacks = {block: block.solved_by for block in tidy.rows if block.solved_by}
        pivots = np.concatenate([[], *(tidy.pivots[block.name] for block in slacks)])
        own = sp.diags_array(1 / pivots) @ costs[places_of(list(slacks.values()))]
        y += _placed(places_of(list(slacks)), len(tidy.u)) @ own
        x = tidy.T @ z + sp.csr_array(tidy.shift[:, None]) @ picks[-1:]
        squared = tuple((block.place.start, block.place.stop) for block in self.squared)
        return Recovery(tuple(parts), sp.vstack([x, y], format="csr"), squared)


def _placed(places: Any, length: int) -> Any:
    """The matrix that puts a vector's entries at these places of a longer one."""
    return sp.eye_array(length, format="csc")[:, places]
