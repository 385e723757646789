"""A formulation as plain matrices, for other solvers."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from os import PathLike
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from svmqp.formulations import mps
from svmqp.problem.declaration import Declaration
from svmqp.support.arrays import Mask, Vector

AUXILIARY = "auxiliary"


@dataclass(frozen=True, eq=False, repr=False)
class StandardForm:
    """minimise ½xᵀPx + qᵀx + offset subject to l ≤ Ax ≤ u. It unpacks as P, q, A, l, u.

    Each row is an equality or has l = −∞, and its multiplier is that of the named constraint.
    The formulation's objective is `sign` times this one: −1 for the dual, which maximises.
    """

    P: Any
    q: Vector
    A: Any
    l: Vector  # noqa: E741
    u: Vector
    offset: float
    sign: int
    variables: dict[str, slice]
    """Where each variable is in x. CVXPY may add others, such as a bound on each |wⱼ|."""
    rows: dict[str, slice]
    """Where each constraint is in A."""
    column_starts: tuple[int, ...] = ()
    row_starts: tuple[int, ...] = ()
    """Where every variable and constraint starts, CVXPY's own included."""

    @classmethod
    def of(cls, declaration: Declaration) -> StandardForm:
        problem = declaration.problem
        data, chain, inverse = declaration.for_osqp
        first_column, layout = data[cp.settings.PARAM_PROB].var_id_to_col, inverse[-1]
        # A variable with a sign or bounds is replaced by a plain one.
        first_column = first_column | {
            old: first_column[new] for old, (new, *_) in chain.compose_var_id_map().items()
        }
        stacked = [*layout["eq_constr"], *layout["other_constr"]]
        starts = np.cumsum([0] + [constraint.size for constraint in stacked]).tolist()
        first_row = {c.id: start for c, start in zip(stacked, starts, strict=False)}
        return cls(
            P=sp.csc_matrix(data["P"], copy=True),
            q=np.array(data["q"]),
            A=sp.csc_matrix(sp.vstack([data["A"], data["F"]])),
            l=np.concatenate([data["b"], np.full(len(data["G"]), -np.inf)]),
            u=np.concatenate([data["b"], data["G"]]),
            offset=float(layout[cp.settings.OFFSET]),
            sign=-1 if isinstance(problem.objective, cp.Maximize) else 1,
            variables=_slices(declaration.unknowns, first_column),
            rows=_slices(declaration.constraints, first_row),
            column_starts=tuple(sorted(set(map(int, first_column.values())))),
            row_starts=tuple(starts[:-1]),
        )

    def __iter__(self) -> Iterator[Any]:
        return iter((self.P, self.q, self.A, self.l, self.u))

    def __repr__(self) -> str:
        return f"StandardForm(variables={self.variables}, rows={self.rows})"

    @property
    def variable_names(self) -> list[str]:
        """One name per entry of x, such as "w[0]"."""
        return _entry_names(self.variables, len(self.q))

    @property
    def row_names(self) -> list[str]:
        return _entry_names(self.rows, len(self.u))

    @property
    def is_equality(self) -> Mask:
        return self.l == self.u

    def objective(self, x: Vector) -> float:
        """The formulation's own objective at x."""
        return self.sign * float(x @ (self.P @ x) / 2 + self.q @ x + self.offset)

    def rescaled(self, units: Vector, row_unit: float, objective_unit: float) -> StandardForm:
        """The same problem, with x, Ax and the objective measured in these units."""
        D = sp.diags_array(units)
        return replace(
            self,
            P=D @ self.P @ D / objective_unit,
            q=self.q * units / objective_unit,
            offset=self.offset / objective_unit,
            A=self.A @ D / row_unit,
            l=self.l / row_unit,
            u=self.u / row_unit,
        )

    def to_qpsolvers(self) -> dict[str, Any]:
        """Keywords for `qpsolvers.solve_qp`: P, q, Gx ≤ h and Ax = b."""
        keywords = {"P": self.P, "q": self.q}
        for matrix, side, rows in (("G", "h", ~self.is_equality), ("A", "b", self.is_equality)):
            if rows.any():
                keywords |= {matrix: self.A[rows], side: self.u[rows]}
        return keywords

    def write_mps(self, path: str | PathLike[str]) -> None:
        """Write a free-format MPS file, with every entry to all its digits."""
        mps.write_mps(self, path)

    def declare(self) -> Declaration:
        x, equal = cp.Variable(len(self.q)), self.is_equality
        constraints = {"equal": self.A[equal] @ x == self.u[equal]} if equal.any() else {}
        constraints["below"] = self.A[~equal] @ x <= self.u[~equal]
        cost = self.q @ x
        if self.P.count_nonzero():  # an LP solver refuses even a quadratic term of zeros
            cost += cp.quad_form(x, cp.psd_wrap(self.P)) / 2
        return Declaration(cp.Minimize(cost), {"x": x}, constraints)


def unpacked(vector: Vector, places: dict[str, slice], items: Mapping[str, Any]) -> dict[str, Any]:
    """The named parts of x or y, in the shapes of these variables or constraints."""
    return {k: vector[place].reshape(items[k].shape, order="F") for k, place in places.items()}


def _slices(named: dict[str, Any], starts: dict[int, int]) -> dict[str, slice]:
    found = {name: (int(starts[item.id]), int(item.size)) for name, item in named.items()}
    return {name: slice(start, start + size) for name, (start, size) in found.items()}


def _entry_names(slices: dict[str, slice], length: int) -> list[str]:
    names = [f"{AUXILIARY}[{i}]" for i in range(length)]
    for name, place in slices.items():
        size = place.stop - place.start
        names[place] = [name] if size == 1 else [f"{name}[{i}]" for i in range(size)]
    return names
