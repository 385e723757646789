"""Recognise LIBSVM's precomputed kernels: a row's number at index 0, and K(row, j) at index j."""

from __future__ import annotations

import numpy as np

from svmqp.files.cells import option
from svmqp.files.libsvm_data import with_width
from svmqp.support.arrays import Rows
from svmqp.support.errors import InputError

ASYMMETRY = 1e-4  # of the largest value: a kernel may be printed to a few digits
PAST_CHANCE = 10  # so many rows, numbered in order and with as many columns, are not features


def holds_kernel_values(rows: Rows, source: str) -> bool:
    """`rows` has index j in column j."""
    n, width = rows.shape[0], rows.shape[1] - 1
    numbers = rows[:, [0]].toarray().ravel()
    if len(np.unique(numbers)) < max(n, 2) or not ((numbers >= 1) & (numbers % 1 == 0)).all():
        return False
    in_order = np.array_equal(numbers, np.arange(1, n + 1)) and width == n
    if in_order and n >= PAST_CHANCE:
        return True
    if numbers.max() > width:  # K is square
        return False
    K = with_width(rows, max(width, n) + 1)[:, numbers.astype(np.intp)]
    # A kernel's largest value is on its diagonal, so that is not zero.
    if not (K.diagonal().any() and abs(K - K.T).max() <= ASYMMETRY * abs(K).max()):
        return False
    if not in_order:
        raise InputError(
            f"{source} holds precomputed kernel values, but not for the rows 1 to {n} in order. "
            f"Write it for just these rows, or read it as features with {option('zero_based')}."
        )
    return True
