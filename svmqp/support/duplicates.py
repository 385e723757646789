"""Find rows that are identical."""

from __future__ import annotations

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from svmqp.support.arrays import Index, Rows, Vector
from svmqp.support.objects import ObjectRows


def first_identical(rows: Rows, tags: Vector | Index | None = None) -> Index:
    """For each row, the first row with the same entries and the same tag."""
    if isinstance(rows, ObjectRows):  # only the kernel could tell that two objects are alike
        rows = rows.numbers[:, None]
    keys = _hashes(rows)
    if tags is not None:
        keys += _scrambled(tags)
    _, firsts, groups = np.unique(keys, return_index=True, return_inverse=True)
    first = firsts[groups]
    # A hash only suggests; rows that turn out to differ stay on their own.
    repeats = np.flatnonzero(first != np.arange(len(first)))
    differs = np.asarray((rows[repeats] != rows[first[repeats]]).sum(axis=1)) > 0
    if tags is not None:
        differs |= tags[repeats] != tags[first[repeats]]
    first[repeats[differs]] = repeats[differs]
    return first


def _hashes(rows: Rows) -> NDArray[np.uint64]:
    odd = np.random.default_rng(0).integers(2**63, size=rows.shape[1], dtype=np.uint64) * 2 + 1
    if sp.issparse(rows):
        running = np.zeros(rows.nnz + 1, dtype=np.uint64)
        np.cumsum(_scrambled(rows.data) * odd[rows.indices], out=running[1:])
        return np.diff(running[rows.indptr])
    step = max(1, 2**15 // rows.shape[1])
    return np.concatenate([_scrambled(rows[i : i + step]) @ odd for i in range(0, len(rows), step)])


def _scrambled(values: Vector | Index) -> NDArray[np.uint64]:
    bits = (values + 0.0).view(np.uint64)  # adding 0.0 turns −0.0 into 0.0
    bits ^= bits >> 32  # round numbers have only high bits, which a product would lose
    bits *= np.uint64(0x9E3779B97F4A7C15)
    bits ^= bits >> 29
    return bits
