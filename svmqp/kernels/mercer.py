"""Test Mercer's condition, and repair a Gram matrix to meet it without changing the answer."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
import scipy.linalg

from svmqp.support.arrays import EPS, Matrix
from svmqp.support.errors import InputError

EPS32 = 2.0**-23
FLOAT32_UNITS = 16  # of rounding that an entry computed in float32 may carry
OFFSETS = (4, 64, 1024)  # times the largest entry; the last costs three digits
SMALLEST_SHARE = 1e-2  # of the typical diagonal entry: a smaller one is mostly rounding


@dataclass(frozen=True)
class MercerReport:
    """The result of testing Mercer's condition on some rows. True if it holds up to rounding."""

    symmetric: bool
    positive_semidefinite: bool
    asymmetry: float
    """max |Kᵢⱼ − Kⱼᵢ|."""
    min_eigenvalue: float

    def __bool__(self) -> bool:
        return self.symmetric and self.positive_semidefinite


@dataclass(frozen=True)
class Repair:
    """The changes that make a user's Gram matrix positive semidefinite.

    K + offset is used in place of K. If there is a `ridge`, K is also symmetrised on the training
    rows, and Kᵢᵢ grows by ridge·max(|Kᵢᵢ|, floor).
    """

    offset: float = 0.0
    ridge: float = 0.0
    floor: float = 0.0
    has_features: bool = True
    """False if K + offset is still semidefinite only where Σβ = 0."""
    is_tested_whole: bool = True
    """False if K was too large to test at once, and was tested in blocks of rows."""

    def __or__(self, other: Repair) -> Repair:
        """Return a repair that is enough wherever either of the two is."""
        return Repair(
            max(self.offset, other.offset),
            max(self.ridge, other.ridge),
            max(self.floor, other.floor),
            self.has_features and other.has_features,
            self.is_tested_whole and other.is_tested_whole,
        )

    def assumptions(self) -> tuple[str, ...]:
        sentences = []
        if not self.is_tested_whole:
            sentences.append(
                "K is positive semidefinite as a whole, as it is on each block that was tested"
            )
        if self.offset:
            sentences.append(
                "K is positive semidefinite only where Σβ = 0, which the free intercept ensures; "
                f"K + {self.offset:g} stands for it, and has the same α, b and f"
            )
        if self.ridge:
            sentences.append(
                "K misses Mercer's condition only by rounding, as in float32 or after centring; "
                f"it is symmetrised, and its diagonal raised by {self.ridge:.1e} of itself"
            )
        return tuple(sentences)


def mercer_report(K: Matrix) -> MercerReport:
    unit, level = _at_unit_diagonal(K), _float64_tolerance(K)
    return MercerReport(
        _worst_asymmetry(unit, level) is None,
        _is_semidefinite(unit, level),
        float(np.abs(K - K.T).max()),
        _min_eigenvalue(K),
    )


def find_repair(K: Matrix, balanced: bool) -> Repair:
    """Return the repair that K needs, or raise InputError if none can make it a kernel.

    A ridge of the size of rounding is tried first, and then a constant offset. The offset needs
    `balanced`, which says that every feasible β has Σβ = 0.
    """
    with np.errstate(over="ignore"):
        in_float32 = np.array_equal(K, K.astype(np.float32)) and not np.array_equal(K, K.round())
    # Independent errors move an eigenvalue by about √n of one. Centring hides how large the
    # entries were, so even float64 ones may be as coarse as float32.
    max_ridge = EPS32 * math.sqrt(len(K)) * (FLOAT32_UNITS if in_float32 else 1)
    if _is_indefinite_under_a_constant(K, max_ridge, max_ridge if in_float32 else 0.0):
        raise _indefinite_error(K)
    if (repair := _ridge_repair(K, max_ridge)) is not None:
        return repair
    largest = 2.0 ** math.frexp(np.abs(K).max())[1]
    if (place := _worst_asymmetry(K / largest, max_ridge)) is not None:
        raise _asymmetry_error(K, *place)
    # Scaled by the entries that were subtracted, since their rounding stays.
    sizes = np.abs(K).max(axis=0) + largest * EPS
    rounding = max_ridge if in_float32 else _float64_tolerance(K)
    if not _is_semidefinite(_on_differences(K, sizes), rounding):
        if (place := _worst_asymmetry(_at_unit_diagonal(K), max_ridge)) is not None:
            raise _asymmetry_error(K, *place)
        raise _indefinite_error(K)
    if not balanced:
        raise InputError(
            "The Gram matrix is indefinite, and positive semidefinite only where Σβ = 0. That "
            "needs a free intercept, and a machine whose sums add up to 0, unlike OneClass and "
            "SVDD. Use such a problem, or a positive semidefinite kernel."
        )
    for offset in (largest * factor for factor in OFFSETS):
        if (repair := _ridge_repair(K + offset, rounding * largest / offset, offset)) is not None:
            return repair
    if not _is_semidefinite(_on_differences(K, sizes), _float64_tolerance(K)):
        raise InputError(
            "The Gram matrix is positive semidefinite at best where Σβ = 0, and there only up to "
            "its float32 rounding, which no ridge can mend. Compute it in float64, or centre it."
        )
    return Repair(largest * OFFSETS[1], has_features=False)


def _is_indefinite_under_a_constant(K: Matrix, share: float, entry_error: float) -> bool:
    """Return whether K is mostly a constant, and what remains has a negative eigenvalue.

    A constant changes no βᵀKβ with Σβ = 0, so it may excuse only its own rounding: that of float64,
    or `entry_error` times the entries. What remains may miss by `share` of its own size.
    """
    size = np.abs(K).max()
    if not size or np.ptp(K) > size / 4:
        return False
    rest = (K - K[0, 0]) / size
    rest -= rest.mean(axis=0)
    rest -= rest.mean(axis=1, keepdims=True)
    rounding = max(entry_error, 32 * EPS * math.sqrt(len(K)))
    return not _is_semidefinite(rest, share * np.abs(rest).max() + rounding)


def _ridge_repair(K: Matrix, max_ridge: float, offset: float = 0.0) -> Repair | None:
    """Return a repair with about the least ridge that works, or None if `max_ridge` does not."""
    unit, ridge = _at_unit_diagonal(K), _float64_tolerance(K)
    if _worst_asymmetry(unit, ridge) is None and _is_semidefinite(unit, ridge):
        return Repair(offset)
    if _worst_asymmetry(unit, max_ridge) is not None or not _is_semidefinite(unit, max_ridge):
        return None
    enough = max_ridge
    while enough > 2 * ridge:
        middle = math.sqrt(enough * ridge)
        ridge, enough = (ridge, middle) if _is_semidefinite(unit, middle) else (middle, enough)
    return Repair(offset, enough, _least_diagonal(K))


def _on_differences(K: Matrix, sizes: Matrix) -> Matrix:
    """Return the matrix of βᵀKβ on Σβ = 0, in the basis (eᵢ − eₐ)/√sizeᵢ for the smallest row a."""
    a, norms = sizes.argmin(), np.sqrt(sizes)
    return (K - K[a] - K[:, [a]] + K[a, a]) / norms / norms[:, None]


def _asymmetry_error(K: Matrix, i: int, j: int) -> InputError:
    return InputError(
        f"The Gram matrix is not symmetric: row {i}, column {j} holds {K[i, j]}, and row {j}, "
        f"column {i} holds {K[j, i]}. Correct the kernel, or use (K + K.T)/2."
    )


def _indefinite_error(K: Matrix) -> InputError:
    return InputError(
        f"The Gram matrix is indefinite: its smallest eigenvalue is {_min_eigenvalue(K):.3g}, "
        "so it fails Mercer's condition and the problem is not convex. If rounding is the "
        "cause, compute it in float64 from centred rows, or pass the rows and a named kernel. "
        "Otherwise it is no kernel: adding to its diagonal would solve another problem."
    )


def _least_diagonal(K: Matrix) -> float:
    """Return the size below which a diagonal entry is mostly rounding."""
    sizes = np.abs(K.diagonal())
    return SMALLEST_SHARE * float(
        np.median(sizes[sizes > 0]) if sizes.any() else np.abs(K).max() or 1
    )


def _at_unit_diagonal(K: Matrix) -> Matrix:
    """Return K scaled to a unit diagonal, so that a large row cannot hide a small row's fault."""
    norms = np.sqrt(np.maximum(np.abs(K.diagonal()), _least_diagonal(K)))
    return K / norms / norms[:, None]


def _worst_asymmetry(unit: Matrix, level: float) -> tuple[int, int] | None:
    """Return the (i, j) with the largest Kᵢⱼ − Kⱼᵢ, or None if that is within `level`."""
    difference = unit - unit.T
    worst = int(difference.argmax())
    return divmod(worst, len(unit)) if difference.flat[worst] > level else None


def _is_semidefinite(unit: Matrix, shift: float) -> bool:
    """Return whether the symmetric part plus shift·I has a Cholesky factor."""
    twice = unit + unit.T
    twice[np.diag_indices_from(twice)] += 2 * shift
    return not scipy.linalg.lapack.dpotrf(twice.T, lower=True, overwrite_a=True)[1]


def _float64_tolerance(K: Matrix) -> float:
    return 32 * EPS * max(len(K), 128)


def _min_eigenvalue(K: Matrix) -> float:
    return float(scipy.linalg.eigvalsh((K + K.T) / 2, subset_by_index=[0, 0])[0])
