"""Numbers with more digits than float64: balls to compute with, and limbs to keep.

A vector's limbs are rows of float64 that add up to it exactly. The first is its rounded value.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from typing import Any

import numpy as np
from flint import arb, ctx, fmpq

from svmqp.support.arrays import Matrix, Vector
from svmqp.support.threads import ProcessLock

LIMB_BITS = 53

_lock = ProcessLock()  # FLINT's precision is shared by all threads


@contextmanager
def precision(bits: int) -> Iterator[None]:
    """Set the bits of ball arithmetic within the block. Other threads wait to set theirs."""
    with _lock, ctx.workprec(bits):
        yield


def to_limbs(values: Iterable[Any], count: int) -> Matrix:
    """Return `count` limbs of each ball's midpoint. Call it at the balls' own precision."""
    rest, limbs = [arb(value).mid() for value in values], []
    for _ in range(count):
        limbs.append([float(value) for value in rest])
        rest = [(value - part).mid() for value, part in zip(rest, limbs[-1], strict=True)]
    return np.array(limbs).reshape(count, len(rest))


def from_limbs(limbs: Matrix) -> list[arb]:
    """Return the sums of the limbs as balls, at the current precision."""
    return [sum(parts, arb()) for parts in np.atleast_2d(limbs).T.tolist()]


def rounded(values: Iterable[Any]) -> Vector:
    return np.array([float(value) for value in values])


def rational(value: Any) -> fmpq:
    """Return a float or a Fraction as an exact FLINT rational."""
    return fmpq(*(value if isinstance(value, Fraction) else float(value)).as_integer_ratio())
