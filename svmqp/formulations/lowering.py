"""A fast compiler from a textbook declaration to its standard form.

On a few hundred rows, CVXPY's general compilation takes longer than all the rest of a solve. This
one knows only sums, constant multiples and squares of variables, and leaves the rest to CVXPY.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from cvxpy.atoms.affine.add_expr import AddExpression
from cvxpy.atoms.affine.binary_operators import DivExpression, MulExpression
from cvxpy.atoms.affine.promote import Promote
from cvxpy.atoms.affine.sum import Sum
from cvxpy.atoms.affine.unary_operators import NegExpression

from svmqp.conic.form import StandardForm
from svmqp.machines.declaration import Declaration
from svmqp.support.arrays import Index, Matrix, Vector, dense


class _Unsupported(Exception):
    """Raised on an expression that is left to CVXPY."""


class _Affine(NamedTuple):
    """The vector Mx + constant, with M as (row, column, value) triples. Duplicates add up."""

    rows: Index
    columns: Index
    values: Vector
    constant: Vector

    def times(self, factors: float | Vector) -> _Affine:
        factors = np.broadcast_to(np.ravel(factors), len(self.constant))
        return self._replace(
            values=self.values * factors[self.rows], constant=self.constant * factors
        )

    def summed(self) -> _Affine:
        return self._replace(rows=0 * self.rows, constant=self.constant.sum(keepdims=True))

    def repeated(self, size: int) -> _Affine:
        """Return a scalar broadcast to `size` entries. A vector of that size stays as it is."""
        if len(self.constant) == size:
            return self
        rows = np.arange(size).repeat(len(self.rows))
        values, constant = np.tile(self.values, size), np.tile(self.constant, size)
        return _Affine(rows, np.tile(self.columns, size), values, constant)


def lowered(declaration: Declaration) -> StandardForm | None:
    """Return the declaration's standard form, or None if only CVXPY can compile it."""
    try:
        return _Lowering(declaration).standard_form()
    except _Unsupported:
        return None


class _Lowering:
    """A walk over the expression trees that collects P, q, A and u."""

    def __init__(self, declaration: Declaration) -> None:
        self.declaration, unknowns = declaration, declaration.unknowns
        if any(v.ndim > 1 or v.num_attributes for v in unknowns.values()):
            raise _Unsupported
        self.variables = _consecutive_slices(unknowns)
        self.starts = {v.id: self.variables[name].start for name, v in unknowns.items()}
        self.width = sum(v.size for v in unknowns.values())
        self.q, self.diagonal, self.offset = np.zeros(self.width), np.zeros(self.width), 0.0
        self.quadratic_forms: list[Matrix] = []

    def standard_form(self) -> StandardForm:
        objective, constraints = self.declaration.objective, self.declaration.constraints
        sign = -1 if isinstance(objective, cp.Maximize) else 1
        self._add_cost(objective.expr, sign)
        equal = {k: c for k, c in constraints.items() if type(c) is cp.constraints.Equality}
        below = {k: c for k, c in constraints.items() if type(c) is cp.constraints.Inequality}
        if not constraints or len(equal) + len(below) < len(constraints):
            raise _Unsupported
        rows = _consecutive_slices(equal | below)
        parts = [self._affine(constraints[name].expr) for name in rows]
        parts = [
            p._replace(rows=p.rows + at.start) for p, at in zip(parts, rows.values(), strict=True)
        ]
        i, j, values, constant = map(np.concatenate, zip(*parts, strict=True))
        A = sp.csc_matrix((values, (i, j)), shape=(len(constant), self.width))
        equalities = sum(c.size for c in equal.values())
        low = np.where(np.arange(len(constant)) < equalities, -constant, -np.inf)
        return StandardForm(
            self._hessian(), self.q, A, low, -constant, self.offset, sign, self.variables, rows
        )

    def _hessian(self) -> sp.csc_matrix:
        """Return P: the diagonal plus the quadratic forms, which are dense and are stored whole."""
        if not self.quadratic_forms:
            return sp.csc_matrix(sp.diags_array(self.diagonal))
        P, width = sum(self.quadratic_forms[1:], self.quadratic_forms[0]), self.width
        P[np.diag_indices(width)] += self.diagonal
        places = np.arange(width + 1, dtype=np.int32)
        return sp.csc_matrix((P.ravel(), np.tile(places[:-1], width), places * width))

    def _add_cost(self, node: cp.Expression, factor: float | Vector) -> None:
        """Add factor·node, summed over its entries, to the objective."""
        kind, first = type(node), (node.args or [node])[0]
        if node.is_affine():
            cost = self._affine(node).times(factor)
            self.q += np.bincount(cost.columns, cost.values, self.width)
            self.offset += float(cost.constant.sum())
        elif kind is AddExpression and all(part.size == node.size for part in node.args):
            for part in node.args:
                self._add_cost(part, factor)
        elif kind is NegExpression:
            self._add_cost(first, -factor)
        elif kind is DivExpression and node.size == 1:
            self._add_cost(first, factor / _constant(node.args[1]))
        elif kind is MulExpression and first.ndim == 1 and node.size == 1:
            self._add_cost(node.args[1], factor * _constant(first))
        elif kind is cp.QuadForm and self._place(first) == slice(0, self.width):
            self.quadratic_forms.append(2 * factor * dense(_constant(node.args[1])))
        elif kind is cp.quad_over_lin and node.size == 1:
            self.diagonal[self._place(first)] += 2 * factor / _constant(node.args[1])
        elif isinstance(node, cp.Power) and _constant(node.p) == 2:
            self.diagonal[self._place(first)] += 2 * factor
        else:
            raise _Unsupported

    def _affine(self, node: cp.Expression) -> _Affine:
        """Return a scalar or vector expression as Mx + constant."""
        kind, size = type(node), node.size
        if node.ndim > 1:
            raise _Unsupported
        if kind is cp.Variable:
            rows = np.arange(size)
            return _Affine(rows, rows + self._place(node).start, np.ones(size), np.zeros(size))
        if node.is_constant():
            nothing = np.zeros(0, np.intp)
            return _Affine(nothing, nothing, np.zeros(0), np.ravel(_constant(node)) * 1.0)
        first, last = node.args[0], node.args[-1]
        if kind is AddExpression:
            *entries, constants = zip(
                *(self._affine(part).repeated(size) for part in node.args), strict=True
            )
            return _Affine(*map(np.concatenate, entries), sum(constants))  # type: ignore[call-arg]
        if kind is Promote:
            return self._affine(first).repeated(size)
        if kind is NegExpression:
            return self._affine(first).times(-1.0)
        if kind is Sum and size == 1:
            return self._affine(first).summed()
        if kind is cp.multiply:
            return self._affine(last).repeated(size).times(_constant(first))
        if kind is MulExpression and first.ndim == 1:
            return self._affine(last).times(_constant(first)).summed()
        if kind is MulExpression:
            M = sp.coo_array(_constant(first))
            return _Affine(M.row, M.col + self._place(last).start, M.data, np.zeros(size))
        raise _Unsupported

    def _place(self, node: cp.Expression) -> slice:
        """Return the slice of x that holds this node, which must be a variable."""
        if type(node) is not cp.Variable or node.id not in self.starts:
            raise _Unsupported
        return slice(self.starts[node.id], self.starts[node.id] + node.size)


def _constant(node: cp.Expression) -> Any:
    if not node.is_constant() or node.parameters():
        raise _Unsupported
    return node.value


def _consecutive_slices(items: Mapping[str, cp.Variable | cp.Constraint]) -> dict[str, slice]:
    stops = np.cumsum([item.size for item in items.values()]).tolist()
    return {
        k: slice(stop - item.size, stop)
        for (k, item), stop in zip(items.items(), stops, strict=True)
    }
