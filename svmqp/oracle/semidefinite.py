"""Prove how far from positive semidefinite a float64 matrix can be."""

from __future__ import annotations

import math

import numpy as np
import scipy.sparse as sp
from scipy.linalg import eigvalsh, lapack
from scipy.sparse.csgraph import connected_components

from svmqp.conic.check.bounds import Fractions, fractions
from svmqp.support.arrays import EPS, ROUNDING, Index, Matrix, Vector
from svmqp.support.extended import rational
from svmqp.terms.check.rational import rational_matrix

MOST_EXACT_ROWS = 80  # of a block whose characteristic polynomial is computed: about a second


def eigenvalue_deficit(K: Matrix) -> float:
    """Return a δ ≥ 0 with (K + Kᵀ)/2 ≥ −δI.

    If Cholesky's method runs to its end on A, in any order of summation, then A + E = LLᵀ with
    ‖E‖ ≤ about (n + 1)(ε/2)·trace A. The bound used is four times that, which also covers
    symmetrising K and shifting its diagonal, and has a term for underflow.
    """
    n, symmetric = len(K), (K + K.T) / 2

    def error_bound(shift: float) -> float:
        trace = float(np.abs(K.diagonal()).sum()) + n * max(shift, 0.0)
        return 2 * (n + 4) * EPS * trace + n * n * 1e-300

    shift = -error_bound(0.0)
    while lapack.dpotrf((symmetric + shift * np.eye(n)).T, lower=True, overwrite_a=True)[1]:
        shift = error_bound(0.0) / 16 if shift < 0 else 4 * shift
    return shift + error_bound(shift)


def diagonal_lower_bound(P: sp.sparray) -> Fractions:
    """Return an m with (P + Pᵀ)/2 ≥ diag(m). It is positive on each definite block of P."""
    P = sp.csr_array(P)
    m, blocks = fractions(P.diagonal()), connected_components(P != 0, directed=False)[1]
    for label in np.flatnonzero(np.bincount(blocks) > 1):
        members = np.flatnonzero(blocks == label)
        m[members] = _bound_of_block(P[members][:, members].toarray())
    return m


def _bound_of_block(block: Matrix) -> Fractions:
    """Return m for one coupled block: half its least eigenvalue, less the rest's proven deficit."""
    halves = np.frexp(block.diagonal())[1] // 2  # scaling by powers of two adds no rounding
    scaled = np.ldexp(block, -halves - halves[:, None])
    least = max(eigvalsh(scaled, subset_by_index=(0, 0))[0], 0.0)
    rest = scaled - least / 2 * np.eye(len(block))
    taken = fractions(scaled.diagonal()) - fractions(rest.diagonal())
    m = (taken - rational(eigenvalue_deficit(rest))) * fractions(np.ldexp(1.0, halves)) ** 2
    return 0 * m if (m < 0).any() and _is_semidefinite(block) else m


def made_dominant(P: sp.sparray, rows: Index) -> sp.csc_matrix | None:
    """Return P with a dominant diagonal in these rows, or None unless they are a Laplacian.

    A graph's Laplacian has no positive entry off its diagonal, and is dominant. Rounding its
    product with a factor can leave it just short of that, and indefinite.
    """
    block, raised = sp.csr_array(P)[rows][:, rows].toarray(), sp.lil_array(P)
    diagonal, lacking = block.diagonal(), _lack_of_dominance(block) / 2
    if (block > np.diag(diagonal)).any() or (lacking > ROUNDING * diagonal).any():
        return None
    raised[rows, rows] = np.where(lacking > 0, np.nextafter(diagonal + lacking, np.inf), diagonal)
    return sp.csc_matrix(raised)


def _lack_of_dominance(block: Matrix) -> Vector:
    """Return Σⱼ≠ᵢ(|Bᵢⱼ| + |Bⱼᵢ|) − 2Bᵢᵢ for each row. It is rounded once, so its sign is exact."""
    terms = np.abs(block)
    np.fill_diagonal(terms, -block.diagonal())
    return np.array([math.fsum(row.tolist()) for row in np.hstack([terms, terms.T])])


def _is_semidefinite(block: Matrix) -> bool:
    """Return whether S = block + blockᵀ is proven positive semidefinite, in exact arithmetic.

    It is if it is diagonally dominant, by Gershgorin's theorem. Otherwise the roots of det(tI + S)
    are real, so none is positive if and only if no coefficient is negative.
    """
    if (_lack_of_dominance(block) <= 0).all():
        return True
    if len(block) > MOST_EXACT_ROWS:
        return False
    exact = rational_matrix(block)
    return all(value >= 0 for value in (-exact - exact.transpose()).charpoly().coeffs())
