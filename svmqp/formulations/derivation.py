"""Write a `Dualisation` out: as a CVXPY problem, as formulas, and as the way back to the primal."""

from __future__ import annotations

from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from svmqp.formulations import latex, sums
from svmqp.formulations.changes import unused
from svmqp.formulations.dualising import Block, Dualisation
from svmqp.formulations.reader import DerivedReader
from svmqp.formulations.sums import Piece, Writer
from svmqp.problem.declaration import Declaration


class Derivation:
    def __init__(self, primal: Any) -> None:
        self.primal, self.tidy = primal, Dualisation(primal.qp)
        tidy, self.writer = (
            self.tidy,
            Writer(
                next(iter(primal.instances), None) if primal.reader.is_over_features else None,
                {*primal.variables, *primal.constraints},
            ),
        )
        self.multipliers = {
            rows.name: self._variable(rows.name, rows, primal.constraints)
            for rows in tidy.kept_rows
        }
        # With no multiplier to write it in, even a diagonal block stays.
        self.squared = [c for c in tidy.columns if tidy.kept_rows and tidy.stiffness(c) is not None]
        staying = [
            c
            for c in tidy.columns
            if c not in self.squared and not (tidy.kept_rows and tidy.is_linear(c))
        ]
        self.staying = [(c, unused(c.name, primal.constraints)) for c in staying]
        self.copies = {name: self._variable(name, c, primal.variables) for c, name in self.staying}
        self.unknowns = self.multipliers | self.copies
        self.gain = self._gain()
        self.constraints: dict[str, cp.Constraint] = {}
        self.ranges: dict[str, list[tuple[int, str]]] = {}
        """For each left-hand side, what it is above (−1), equal to (0) and below (1)."""
        for rows in tidy.kept_rows:
            if rows.is_signed:
                name = unused(f"{rows.name}_sign", [c.name for c in tidy.columns])
                self.constraints[name] = self.multipliers[rows.name] >= 0
                self.ranges[self.writer.symbol(rows.name)] = [(-1, "0")]
        self.stationary = [
            c for c in tidy.columns if c not in self.squared and (c.is_signed or not c.solved_by)
        ]
        for variable in self.stationary:
            self._add_stationarity(variable)

    @staticmethod
    def _variable(name: str, block: Block, items: Any) -> cp.Variable:
        return cp.Variable(items[block.name].shape if block.is_named else block.size, name=name)

    def _force(self, variable: Block) -> list[Piece]:
        """This block of Px + Aᵀy."""
        tidy, product = self.tidy, self.writer.product
        columns = sp.csr_array(tidy.A[:, variable.place])
        pieces = [
            product(columns[r.place].T, self.multipliers[r.name], r.name) for r in tidy.kept_rows
        ]
        pieces += [
            product(tidy.P[variable.place, c.place], self.copies[name], name)
            for c, name in self.staying
        ]
        return [piece for part in pieces for piece in part]

    def _gain(self) -> list[Piece]:
        tidy, writer, gain = self.tidy, self.writer, []
        for rows in tidy.kept_rows:
            gain += writer.product(
                -tidy.u[None, rows.place], self.multipliers[rows.name], rows.name
            )
        for variable in self.squared:
            inner = self._force(variable) + writer.constant(tidy.q[variable.place])
            if inner:
                gain.append(self._square(inner, variable))
        if (places := self._places([c for c, _ in self.staying])).size and (
            P := tidy.P[places][:, places]
        ).count_nonzero():
            flat = [cp.vec(v, order="F") for v in self.copies.values()]
            joined = ", ".join(map(self.writer.symbol, self.copies))
            joined = joined if len(flat) == 1 else f"({joined})"
            factor, P, letter = writer.lettered(P, "A")
            form = cp.quad_form(cp.hstack(flat) if len(flat) > 1 else flat[0], cp.psd_wrap(P))
            gain.append(Piece(-factor / 2, form, rf"{joined}^\top {letter}\,{joined}"))
        return sums.scaled(gain + writer.constant(np.array([tidy.offset])), self.primal.qp.sign)

    def _square(self, inner: list[Piece], variable: Block) -> Piece:
        stiffness: Any = self.tidy.stiffness(variable)
        inner = sums.scaled(inner, np.sign(inner[0].factor))
        vector, text = self._of_size(inner, variable.size), sums.formula(inner)
        if not np.ptp(stiffness):
            return Piece(-1 / (2 * stiffness[0]), cp.sum_squares(vector), rf"\|{text}\|^2")
        factor, weights, letter = self.writer.lettered(1 / stiffness, "c")
        return Piece(-factor / 2, weights @ cp.square(vector), rf"{letter}^\top({text})^2")

    def _add_stationarity(self, variable: Block) -> None:
        """−(Px + Aᵀy) = q, or ≤ q for a slack. That way round, its multiplier is the variable."""
        left = sums.scaled(self._force(variable), -1)
        right = self.writer.constant(self.tidy.q[variable.place])
        # CVXPY needs a variable in it, though 0 = q may be all that there is to say.
        nothing = Piece(1, 0 * cp.sum(next(iter(self.unknowns.values()))), "0")
        sides = self._of_size(left or [nothing], variable.size), sums.expression(right)
        self.constraints[variable.name] = (
            sides[0] <= sides[1] if variable.is_signed else sides[0] == sides[1]
        )
        lead = left[0].factor if left else 1.0
        ends = self.ranges.setdefault(sums.formula(sums.scaled(left, 1 / lead)), [])
        way = 0 if not variable.is_signed else 1 if lead > 0 else -1
        ends.append((way, sums.formula(sums.scaled(right, 1 / lead))))

    @staticmethod
    def _of_size(pieces: list[Piece], size: int) -> cp.Expression:
        found = cp.Expression.cast_to_const(sums.expression(pieces))
        return found if found.size == size else found * np.ones(size)

    @staticmethod
    def _places(blocks: list[Block]) -> Any:
        return np.r_[(*(block.place for block in blocks), slice(0, 0))].astype(np.intp)

    def declaration(self) -> Declaration:
        gain = cp.Expression.cast_to_const(sums.expression(self.gain))
        used = {v.id for part in (gain, *self.constraints.values()) for v in part.variables()}
        gain = sum((0 * cp.sum(v) for v in self.unknowns.values() if v.id not in used), gain)
        variables: dict[str, cp.Expression] = dict(self.unknowns)
        for rows in self.tidy.rows:
            if rows.is_named and (slack := rows.solved_by):
                cost = self.writer.constant(self.tidy.q[slack.place]) + self._force(slack)
                value = self._of_size(cost, slack.size) / self.tidy.pivots[rows.name]
                variables[rows.name] = cp.reshape(
                    value, self.primal.constraints[rows.name].shape, order="F"
                )
        goal = cp.Maximize if self.primal.qp.sign > 0 else cp.Minimize
        return Declaration(goal(gain), variables, self.constraints)

    def layout(self) -> latex.Layout:
        goal, unknowns = (
            r"\max" if self.primal.qp.sign > 0 else r"\min",
            map(self.writer.symbol, self.unknowns),
        )
        goal += "_{" + r",\,".join(unknowns) + "}"
        return latex.Layout(
            goal,
            sums.formula(self.gain),
            tuple(line for part in self.ranges.items() for line in sums.relations(*part)),
            tuple(self.writer.given),
        )

    def reader(self) -> DerivedReader:
        tidy, kept = self.tidy, self.tidy.kept_rows
        parts = [(0, rows.name, rows.size) for rows in kept] + [
            (1, c.name, c.size) for c in self.stationary
        ]
        width = sum(size for _, _, size in parts) + 1
        picks = sp.eye_array(width, format="csr")
        rows, columns = self._places(kept), self._places(self.stationary)
        y = _placed(rows, len(tidy.u)) @ picks[: len(rows)]
        costs = sp.csr_array(tidy.q[:, None]) @ picks[-1:] + tidy.A.T @ y
        z = _placed(columns, len(tidy.q)) @ picks[len(rows) : -1]
        for block in self.squared:
            give = sp.diags_array(1 / tidy.P.diagonal()[block.place])
            z -= _placed(self._places([block]), len(tidy.q)) @ give @ costs[block.place]
        for block in tidy.rows:
            if block.solved_by:
                own = sp.diags_array(1 / tidy.pivots[block.name]) @ costs[block.solved_by.place]
                y += _placed(self._places([block]), len(tidy.u)) @ own
        x = tidy.T @ z + sp.csr_array(tidy.shift[:, None]) @ picks[-1:]
        squared = tuple((block.place.start, block.place.stop) for block in self.squared)
        return DerivedReader(self.primal, tuple(parts), sp.vstack([x, y], format="csr"), squared)


def _placed(places: Any, length: int) -> Any:
    """The matrix that puts a vector's entries at these places of a longer one."""
    return sp.eye_array(length, format="csc")[:, places]
