"""Prove how far from positive semidefinite a float64 matrix can be."""

from __future__ import annotations

import numpy as np
from scipy.linalg import lapack

from svmqp.support.arrays import EPS, Matrix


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
