"""A standard form as a free-format MPS file. HiGHS's own writer drops small entries and digits."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse as sp

from svmqp.support.atomic import FilePath, replacing
from svmqp.support.errors import InputError

SMALLEST, LARGEST = 1e-9, 1e15  # by default, HiGHS reads entries outside these as 0 or as errors
# Names that a reader may take for a section, a marker, a comment, or one of the file's own names.
RESERVED = re.compile(
    r"NAME|OBJ(SENSE|NAME)?|MAX(IMIZE)?|MIN(IMIZE)?|ROWS|COLUMNS|RHS|RANGES|BOUNDS?|QUADOBJ"
    r"|QC?MATRIX|[QC]SECTION|DELAYEDROWS|MODELCUTS|USERCUTS|LAZYCONS|INDICATORS|SETS|SOS|GENCONS"
    r"|PWL(OBJ|NAM|CON)|ENDATA|'MARKER'|[*$].*|",
    re.IGNORECASE,
)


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
