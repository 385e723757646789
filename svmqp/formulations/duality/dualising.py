"""The Lagrangian dual of a standard form, tidied as a person would.

For min ½xᵀPx + qᵀx over Ax ≤ u, the dual is max −½xᵀPx − uᵀy over y ≥ 0 with Px + q + Aᵀy = 0.
Each block of x then leaves it in one of three ways:

- With a positive diagonal P, the equation gives x, and the objective gains −½‖q + Aᵀy‖²/P.
- Outside P, the equation is a constraint. If a bound such as ξ ≥ 0 holds the block, that bound's
  multiplier is solved for, and the equation becomes an inequality: α ≤ C.
- Otherwise x stays as a variable of the dual.

The second step is done on the primal: the block is exchanged for the bound's slack.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from svmqp.conic.form import StandardForm
from svmqp.formulations.compilation import all_blocks
from svmqp.support.arrays import Index, Vector


@dataclass(eq=False)
class QPBlock:
    """A variable's entries in x, or a constraint's rows in A."""

    name: str
    place: slice
    is_named: bool
    is_signed: bool = False
    """For rows, whether they are inequalities. For a variable, whether it stands for a slack."""
    solved_by: QPBlock | None = None
    """The rows for which a variable was exchanged, and the other way round."""

    @property
    def size(self) -> int:
        return self.place.stop - self.place.start


class Exchange(NamedTuple):
    variable: QPBlock
    rows: QPBlock
    pivots: Vector
    """The diagonal of A on these rows and this variable."""


def places_of(blocks: list[QPBlock]) -> Index:
    ranges = (np.arange(block.place.start, block.place.stop) for block in blocks)
    return np.concatenate([np.zeros(0, np.intp), *ranges])


class BlockMatrix:
    """A sparse matrix cut into blocks. Reading a block column takes time for its entries only."""

    def __init__(self, matrix: sp.sparray, row_blocks: list[QPBlock]) -> None:
        self._matrix, self._blocks = sp.csc_array(matrix, copy=True), row_blocks
        self._matrix.eliminate_zeros()
        self._owners = np.repeat(np.arange(len(row_blocks)), [rows.size for rows in row_blocks])

    def column(self, block: QPBlock) -> dict[QPBlock, sp.coo_array]:
        """The nonzero blocks in these columns, in order, by their rows."""
        part = self._matrix[:, block.place].tocoo()
        order = np.argsort(part.row, kind="stable")
        owners, starts = np.unique(self._owners[part.row[order]], return_index=True)
        found = {}
        for owner, own in zip(owners, np.split(order, starts)[1:], strict=True):
            rows = self._blocks[owner]
            places = part.row[own] - rows.place.start, part.col[own]
            found[rows] = sp.coo_array((part.data[own], places), (rows.size, block.size))
        return found


class Dualisation:
    """The primal in variables z, with x = Tz + shift, and without the rows that were solved for."""

    def __init__(self, qp: StandardForm) -> None:
        self.P, self.A = sp.csr_array(qp.P), sp.csr_array(qp.A, copy=True)
        self.A.eliminate_zeros()
        self.q, self.u, self.offset = qp.q.copy(), qp.u.copy(), qp.offset
        self.T, self.shift = sp.eye_array(len(qp.q), format="csr"), np.zeros(len(qp.q))
        self.pivots: dict[str, Vector] = {}
        """|D| for the rows that were solved for. It divides q + Aᵀy to give their multiplier."""
        row_places = all_blocks(qp.rows, qp.row_starts, len(qp.u), "lambda", qp.variables)
        places = all_blocks(qp.variables, qp.column_starts, len(qp.q), "t", qp.rows)
        self.rows = [QPBlock(name, place, name in qp.rows) for name, place in row_places.items()]
        self.columns = [
            QPBlock(name, place, name in qp.variables) for name, place in places.items()
        ]
        equal, self._diagonal = qp.is_equality, self.P.diagonal()
        for rows in self.rows:
            rows.is_signed = not equal[rows.place].any()
        # What bounds one variable goes first, so that ξ ≥ 0 is solved for and yf ≥ 1 − ξ stays.
        for bounds_only in (True, False):
            waiting = sorted(self.columns, key=lambda block: block.is_named)
            while waiting:
                waiting = self._exchange_independent(waiting, bounds_only)

    @property
    def kept_rows(self) -> list[QPBlock]:
        return [rows for rows in self.rows if rows.solved_by is None]

    def stiffness(self, variable: QPBlock) -> Vector | None:
        """P's diagonal, if it is positive and all that P has on this block."""
        part, diagonal = self.P[variable.place], self._diagonal[variable.place]
        return diagonal if (diagonal > 0).all() and part.count_nonzero() == variable.size else None

    def is_linear(self, variable: QPBlock) -> bool:
        return not self.P[variable.place].count_nonzero()

    def _exchange_independent(self, variables: list[QPBlock], bounds_only: bool) -> list[QPBlock]:
        """Exchange at once the variables that are not in each other's rows; return the others."""
        grid, spare = BlockMatrix(self.A, self.rows), len(self.kept_rows) - 1
        exchanges: dict[QPBlock, Exchange] = {}
        touched: set[QPBlock] = set()
        waiting = []
        for variable in variables:
            if variable.solved_by or not self.is_linear(variable) or len(exchanges) >= spare:
                continue
            column = grid.column(variable)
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
        """A named constraint keeps its multiplier as a variable, unless it is a plain bound."""
        for rows, own in reversed(column.items()):
            if rows.solved_by or not rows.size == variable.size == own.nnz:
                continue
            is_bound = self.A.indptr[rows.place.stop] - self.A.indptr[rows.place.start] == rows.size
            if rows.is_named:
                suits = is_bound and variable.is_named
            else:  # b stays, so that the dual has its sum
                suits = is_bound or not (bounds_only or (variable.is_named and variable.size == 1))
            if suits and own.diagonal().all():
                return Exchange(variable, rows, own.diagonal())
        return None

    def _exchange(self, exchanges: list[Exchange]) -> None:
        """Dx + Rz + |D|s = u gives x. The slack s takes x's place, and is 0 for an equality."""
        width, entries = len(self.q), places_of([each.variable for each in exchanges])
        solved = places_of([each.rows for each in exchanges])
        pivots = np.concatenate([each.pivots for each in exchanges])
        spread = sp.csr_array((1 / pivots, (entries, solved)), (width, len(self.u)))
        others = np.ones(width)
        others[entries] = 0
        own = others.copy()
        own[entries] = -np.sign(pivots)
        T = sp.diags_array(own) - spread @ self.A @ sp.diags_array(others)
        shift = spread @ self.u
        self.offset += float(self.q @ shift)
        self.q, self.u = T.T @ self.q, self.u - self.A @ shift
        self.A = sp.csr_array(self.A @ T)
        self.A.eliminate_zeros()
        self.shift, self.T = self.shift + self.T @ shift, sp.csr_array(self.T @ T)
        for variable, rows, diagonal in exchanges:
            variable.solved_by, rows.solved_by, variable.is_signed = rows, variable, rows.is_signed
            self.pivots[rows.name] = np.abs(diagonal)
