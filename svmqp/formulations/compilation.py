"""Convert between a CVXPY declaration and the matrices of its standard form, both ways."""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from itertools import count, pairwise
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from svmqp.conic.cones import Cone, Exponential, Power, SecondOrder
from svmqp.conic.form import AUXILIARY, StandardForm
from svmqp.formulations.rewriting import CONE_CONSTRAINTS, SEMIDEFINITE, is_qp_part
from svmqp.machines.declaration import Declaration, marked
from svmqp.support.arrays import Matrix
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
