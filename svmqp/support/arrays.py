"""Array types, and the operations that must work on dense and sparse rows alike."""

from __future__ import annotations

from typing import Any, TypeAlias, TypeVar

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from svmqp.support.objects import ObjectRows

EPS = 2.0**-52
# A sum errs by about EPS times the magnitudes in it. Pairwise sums stay within a few of these
# units, so a difference of up to this many is put down to rounding.
ROUNDING_UNITS = 8
ROUNDING = ROUNDING_UNITS * EPS
TINY = 1e-300  # keeps a scale of zero from dividing
SHORT_RUN = 8  # rows that `weighted_sum` adds one after another
CENTRE_ROWS = 255  # enough for a median to be typical
NEARBY = 2.0  # the root is nearly always below this, where few rows have a breakpoint


Vector: TypeAlias = NDArray[np.float64]

Matrix: TypeAlias = NDArray[np.float64]

Index: TypeAlias = NDArray[np.intp]

Mask: TypeAlias = NDArray[np.bool_]

# A float64 ndarray or a SciPy csr_array; for a callable kernel, also ObjectRows.
Rows: TypeAlias = Any

AnyArray = TypeVar("AnyArray", bound=NDArray[Any])


def read_only(array: AnyArray) -> AnyArray:
    """Return a view that cannot be written through."""
    view = array.view()
    view.flags.writeable = False
    return view


def without(values: Vector, places: Index) -> Vector:
    """Return a copy with 0 at these places."""
    return with_rows(values, places, 0.0)


def with_rows(values: Vector, places: Index, part: Any) -> Vector:
    """Return a copy with `part` at these places."""
    merged = values.copy()
    merged[places] = part
    return merged


def dense(rows: Rows) -> Matrix:
    return rows.toarray() if sp.issparse(rows) else numeric(rows)


def numeric(rows: Rows) -> Rows:
    """Return the rows, or raise NotApplicableError if they are objects and not numbers."""
    return np.asarray(rows) if isinstance(rows, ObjectRows) else rows


def frozen(rows: Rows) -> Rows:
    """Return dense rows as a read-only view, and any others as they are."""
    return read_only(rows) if isinstance(rows, np.ndarray) else rows


def same_rows(A: Rows, B: Rows) -> bool:
    if isinstance(A, ObjectRows) or isinstance(B, ObjectRows):
        return A is B or (isinstance(A, ObjectRows) and A.equals(B))
    return A.shape == B.shape and (A is B or abs(A - B).max() == 0)


def stored_entries(rows: Rows) -> int:
    return int(rows.nnz if sp.issparse(rows) else rows.size)


def squared_norms(rows: Rows) -> Vector:
    with np.errstate(over="ignore"):
        if sp.issparse(rows):
            rows = sp.csr_array(rows)
            return _with_entries(rows, rows.data * rows.data) @ np.ones(rows.shape[1])
        return np.einsum("ij,ij->i", rows, rows)


def weighted_sum(rows: Rows, weights: Vector) -> Vector:
    """Return Σ weightsᵢ·rowsᵢ, with a rounding error that hardly grows with their number."""
    if sp.issparse(rows):
        return _sparse_weighted_sum(sp.csr_array(rows), weights)
    used = np.flatnonzero(weights)
    starts = np.append(np.arange(0, len(used), SHORT_RUN), len(used))
    runs = sp.csr_array((weights[used], used, starts), shape=(len(starts) - 1, len(weights))) @ rows
    return np.asfortranarray(runs).sum(axis=0)


def _sparse_weighted_sum(rows: Rows, weights: Vector) -> Vector:
    """Return the same for CSR rows. Each term is split, so that the high parts add up exactly."""

    def column_sums(entries: Vector) -> Vector:
        return _with_entries(rows, entries).T @ np.ones(len(weights))

    terms = rows.data * np.repeat(weights, np.diff(rows.indptr))
    ceilings = (4 * column_sums(np.abs(terms))).take(rows.indices)
    high = terms + ceilings
    high -= ceilings
    terms -= high
    return column_sums(high) + column_sums(terms)


def _with_entries(rows: Rows, entries: Vector) -> Rows:
    """Return a CSR matrix with the pattern of `rows`, which it shares, and other entries."""
    return sp.csr_array((entries, rows.indices, rows.indptr), rows.shape)


def group_sums(group: Index, values: Vector) -> Vector:
    """Return the sum of the values in each group 0, 1, …, added pairwise, unlike `bincount`."""
    order = np.argsort(group, kind="stable")
    return np.add.reduceat(values[order], np.flatnonzero(np.diff(group[order], prepend=-1)))


def used_columns(rows: Rows) -> Index:
    """Return the columns of a CSR matrix that hold an entry."""
    used = np.zeros(rows.shape[1], dtype=bool)
    used[rows.indices] = True
    return np.flatnonzero(used)


def spread(n: int, count: int) -> Index:
    """Return at most `count` indices, evenly spaced below n."""
    return np.linspace(0, n - 1, min(n, count)).astype(np.intp)


def centre_of(rows: Rows) -> Vector:
    """Return each column's median on a sample. It ignores outliers, and is 0 where most are."""
    sample = rows[spread(rows.shape[0], CENTRE_ROWS)]
    columns = used_columns(sample) if sp.issparse(rows) else np.arange(rows.shape[1])
    centre = np.zeros(rows.shape[1])
    centre[columns] = np.sort(dense(sample[:, columns]), axis=0)[sample.shape[0] // 2]
    return centre


def shifted(rows: Rows, centre: Vector) -> Rows:
    """Return rows − centre, still sparse if the rows are."""
    if not sp.issparse(rows):
        return rows - centre
    return rows - sp.csr_array(np.ones((rows.shape[0], 1))) @ sp.csr_array(centre[None, :])


def first_identical(rows: Rows, tags: Vector | Index | None = None) -> Index:
    """Return, for each row, the index of the first row with the same entries and tag."""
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
    """Return a 64-bit hash of each row."""
    rng = np.random.default_rng(0)
    if sp.issparse(rows):  # unlike BLAS, this product rounds equal rows alike
        return _scrambled(rows @ rng.random(rows.shape[1]))
    odd = rng.integers(2**63, size=rows.shape[1], dtype=np.uint64) * 2 + 1
    step = max(1, 2**15 // rows.shape[1])
    return np.concatenate([_scrambled(rows[i : i + step]) @ odd for i in range(0, len(rows), step)])


def _scrambled(values: Vector | Index) -> NDArray[np.uint64]:
    """Return a 64-bit hash of each value."""
    bits = (values + 0.0).view(np.uint64)  # adding 0.0 turns −0.0 into 0.0
    bits ^= bits >> 32  # round numbers have only high bits, which a product would lose
    bits *= np.uint64(0x9E3779B97F4A7C15)
    bits ^= bits >> 29
    return bits


def line_search(
    unclipped: Vector,
    lower: Vector,
    upper: Vector | float,
    df: Vector,
    penalty: Vector | float,
    decrement: float,
    curvature: float,
) -> float:
    """Return the step length t that minimises the augmented Lagrangian along a Newton step.

    Row i's multiplier is unclippedᵢ − t·penaltyᵢ·dfᵢ, clipped to [lowerᵢ, upperᵢ]. So the
    derivative in t is piecewise linear, and t is its root. It starts at −decrement. Its slope is
    `curvature`, plus penaltyᵢ·dfᵢ² for each row that is between its bounds.
    """
    speed = penalty * df
    to_lower, to_upper = (unclipped - lower) / speed, (unclipped - upper) / speed
    enters, leaves = np.maximum(np.minimum(to_lower, to_upper), 0), np.maximum(to_lower, to_upper)
    for horizon in (NEARBY, np.inf):
        rows = np.flatnonzero((enters < horizon) & (leaves > enters))
        weights, starts, ends = speed[rows] * df[rows], enters[rows], leaves[rows]
        later, finite = starts > 0, ends < horizon
        times = np.concatenate([[0.0], starts[later], ends[finite]])
        jumps = np.concatenate([[weights[~later].sum()], weights[later], -weights[finite]])
        order = np.argsort(times)
        times, slopes = times[order], curvature + np.maximum(np.cumsum(jumps[order]), 0)
        values = np.concatenate([[0.0], np.cumsum(slopes[:-1] * np.diff(times))]) - decrement
        last = np.searchsorted(values, 0.0) - 1
        t = times[last] - (values[last] / slopes[last] if slopes[last] > 0 else -np.inf)
        if t <= horizon and np.isfinite(t):
            return float(t)
    return float(times[-1])  # flat from here on
