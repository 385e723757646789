"""Convert between a CVXPY declaration and the matrices of its standard form, both ways.

On a few hundred rows, CVXPY's general compilation takes longer than all the rest of a solve. A
small compiler here knows only sums, constant multiples and squares of variables, and leaves the
rest to CVXPY.
"""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from itertools import count, pairwise
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from cvxpy.atoms.affine.add_expr import AddExpression
from cvxpy.atoms.affine.binary_operators import DivExpression, MulExpression
from cvxpy.atoms.affine.promote import Promote
from cvxpy.atoms.affine.sum import Sum
from cvxpy.atoms.affine.unary_operators import NegExpression

from svmqp.conic.cones import Cone, Exponential, Power, SecondOrder
from svmqp.conic.form import AUXILIARY, StandardForm
from svmqp.formulations.rewriting import CONE_CONSTRAINTS, SEMIDEFINITE, is_qp_part
from svmqp.machines.declaration import Declaration, marked
from svmqp.support.arrays import Index, Matrix, Vector, dense
from svmqp.support.errors import InputError

Shapes = Mapping[str, Sequence[int]]


def standard_form(declaration: Declaration) -> StandardForm:
    """Return the matrices that CVXPY compiles, and where each named part is in them."""
    if _is_qp(declaration):
        data, chain, inverse = declaration.compiled_for(cp.OSQP)
        q, A, u = data["q"], sp.vstack([data["A"], data["F"]]), np.append(data["b"], data["G"])
        equalities, cones = len(data["b"]), tuple[Cone, ...]()
    else:  # SCS takes exactly our cones, so CVXPY turns the others into these
        data, chain, inverse = declaration.compiled_for(cp.SCS)
        q, A, u = data["c"], data["A"], np.array(data["b"])
        equalities, cones = data["dims"].zero, _cones(data["dims"])
    first_column, layout = data[cp.settings.PARAM_PROB].var_id_to_col, inverse[-1]
    # CVXPY replaces a variable that has a sign or bounds by a plain one, with a new id.
    first_column = first_column | {
        old: first_column[new] for old, (new, *_) in chain.compose_var_id_map().items()
    }
    stacked = [*layout["eq_constr"], *layout["other_constr"]]
    starts = np.cumsum([0] + [constraint.size for constraint in stacked]).tolist()
    first_row = {c.id: start for c, start in zip(stacked, starts, strict=False)}
    return StandardForm(
        P=sp.csc_matrix(data.get("P", (len(q), len(q))), copy=True),
        q=np.array(q),
        A=sp.csc_matrix(A, copy=True),
        l=np.where(np.arange(len(u)) < equalities, u, -np.inf),
        u=u,
        offset=float(layout[cp.settings.OFFSET]),
        sign=-1 if isinstance(declaration.objective, cp.Maximize) else 1,
        variables=_slices(declaration.unknowns, first_column),
        rows=_slices(declaration.constraints, first_row),
        column_starts=tuple(sorted(set(map(int, first_column.values())))),
        row_starts=tuple(starts[:-1]),
        cones=cones,
    )


def _is_qp(declaration: Declaration) -> bool:
    constraints = declaration.constraints.values()
    if any(isinstance(constraint, CONE_CONSTRAINTS) for constraint in constraints):
        return False
    is_linear = all(is_qp_part(each.expr, may_be_quadratic=False) for each in constraints)
    return is_linear and is_qp_part(declaration.objective.expr, may_be_quadratic=True)


def _cones(dims: Any) -> tuple[Cone, ...]:
    """Return the cones of CVXPY's rows, which follow the equalities and the inequalities."""
    if dims.psd:
        raise InputError(SEMIDEFINITE.format("The problem"))
    sizes = np.array([*dims.soc, *[3] * (dims.exp + len(dims.p3d))], dtype=np.intp)
    starts = dims.zero + dims.nonneg + np.cumsum(sizes) - sizes
    soc, exp, power = np.split(starts[:, None], np.cumsum([len(dims.soc), dims.exp]))
    cones: list[Cone] = [
        SecondOrder(soc[np.equal(dims.soc, size)] + np.arange(size)) for size in np.unique(dims.soc)
    ]
    cones += [Exponential(exp + np.arange(3)), Power(power + np.arange(3), np.array(dims.p3d))]
    return tuple(cone for cone in cones if len(cone.rows))


def in_cone(cone: Cone, v: cp.Expression, *, dual: bool = False) -> cp.Constraint:
    """Return the CVXPY constraint that each column of v is in its cone, or in the dual of that.

    A vector is read column by column.
    """
    if v.ndim == 1 and len(cone.rows) > 1:
        v = cp.reshape(v, cone.rows.T.shape, order="F")
    if isinstance(cone, SecondOrder):
        return cp.SOC(v[0], v[1:])
    a, b, c = v[0], v[1], v[2]
    if isinstance(cone, Power):
        alpha = cone.alpha.reshape(a.shape)
        a, b = (a / alpha, b / (1 - alpha)) if dual else (a, b)
        return cp.PowCone3D(a, b, c, alpha)
    return cp.ExpCone(a - b, -a, c) if dual else cp.ExpCone(a, b, c)


def _slices(
    named: Mapping[str, cp.Variable | cp.Constraint], starts: dict[int, int]
) -> dict[str, slice]:
    found = {name: (int(starts[item.id]), int(item.size)) for name, item in named.items()}
    return {name: slice(start, start + size) for name, (start, size) in found.items()}


def declare(qp: StandardForm) -> Declaration:
    """Return the QP as a CVXPY problem in one vector x, without its names or its offset."""
    x, equal, below = cp.Variable(len(qp.q)), qp.is_equality, qp.is_inequality
    constraints = {"equal": qp.A[equal] @ x == qp.u[equal]} if equal.any() else {}
    constraints["below"] = qp.A[below] @ x <= qp.u[below]
    for k, cone in enumerate(qp.cones):
        rows = cone.rows.ravel()
        constraints[f"cone_{k}"] = in_cone(cone, qp.u[rows] - qp.A[rows] @ x)
    cost = qp.q @ x
    if qp.P.count_nonzero():  # an LP solver refuses even a quadratic term of zeros
        cost += cp.quad_form(x, cp.psd_wrap(qp.P)) / 2
    return Declaration(cp.Minimize(cost), {"x": x}, constraints)


def redeclared(
    qp: StandardForm, variable_shapes: Shapes, row_shapes: Shapes, slopes: Mapping[str, sp.sparray]
) -> Declaration:
    """Return the QP as a CVXPY problem with its names and shapes, to restore a saved model.

    `slopes` has the derivative of q and of Ax with respect to each plane's f, by the name of its w.
    """
    variables = {
        name: cp.Variable(variable_shapes.get(name, place.stop - place.start), name=name)
        for name, place in all_blocks(qp.variables, qp.column_starts, len(qp.q), "t").items()
    }
    x = cp.hstack([cp.vec(variable, order="F") for variable in variables.values()])
    # Each mark is 0·w, labelled as f. It adds nothing, but shows where the model read f, so that
    # the support vectors can still be found after `modify`.
    marks = [
        (sp.csr_array(S), marked(sp.csr_array((S.shape[1], variables[w].size)) @ variables[w]))
        for w, S in slopes.items()
    ]

    def linear(matrix: Matrix | sp.sparray, rows: slice) -> cp.Expression:
        """Return matrix @ x, with the marks of these rows of the slopes."""
        return sum((S[rows] @ zeros for S, zeros in marks if S[rows].nnz), matrix @ x)

    cost = cp.sum(linear(qp.q[None, :], slice(0, 1))) + qp.offset
    if qp.P.count_nonzero():
        cost += cp.quad_form(x, cp.psd_wrap(qp.P)) / 2
    A, constraints = sp.csr_array(qp.A), {}
    for name, place in all_blocks(qp.rows, qp.row_starts, len(qp.u), "lambda").items():
        excess = linear(A[place], slice(place.start + 1, place.stop + 1)) - qp.u[place]
        if cones := qp.cones_in(place):  # one constraint has cones of one kind and size
            constraints[name] = in_cone(cones[0], -excess)
            continue
        excess = cp.reshape(excess, tuple(row_shapes.get(name, excess.shape)), order="F")
        constraints[name] = excess == 0 if np.all(qp.is_equality[place]) else excess <= 0
    objective = cp.Minimize(cost) if qp.sign > 0 else cp.Maximize(-cost)
    return Declaration(objective, dict(variables), constraints)


def all_blocks(
    named: Mapping[str, slice],
    starts: Iterable[int],
    length: int,
    stem: str,
    taken: Iterable[str] = (),
) -> dict[str, slice]:
    """Return the slice of every variable in x, or of every constraint in y, in order.

    The blocks that CVXPY added, such as the bounds behind a 1-norm, are called stem, stem_2, …,
    skipping the names in `named` and `taken`.
    """
    names = {place.start: name for name, place in named.items()}
    edges = sorted({0, length, *starts, *names, *(place.stop for place in named.values())})
    free = _free_names(stem, {*named, *taken})
    return {
        names[start] if start in names else next(free): slice(start, stop)
        for start, stop in pairwise(edges)
    }


def unused(name: str, taken: Container[str]) -> str:
    """Return the name if it is free, or else the first free one of name_2, name_3, …"""
    return next(_free_names(name, taken))


def _free_names(stem: str, taken: Container[str]) -> Iterator[str]:
    names = (f"{stem}_{k}" if k > 1 else stem for k in count(1))
    return (name for name in names if name not in taken and name != AUXILIARY)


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
