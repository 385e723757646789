"""Prove how far from positive semidefinite a float64 matrix can be."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.linalg import eigvalsh, lapack
from scipy.sparse.csgraph import connected_components

from svmqp.conic.check.bounds import Fractions, fractions
from svmqp.support.arrays import EPS, Matrix
from svmqp.support.extended import rational
from svmqp.terms.check.rational import rational_matrix

MOST_EXACT_ROWS = 80  # of a block whose characteristic polynomial is computed: about a second


def eigenvalue_deficit(K: Matrix) -> float:
    """A δ ≥ 0 with (K + Kᵀ)/2 ≥ −δI.

    If Cholesky's method runs to its end on A, in any order of summation, then A + E = LLᵀ with
    ‖E‖ ≤ about (n + 1)(ε/2)·trace A. The allowance below is four times that, which also covers
    symmetrising K and shifting its diagonal, and has a term for underflow.
    """
    n, symmetric = len(K), (K + K.T) / 2

    def allowance(shift: float) -> float:
        trace = float(np.abs(K.diagonal()).sum()) + n * max(shift, 0.0)
        return 2 * (n + 4) * EPS * trace + n * n * 1e-300

    shift = -allowance(0.0)
    while lapack.dpotrf((symmetric + shift * np.eye(n)).T, lower=True, overwrite_a=True)[1]:
        shift = allowance(0.0) / 16 if shift < 0 else 4 * shift
    return shift + allowance(shift)


def diagonal_floor(P: Any) -> Fractions:
    """An m with (P + Pᵀ)/2 ≥ diag(m), for a sparse P. It is positive on each definite block."""
    P = sp.csr_array(P)
    floor, blocks = fractions(P.diagonal()), connected_components(P != 0, directed=False)[1]
    for label in np.flatnonzero(np.bincount(blocks) > 1):
        members = np.flatnonzero(blocks == label)
        floor[members] = _block_floor(P[members][:, members].toarray())
    return floor


def _block_floor(block: Matrix) -> Fractions:
    """Take half the least eigenvalue off the diagonal, and prove the rest semidefinite."""
    halves = np.frexp(block.diagonal())[1] // 2  # scaling by powers of two adds no rounding
    scaled = np.ldexp(block, -halves - halves[:, None])
    least = max(eigvalsh(scaled, subset_by_index=(0, 0))[0], 0.0)
    rest = scaled - least / 2 * np.eye(len(block))
    taken = fractions(scaled.diagonal()) - fractions(rest.diagonal())
    floor = (taken - rational(eigenvalue_deficit(rest))) * fractions(np.ldexp(1.0, halves)) ** 2
    if (floor < 0).any() and len(block) <= MOST_EXACT_ROWS and _is_semidefinite(block):
        return 0 * floor
    return floor


def _is_semidefinite(block: Matrix) -> bool:
    """The roots of det(tI + S) are real, so none is positive just if no coefficient is negative."""
    exact = rational_matrix(block)
    return all(value >= 0 for value in (-exact - exact.transpose()).charpoly().coeffs())
