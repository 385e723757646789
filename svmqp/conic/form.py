"""A convex QP as plain matrices, and its export to other solvers."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from os import PathLike
from typing import Any

import numpy as np
import scipy.sparse as sp

from svmqp.support.arrays import Mask, Vector
from svmqp.support.atomic import FilePath, replacing
from svmqp.support.errors import InputError

AUXILIARY = "auxiliary"
SMALLEST, LARGEST = 1e-9, 1e15  # by default, HiGHS reads entries outside these as 0 or as errors
# Names that a reader may take for a section, a marker, a comment, or one of the file's own names.
RESERVED = re.compile(
    r"NAME|OBJ(SENSE|NAME)?|MAX(IMIZE)?|MIN(IMIZE)?|ROWS|COLUMNS|RHS|RANGES|BOUNDS?|QUADOBJ"
    r"|QC?MATRIX|[QC]SECTION|DELAYEDROWS|MODELCUTS|USERCUTS|LAZYCONS|INDICATORS|SETS|SOS|GENCONS"
    r"|PWL(OBJ|NAM|CON)|ENDATA|'MARKER'|[*$].*|",
    re.IGNORECASE,
)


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
        write_mps(self, path)


def unpacked(vector: Vector, places: dict[str, slice], items: Mapping[str, Any]) -> dict[str, Any]:
    """The named parts of x or y, in the shapes of these variables or constraints."""
    return {k: vector[place].reshape(items[k].shape, order="F") for k, place in places.items()}


def _entry_names(slices: dict[str, slice], length: int) -> list[str]:
    names = [f"{AUXILIARY}[{i}]" for i in range(length)]
    for name, place in slices.items():
        size = place.stop - place.start
        names[place] = [name] if size == 1 else [f"{name}[{i}]" for i in range(size)]
    return names


def write_mps(qp: Any, path: FilePath) -> None:
    """`qp` has the attributes of a standard form."""
    _require_readable(qp)
    lines = _lines(qp, _words(qp.variable_names), _words(qp.row_names))
    with replacing(path) as draft:
        try:
            with draft.open("w", encoding="ascii") as file:
                file.writelines(f"{line}\n" for line in lines)
        except OSError as error:
            raise InputError(
                f"Cannot write {path}: it was cut short ({error.strerror}). Make room on the disk."
            ) from error


def _lines(qp: Any, columns: list[str], rows: list[str]) -> Iterator[str]:
    yield from ("NAME svmqp", "ROWS", " N OBJ")
    for name, equal in zip(rows, qp.is_equality, strict=True):
        yield f" {'E' if equal else 'L'} {name}"
    yield "COLUMNS"
    for name, cost, entries in zip(columns, qp.q, _by_column(qp.A, rows), strict=True):
        yield from (f"    {name} {entry}" for entry in (f"OBJ {float(cost)}", *entries))
    yield "RHS"  # the objective's is minus its constant
    for name, side in zip(["OBJ", *rows], [-qp.offset, *qp.u], strict=True):
        yield f"    RHS {name} {float(side)}"
    yield "BOUNDS"
    yield from (f" FR BOUND {name}" for name in columns)
    if qp.P.count_nonzero():
        yield "QUADOBJ"
        for name, entries in zip(columns, _by_column(sp.tril(qp.P), columns), strict=True):
            yield from (f"    {name} {entry}" for entry in entries)
    yield "ENDATA"


def _by_column(matrix: sp.sparray, row_names: list[str]) -> Iterator[list[str]]:
    """For each column, its nonzero entries as a row's name and a value."""
    M = sp.csc_array(matrix)
    for place in map(slice, M.indptr[:-1], M.indptr[1:]):
        entries = zip(M.indices[place].tolist(), M.data[place].tolist(), strict=True)
        yield [f"{row_names[i]} {value}" for i, value in entries if value]


def _require_readable(qp: Any) -> None:
    for name, entries in (("P", qp.P.data), ("A", qp.A.data), ("q", qp.q), ("u", qp.u)):
        if np.abs(entries).max(initial=0.0) >= LARGEST:
            raise InputError(f"{name} has entries of {LARGEST:g} or more. Scale X, or lower C.")
    for matrix, names in (
        (qp.P, qp.variable_names),
        (qp.A.T, qp.variable_names),
        (qp.A, qp.row_names),
    ):
        sizes = abs(matrix).sum(axis=1)
        if len(lost := np.flatnonzero((sizes > 0) & ((abs(matrix) > SMALLEST).sum(axis=1) == 0))):
            raise InputError(
                f"The entries of {names[lost[0]]} are all {SMALLEST:g} or less, so a solver would "
                "read them as 0. Scale that variable or constraint, or X."
            )


def _words(names: list[str]) -> list[str]:
    words = [re.sub(r"[^!-~]", "_", name) for name in names]
    words = [f"_{word}" if RESERVED.fullmatch(word) else word for word in words]
    if len(set(words)) < len(words):
        raise InputError(
            "Some names are the same in MPS, which has _ for a space or a non-ASCII letter, and "
            "before a keyword. Rename one."
        )
    return words
