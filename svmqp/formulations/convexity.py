"""Whether a compiled quadratic objective is convex."""

from __future__ import annotations

import numpy as np
import scipy.sparse as sp
from scipy.linalg import lapack
from scipy.sparse.csgraph import connected_components

from svmqp.support.arrays import EPS

ROUNDING_PER_ROW = 8 * EPS  # what rounding the entries and Cholesky's method do to an eigenvalue
LEAST_ROWS = 16  # the entries of a small matrix may still be long sums


def is_semidefinite(P: sp.sparray) -> bool:
    """Whether a symmetric P is positive semidefinite, up to the rounding of its entries.

    Each block of coupled variables is scaled to a unit diagonal, so that their units do not matter
    and a large entry cannot hide a negative one.
    """
    P = sp.csr_array(P)
    diagonal, row_sums = P.diagonal(), abs(P).sum(axis=1)
    if ((diagonal <= 0) & (row_sums > 0)).any():
        return False
    blocks = connected_components(P != 0, directed=False)[1]
    for label in np.unique(blocks[row_sums > 2 * diagonal]):  # the rest are diagonally dominant
        members = np.flatnonzero(blocks == label)
        norms = np.sqrt(diagonal[members])
        unit = P[members][:, members].toarray() / norms / norms[:, None]
        unit[np.diag_indices_from(unit)] += ROUNDING_PER_ROW * max(len(unit), LEAST_ROWS)
        if lapack.dpotrf(unit.T, overwrite_a=True)[1]:
            return False
    return True
