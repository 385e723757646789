"""Eliminate bounds from a QP, so that its Lagrangian dual comes out in the textbook's form.

For min ½xᵀPx + qᵀx over Ax ≤ u, the dual is max −½xᵀPx − uᵀy over y ≥ 0 with Px + q + Aᵀy = 0.
Each block of x, which is one CVXPY variable, is then treated in one of three ways:

- Where P is diagonal and positive, the equation gives x, and −½‖q + Aᵀy‖²/P joins the objective.
- Where P is 0, the equation is a constraint. If the block has a bound such as ξ ≥ 0, that bound's
  multiplier is solved for, and the equation becomes an inequality: α ≤ C.
- Otherwise x stays as a variable of the dual.

This module does the second step, on the primal: it exchanges the block for the bound's slack, as a
pivot of the simplex method does. `derivation` does the rest.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from svmqp.conic.cones import Cone
from svmqp.conic.form import StandardForm
from svmqp.formulations.compilation import all_blocks
from svmqp.support.arrays import Index, Vector


@dataclass(eq=False)
class QPBlock:
    """A variable's entries in x, or a constraint's rows in A."""

    name: str
    place: slice
    is_named: bool
    """False for a block that CVXPY added."""
    is_signed: bool = False
    """For rows, whether they are inequalities. For a variable, whether it is now a slack ≥ 0."""
    exchanged_with: QPBlock | None = None
    """The rows for which a variable was exchanged, and the other way round."""
    cone: Cone | None = None
    """For rows that are in cones, those cones. Their multipliers are in the dual cones."""

    @property
    def size(self) -> int:
        return self.place.stop - self.place.start


class Exchange(NamedTuple):
    """A variable, and the rows of A that are solved for it."""

    variable: QPBlock
    rows: QPBlock
    pivots: Vector
    """The diagonal of A on these rows and this variable."""


def places_of(blocks: Iterable[QPBlock]) -> Index:
    """Return the indices of all the blocks' entries, one block after another."""
    ranges = (np.arange(block.place.start, block.place.stop) for block in blocks)
    return np.concatenate([np.zeros(0, np.intp), *ranges])


class BlockMatrix:
    """A sparse matrix cut into blocks. Reading a block column takes time for its entries only."""

    def __init__(self, matrix: sp.sparray, row_blocks: list[QPBlock]) -> None:
        self._matrix, self._blocks = sp.csc_array(matrix, copy=True), row_blocks
        self._matrix.eliminate_zeros()
        self._owners = np.repeat(np.arange(len(row_blocks)), [rows.size for rows in row_blocks])

    def column(self, block: QPBlock) -> dict[QPBlock, sp.coo_array]:
        """Return the nonzero submatrices in this block's columns, in order, by their row block."""
        part = self._matrix[:, block.place].tocoo()
        order = np.argsort(part.row, kind="stable")
        owners, starts = np.unique(self._owners[part.row[order]], return_index=True)
        found = {}
        for owner, own in zip(owners, np.split(order, starts)[1:], strict=True):
            rows = self._blocks[owner]
            places = part.row[own] - rows.place.start, part.col[own]
            found[rows] = sp.coo_array((part.data[own], places), (rows.size, block.size))
        return found


class ReducedPrimal:
    """The primal after the exchanges, in variables z with x = Tz + shift.

    The eliminated rows keep their place in A and u. `kept_rows` lists the others.
    """

    def __init__(self, qp: StandardForm) -> None:
        self.P, self.A = sp.csr_array(qp.P), sp.csr_array(qp.A, copy=True)
        self.A.eliminate_zeros()
        self.q, self.u, self.offset = qp.q.copy(), qp.u.copy(), qp.offset
        self.T, self.shift = sp.eye_array(len(qp.q), format="csr"), np.zeros(len(qp.q))
        self.pivots: dict[str, Vector] = {}
        """|D| for each block of eliminated rows, whose multiplier is (q + Aᵀy)/|D|."""
        row_places = all_blocks(qp.rows, qp.row_starts, len(qp.u), "lambda", qp.variables)
        places = all_blocks(qp.variables, qp.column_starts, len(qp.q), "t", qp.rows)
        self.rows = [QPBlock(name, place, name in qp.rows) for name, place in row_places.items()]
        self.columns = [
            QPBlock(name, place, name in qp.variables) for name, place in places.items()
        ]
        self._diagonal = self.P.diagonal()
        for rows in self.rows:
            rows.cone = next(iter(qp.cones_in(rows.place)), None)
            rows.is_signed = bool(qp.is_inequality[rows.place].all())
        # Simple bounds go first, so that ξ ≥ 0 is eliminated and yf ≥ 1 − ξ stays.
        for bounds_only in (True, False):
            waiting = sorted(self.columns, key=lambda block: block.is_named)
            while waiting:
                waiting = self._exchange_independent(waiting, bounds_only)

    @property
    def kept_rows(self) -> list[QPBlock]:
        return [rows for rows in self.rows if rows.exchanged_with is None]

    def diagonal_curvature(self, variable: QPBlock) -> Vector | None:
        """Return P's diagonal on this block if it is positive and P has no other entry there."""
        part, diagonal = self.P[variable.place], self._diagonal[variable.place]
        return diagonal if (diagonal > 0).all() and part.count_nonzero() == variable.size else None

    def is_linear(self, variable: QPBlock) -> bool:
        return not self.P[variable.place].count_nonzero()

    def _exchange_independent(self, variables: list[QPBlock], bounds_only: bool) -> list[QPBlock]:
        """Exchange, in one step, variables that are not in each other's pivot rows.

        Return the variables that must wait for a later step.
        """
        blocks = BlockMatrix(self.A, self.rows)
        most = len(self.kept_rows) - 1  # the dual needs at least one multiplier
        exchanges: dict[QPBlock, Exchange] = {}
        touched: set[QPBlock] = set()
        waiting = []
        for variable in variables:
            if variable.exchanged_with or not self.is_linear(variable) or len(exchanges) >= most:
                continue
            column = blocks.column(variable)
            found = self._find_exchange(variable, column, bounds_only)
            if any(rows in exchanges for rows in column) or (found and found.rows in touched):
                waiting.append(variable)
            elif found:
                exchanges[found.rows] = found
                touched.update(column)
        if exchanges:
            self._exchange(list(exchanges.values()))
        return waiting

    def _find_exchange(
        self, variable: QPBlock, column: dict[QPBlock, sp.coo_array], bounds_only: bool
    ) -> Exchange | None:
        """Return rows that can be solved for the variable, as A is diagonal there, or else None.

        A named constraint is chosen only if it is a simple bound. Any other keeps its multiplier as
        a variable of the dual.
        """
        for rows, own in reversed(column.items()):
            if rows.exchanged_with or rows.cone or not rows.size == variable.size == own.nnz:
                continue
            is_bound = self.A.indptr[rows.place.stop] - self.A.indptr[rows.place.start] == rows.size
            if rows.is_named:
                suits = is_bound and variable.is_named
            else:  # a named scalar such as b stays, so that the dual has its Σαᵢyᵢ = 0
                suits = is_bound or not (bounds_only or (variable.is_named and variable.size == 1))
            if suits and own.diagonal().all():
                return Exchange(variable, rows, own.diagonal())
        return None

    def _exchange(self, exchanges: list[Exchange]) -> None:
        """Substitute x = D⁻¹(u − Rz − |D|s), from the pivot rows Dx + Rz + |D|s = u.

        The slack s takes x's place among the variables. It is 0 for an equality.
        """
        width, entries = len(self.q), places_of([each.variable for each in exchanges])
        solved = places_of([each.rows for each in exchanges])
        pivots = np.concatenate([each.pivots for each in exchanges])
        inverse = sp.csr_array((1 / pivots, (entries, solved)), (width, len(self.u)))
        others = np.ones(width)
        others[entries] = 0
        own = others.copy()
        own[entries] = -np.sign(pivots)
        T = sp.diags_array(own) - inverse @ self.A @ sp.diags_array(others)
        shift = inverse @ self.u
        self.offset += float(self.q @ shift)
        self.q, self.u = T.T @ self.q, self.u - self.A @ shift
        self.A = sp.csr_array(self.A @ T)
        self.A.eliminate_zeros()
        self.shift, self.T = self.shift + self.T @ shift, sp.csr_array(self.T @ T)
        for variable, rows, diagonal in exchanges:
            variable.exchanged_with, rows.exchanged_with = rows, variable
            variable.is_signed = rows.is_signed
            self.pivots[rows.name] = np.abs(diagonal)
