"""A convex QP as plain matrices, and its export to other solvers."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from svmqp.conic.cones import Cone, among
from svmqp.support.arrays import Mask, Vector
from svmqp.support.atomic import FilePath, replacing
from svmqp.support.errors import InputError, NotApplicableError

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
    """The QP: minimise ½xᵀPx + qᵀx + offset subject to l ≤ Ax ≤ u.

    It unpacks as P, q, A, l, u. Each row is an equality or has l = −∞, and its multiplier is that
    of the named constraint. The formulation's objective is `sign` times this one: −1 for the dual,
    which maximises.

    If the problem has `cones`, their rows say that u − Ax is in the cone instead.
    """

    P: sp.sparray
    q: Vector
    A: sp.sparray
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
    cones: tuple[Cone, ...] = ()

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

    @cached_property
    def is_curved(self) -> Mask:
        """The mask of the rows that belong to a cone."""
        curved = np.zeros(len(self.u), dtype=bool)
        for cone in self.cones:
            curved[cone.rows] = True
        return curved

    @cached_property
    def is_inequality(self) -> Mask:
        return ~(self.is_equality | self.is_curved)

    def cones_in(self, place: slice) -> tuple[Cone, ...]:
        """Return the cones on these rows, with their rows counted from the first of them."""
        rows = np.arange(len(self.u))
        return among(self.cones, (place.start <= rows) & (rows < place.stop))

    def has_cones_of(self, other: StandardForm) -> bool:
        """Whether the two have the same cones on the same rows."""
        ours, theirs = (
            [(cone.name, *(part.tolist() for part in vars(cone).values())) for cone in qp.cones]
            for qp in (self, other)
        )
        return ours == theirs

    def require_qp(self, feature: str, way_out: str) -> None:
        """Raise NotApplicableError if the problem has cones, which the `feature` cannot hold."""
        if self.cones:
            kinds = " and ".join(dict.fromkeys(cone.name for cone in self.cones))
            raise NotApplicableError(
                f"{feature} takes only quadratic programs, and this problem has {kinds} cones. "
                f"{way_out}."
            )

    @property
    def unnamed_rows(self) -> Mask:
        """The mask of the rows of A that CVXPY added, which belong to no named constraint."""
        return _unnamed(self.rows, len(self.u))

    @property
    def unnamed_columns(self) -> Mask:
        """The mask of the entries of x that CVXPY added, which belong to no named variable."""
        return _unnamed(self.variables, len(self.q))

    def objective(self, x: Vector) -> float:
        """Return the formulation's objective at x: sign·(½xᵀPx + qᵀx + offset)."""
        return self.sign * float(x @ (self.P @ x) / 2 + self.q @ x + self.offset)

    def rescaled(self, units: Vector, row_unit: float, objective_unit: float) -> StandardForm:
        """Return the same problem in x/units, with Ax/row_unit and objective/objective_unit."""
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
        """Return the keywords for `qpsolvers.solve_qp`: P, q, Gx ≤ h and Ax = b."""
        keywords = {"P": self.P, "q": self.q}
        for matrix, side, rows in (("G", "h", ~self.is_equality), ("A", "b", self.is_equality)):
            if rows.any():
                keywords |= {matrix: self.A[rows], side: self.u[rows]}
        return keywords

    def write_mps(self, path: FilePath) -> None:
        """Write a free-format MPS file at `path`, with every entry to all its digits.

        Raises:
            InputError: The file cannot be written, entries are too large or too small for a solver
                to read, or two names become the same in MPS.
        """
        _require_readable(self)
        lines = _mps_lines(self, _mps_names(self.variable_names), _mps_names(self.row_names))
        with replacing(path) as draft:
            try:
                with draft.open("w", encoding="ascii") as file:
                    file.writelines(f"{line}\n" for line in lines)
            except OSError as error:
                raise InputError(
                    f"Cannot write {path}: it was cut short ({error.strerror}). "
                    "Make room on the disk."
                ) from error


def unpacked(vector: Vector, places: dict[str, slice], items: Mapping[str, Any]) -> dict[str, Any]:
    """Return the parts of x or y by name, in the shapes of these variables or constraints."""
    return {k: vector[at].reshape(shape_of(items[k]), order="F") for k, at in places.items()}


def shape_of(item: Any) -> tuple[int, ...]:
    """Return the shape of a variable, or of a constraint's multiplier: for cones, a column each."""
    count = math.prod(item.shape)
    return tuple(item.shape) if count == item.size else (item.size // count, count)


def _unnamed(slices: dict[str, slice], length: int) -> Mask:
    unnamed = np.ones(length, dtype=bool)
    for place in slices.values():
        unnamed[place] = False
    return unnamed


def _entry_names(slices: dict[str, slice], length: int) -> list[str]:
    names = [f"{AUXILIARY}[{i}]" for i in range(length)]
    for name, place in slices.items():
        size = place.stop - place.start
        names[place] = [name] if size == 1 else [f"{name}[{i}]" for i in range(size)]
    return names


def _mps_lines(qp: StandardForm, columns: list[str], rows: list[str]) -> Iterator[str]:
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
    """Yield, for each column, its nonzero entries as "<row name> <value>"."""
    M = sp.csc_array(matrix)
    for place in map(slice, M.indptr[:-1], M.indptr[1:]):
        entries = zip(M.indices[place].tolist(), M.data[place].tolist(), strict=True)
        yield [f"{row_names[i]} {value}" for i, value in entries if value]


def _require_readable(qp: StandardForm) -> None:
    """Raise if a solver would reject an entry as too large, or read a whole row or column as 0."""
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


def _mps_names(names: list[str]) -> list[str]:
    """Return the names as MPS allows them: printable ASCII, without spaces, and no keywords."""
    words = [re.sub(r"[^!-~]", "_", name) for name in names]
    words = [f"_{word}" if RESERVED.fullmatch(word) else word for word in words]
    if len(set(words)) < len(words):
        raise InputError(
            "Some names are the same in MPS, which has _ for a space or a non-ASCII letter, and "
            "before a keyword. Rename one."
        )
    return words
