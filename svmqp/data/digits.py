"""Evaluate the kernel with more digits than float64, for answers that keep them."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import scipy.sparse as sp
from flint import arb, fmpq

from svmqp.data.training_set import TrainingSet
from svmqp.kernels import Cauchy, Gaussian, Kernel, Laplacian, Polynomial
from svmqp.kernels.balls import BallGram
from svmqp.kernels.gram import compact
from svmqp.support.arrays import Rows
from svmqp.support.extended import LIMB_BITS, from_limbs, precision, rational, to_limbs

GUARD_BITS = 128  # for what cancels within one kernel value
PILE_UP_BITS = 10  # that a long sum in double-double may lose
WORTH_COMPILING = 200_000  # kernel values; fewer take less time in balls than Numba's import


def working_precision(limbs: int) -> AbstractContextManager[None]:
    """Return a context in which ball arithmetic has enough bits for numbers of so many limbs."""
    return precision(LIMB_BITS * limbs + GUARD_BITS)


def unit_roundoff(limbs: int) -> float:
    """Return the relative error of a long sum of numbers with so many limbs."""
    return 2.0 ** (PILE_UP_BITS - LIMB_BITS * limbs)


def ball_gram(
    data: TrainingSet, Z: Rows, tick: Callable[[int], None] = lambda rows: None
) -> BallGram:
    """Return K(Z, X), to be evaluated in ball arithmetic."""
    return BallGram(data.kernel, Z, data.X, data.memory_limit, tick)


def exact_diagonal(kernel: Kernel, X: Rows) -> list[fmpq]:
    """Return K(xᵢ, xᵢ) as fractions. Only a polynomial kernel's would be rounded in float64."""
    if not isinstance(kernel, Polynomial):
        return list(map(rational, kernel.diagonal(X)))
    X, gamma, offset = sp.csr_array(X), rational(kernel.gamma), rational(kernel.offset)
    norms = (sum(rational(x) ** 2 for x in row) for row in np.split(X.data, X.indptr[1:-1]))
    return [(gamma * norm + offset) ** kernel.degree for norm in norms]


def ball_diagonal(data: TrainingSet, Z: Rows) -> Any:
    """Return K(z, z) for each row as balls. Call it at the `working_precision`."""
    return np.array([arb(value) for value in exact_diagonal(data.kernel, Z)])


def suits_two_limbs(data: TrainingSet, rows: int, support: int) -> bool:
    """Whether double-double is at hand for this kernel, and much faster than balls."""
    known = type(data.kernel) in (Polynomial, Gaussian, Laplacian, Cauchy)
    return known and not data.explicit and rows * support > WORTH_COMPILING


def scores(
    data: TrainingSet, coef: list[arb], limbs: int, Z: Rows, tick: Callable[[int], None]
) -> list[arb]:
    """Return K(Z, X) @ coef as balls. Call it at the `working_precision`."""
    used = np.flatnonzero([not value.is_zero() for value in coef])
    if limbs <= 2 and suits_two_limbs(data, Z.shape[0], len(used)):
        A, B = compact(Z, data.X[used])
        if not sp.issparse(A):
            from svmqp.kernels.twofold import twofold_times

            weights = to_limbs((coef[j] for j in used), 2)
            return from_limbs(twofold_times(data.kernel, A, B, weights, tick))
    return ball_gram(data, Z, tick).times(coef)
