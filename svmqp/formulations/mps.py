"""A standard form as an MPS file, written by HiGHS."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

from svmqp.support.atomic import FilePath, replacing
from svmqp.support.errors import InputError

SMALLEST, LARGEST = 1e-12, 1e15  # HiGHS drops or rejects entries outside these
SMALLEST_COLUMN = 1e4 * SMALLEST  # what is dropped must be small against its column


def write_mps(qp: Any, path: FilePath) -> None:
    """`qp` has the attributes of a standard form."""
    import highspy  # only now: most programs never need it

    _require_representable(qp)
    model, hessian = highspy.HighsModel(), sp.tril(qp.P, format="csc")
    lp = model.lp_
    lp.num_row_, lp.num_col_ = qp.A.shape
    lp.col_cost_, lp.offset_ = qp.q, qp.offset
    lp.col_lower_, lp.col_upper_ = np.full(len(qp.q), -np.inf), np.full(len(qp.q), np.inf)
    lp.row_lower_, lp.row_upper_ = qp.l, qp.u
    lp.col_names_, lp.row_names_ = _one_word(qp.variable_names), _one_word(qp.row_names)
    model.hessian_.dim_ = len(qp.q)
    for theirs, ours in ((lp.a_matrix_, qp.A), (model.hessian_, hessian)):
        theirs.start_, theirs.index_, theirs.value_ = ours.indptr, ours.indices, ours.data
    highs = highspy.Highs()
    highs.setOptionValue("output_flag", False)
    highs.setOptionValue("small_matrix_value", SMALLEST)
    failed = highspy.HighsStatus.kError
    with replacing(path, ".mps") as draft:
        if highs.passModel(model) == failed or highs.writeModel(str(draft)) == failed:
            raise InputError(f"HiGHS could not write {path}. Use the matrices themselves.")
        if not _is_whole(draft):  # HiGHS reports success after a failed write
            raise InputError(f"Cannot write {path}: it was cut short. Make room on the disk.")


def _is_whole(draft: Path) -> bool:
    with draft.open("rb") as file:
        file.seek(max(draft.stat().st_size - len(b"\nENDATA\r\n"), 0))
        return file.read().endswith((b"\nENDATA\n", b"\nENDATA\r\n"))


def _require_representable(qp: Any) -> None:
    for name, entries in (("P", qp.P.data), ("A", qp.A.data), ("q", qp.q), ("u", qp.u)):
        if np.abs(entries).max(initial=0.0) >= LARGEST:
            raise InputError(f"{name} has entries of {LARGEST:g} or more. Scale X, or lower C.")
    for name, matrix in (("P", qp.P), ("A", qp.A)):
        largest = abs(matrix).max(axis=0).toarray()
        if ((largest > 0) & (largest < SMALLEST_COLUMN)).any():
            raise InputError(f"{name} has a column so small that HiGHS would drop it. Scale X.")


def _one_word(names: list[str]) -> list[str]:
    words = [re.sub(r"[^!-~]", "_", name) for name in names]
    if len(set(words)) < len(words):
        raise InputError(
            "Some names differ only in spaces or non-ASCII letters. Rename one for MPS."
        )
    return words
