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

import numpy as np
import scipy.sparse as sp

from svmqp.formulations.changes import all_blocks
from svmqp.formulations.standard_form import StandardForm
from svmqp.support.arrays import Vector


@dataclass(eq=False)
class Block:
    """A variable's entries in x, or a constraint's rows in A."""

    name: str
    place: slice
    is_named: bool
    is_signed: bool = False
    """For rows, whether they are inequalities. For a variable, whether it stands for a slack."""
    solved_by: Block | None = None
    """The rows for which a variable was exchanged, and the other way round."""

    @property
    def size(self) -> int:
        return self.place.stop - self.place.start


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
        self.rows = [Block(name, place, name in qp.rows) for name, place in row_places.items()]
        self.columns = [Block(name, place, name in qp.variables) for name, place in places.items()]
        for rows in self.rows:
            rows.is_signed = not qp.is_equality[rows.place].any()
        # What bounds one variable goes first, so that ξ ≥ 0 is solved for and yf ≥ 1 − ξ stays.
        for bounds_only in (True, False):
            for variable in sorted(self.columns, key=lambda block: block.is_named):
                self._try_to_exchange(variable, bounds_only)

    @property
    def kept_rows(self) -> list[Block]:
        return [rows for rows in self.rows if rows.solved_by is None]

    def stiffness(self, variable: Block) -> Vector | None:
        """P's diagonal, if it is positive and all that P has on this block."""
        part, diagonal = self.P[variable.place], self.P.diagonal()[variable.place]
        return diagonal if (diagonal > 0).all() and part.count_nonzero() == variable.size else None

    def is_linear(self, variable: Block) -> bool:
        return not self.P[variable.place].count_nonzero()

    def _try_to_exchange(self, variable: Block, bounds_only: bool) -> None:
        """A named constraint keeps its multiplier as a variable, unless it is a plain bound."""
        if variable.solved_by or not self.is_linear(variable) or len(self.kept_rows) < 2:
            return
        for rows in reversed(self.kept_rows):
            if rows.size != variable.size:
                continue
            whole = self.A[rows.place]
            own = whole[:, variable.place]
            is_diagonal = own.diagonal().all() and own.count_nonzero() == rows.size
            is_bound = whole.count_nonzero() == rows.size
            if rows.is_named:
                suits = is_bound and variable.is_named
            else:  # b stays, so that the dual has its sum
                suits = is_bound or not (bounds_only or (variable.is_named and variable.size == 1))
            if is_diagonal and suits:
                self._exchange(variable, rows, own.diagonal())
                return

    def _exchange(self, variable: Block, rows: Block, pivots: Vector) -> None:
        """Dx + Rz + |D|s = u gives x. The slack s takes x's place, and is 0 for an equality."""
        width, entries = len(self.q), np.arange(variable.place.start, variable.place.stop)
        spread = sp.csr_array((1 / pivots, (entries, np.arange(rows.size))), (width, rows.size))
        others = np.ones(width)
        others[entries] = 0
        own = others.copy()
        own[entries] = -np.sign(pivots)
        T = sp.diags_array(own) - spread @ self.A[rows.place] @ sp.diags_array(others)
        shift = spread @ self.u[rows.place]
        self.offset += float(self.q @ shift)
        self.q, self.u = T.T @ self.q, self.u - self.A @ shift
        self.A = sp.csr_array(self.A @ T)
        self.A.eliminate_zeros()
        self.shift, self.T = self.shift + self.T @ shift, sp.csr_array(self.T @ T)
        variable.solved_by, rows.solved_by, variable.is_signed = rows, variable, rows.is_signed
        self.pivots[rows.name] = np.abs(pivots)
