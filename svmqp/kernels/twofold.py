"""Products with the Gram matrix in double-double arithmetic: about 100 bits, at compiled speed.

A number is a pair (high, low) of float64 that stands for their sum.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import TypeAlias

import numpy as np
from flint import arb

from svmqp.kernels.base import Kernel
from svmqp.kernels.polynomial import Polynomial
from svmqp.kernels.radial import Cauchy, Gaussian, Laplacian
from svmqp.support.arrays import TINY, Matrix, Vector
from svmqp.support.compiled import compiled, fma, inlined
from svmqp.support.extended import precision, to_limbs
from svmqp.support.threads import in_parallel

Pair: TypeAlias = tuple[float, float]

POLYNOMIAL, GAUSSIAN, LAPLACIAN, CAUCHY = range(4)
LANES = 256  # rows at a time: each loop runs across them, so that it vectorises
BATCH_ENTRIES = 2**24  # between two looks at the clock
TABLE_BITS = 12  # exp is tabulated at 2¹² points per octave, so that a short series suffices
OCTAVES = 800  # below 2⁻⁸⁰⁰, exp is taken as 0: low parts would be subnormal, and slow


def twofold_times(
    kernel: Kernel, A: Matrix, B: Matrix, coef: Matrix, tick: Callable[[int], None]
) -> Matrix:
    """Return K(A, B) @ coef. Both `coef` and the result have two rows, the high and the low.

    `tick` is told of each batch of rows, and may raise to stop the work.
    """
    code, scale, offset, degree = _parameters(kernel)
    out, tables = np.empty((2, len(A))), _tables()
    B, coef = np.array(B, order="C"), np.array(coef, order="C")

    def work(start: int) -> None:
        lanes = np.array(A[start : start + LANES].T, order="C")
        found = _times(code, scale, offset, degree, lanes, B, coef, *tables)
        out[:, start : start + LANES] = found

    starts, batch = range(0, len(A), LANES), 2 * (1 + BATCH_ENTRIES // (2 * LANES * len(B)))
    for first in range(0, len(starts), batch):
        in_parallel(work, starts[first : first + batch])
        tick(LANES * len(starts[first : first + batch]))
    return out


def _parameters(kernel: Kernel) -> tuple[int, float, float, int]:
    """Return the kernel as plain numbers for Numba: its code, γ or σ, offset and degree."""
    match kernel:
        case Polynomial():
            return POLYNOMIAL, kernel.gamma, kernel.offset, kernel.degree
        case Gaussian():
            return GAUSSIAN, kernel.gamma, 0.0, 0
        case Laplacian():
            return LAPLACIAN, kernel.gamma, 0.0, 0
        case Cauchy():
            return CAUCHY, kernel.sigma, 0.0, 0
    raise NotImplementedError(kernel)


@cache
def _tables() -> tuple[Matrix, Vector, tuple[float, ...]]:
    """Return the tables for exp: 2^(−j/2¹²) by j, 2^(−k) by k, and ln 2/2¹² in three limbs."""
    with precision(256):
        step = arb(2).log() / 2**TABLE_BITS
        fine = to_limbs(((-j * step).exp() for j in range(2**TABLE_BITS)), 2)
        coarse = np.append(np.ldexp(1.0, -np.arange(OCTAVES)), 0.0)
        return fine, coarse, tuple(to_limbs([step], 3).ravel().tolist())


@inlined
def _two_sum(a: float, b: float) -> Pair:
    """Return the rounded a + b and its exact rounding error (Knuth)."""
    total = a + b
    part = total - a
    return total, (a - (total - part)) + (b - part)


@inlined
def _fast_two_sum(high: float, low: float) -> Pair:
    """Return `_two_sum` in fewer operations, for |high| ≥ |low| (Dekker)."""
    total = high + low
    return total, low - (total - high)


@inlined
def _add(a: Pair, b: Pair) -> Pair:
    high, low = _two_sum(a[0], b[0])
    return _two_sum(high, low + (a[1] + b[1]))


@inlined
def _multiply(a: Pair, b: Pair) -> Pair:
    high = a[0] * b[0]
    return _fast_two_sum(high, fma(a[0], b[1], fma(a[1], b[0], fma(a[0], b[0], -high))))


@inlined
def _divide(a: Pair, b: Pair) -> Pair:
    high = a[0] / b[0]
    return _fast_two_sum(high, _add(a, _multiply(b, (-high, 0.0)))[0] / b[0])


@inlined
def _root(a: Pair) -> Pair:
    high = np.sqrt(a[0])
    return _fast_two_sum(high, (fma(-high, high, a[0]) + a[1]) / (2 * high + TINY))


@inlined
def _reduced_exp(x: Pair, step: tuple[float, ...]) -> tuple[float, float, float]:
    """Return exp(r) as high and low, and the integer count, where −x = r − count·step."""
    end = (OCTAVES << TABLE_BITS) * step[0]
    high, low = x if x[0] < end else (end, 0.0)  # also for the NaN that an overflow leaves
    count = np.rint(high / step[0])
    r = _add(_multiply((count, 0.0), (step[0], 0.0)), (-high, 0.0))
    r = _add(_add(r, (-low, count * step[2])), _multiply((count, 0.0), (step[1], 0.0)))
    # 6·exp(r), whose series has whole coefficients as far as pairs are needed
    tail = r[0] * (1 / 4 + r[0] * (1 / 20 + r[0] * (1 / 120 + r[0] / 840)))
    series = _add(_multiply(_fast_two_sum(1.0, tail), r), (3.0, 0.0))
    series = _add(_multiply(series, r), (6.0, 0.0))
    series = _add(_multiply(series, r), (6.0, 0.0))
    high, low = _multiply(series, (1 / 6, 2.0**-54 / 6))
    return high, low, count


@compiled()
def _times(
    code: int,
    scale: float,
    offset: float,
    degree: int,
    lanes: Matrix,
    B: Matrix,
    coef: Matrix,
    fine: Matrix,
    coarse: Vector,
    step: tuple[float, ...],
) -> Matrix:
    """Return K(A, B) @ coef for a few rows of A, which are the columns of `lanes`."""
    width, count = lanes.shape
    high, low, out = np.empty(count), np.empty(count), np.zeros((2, count))
    base_high, base_low = np.empty(count), np.empty(count)
    for j in range(len(B)):
        high[:], low[:] = 0.0, 0.0
        for column in range(width):
            z, x = B[j, column], lanes[column]
            if code == POLYNOMIAL:
                for i in range(count):
                    high[i], low[i] = _add((high[i], low[i]), _multiply((x[i], 0.0), (z, 0.0)))
            else:
                for i in range(count):  # the squares are positive, so the lows can wait
                    difference, rest = _two_sum(x[i], -z)
                    square = difference * difference
                    high[i], carry = _two_sum(high[i], square)
                    low[i] += carry + fma(
                        2 * difference, rest, fma(difference, difference, -square)
                    )
        if code == POLYNOMIAL:
            for i in range(count):
                base = _add(_multiply((high[i], low[i]), (scale, 0.0)), (offset, 0.0))
                base_high[i], base_low[i] = high[i], low[i] = base
            for _ in range(degree - 1):
                for i in range(count):
                    high[i], low[i] = _multiply((high[i], low[i]), (base_high[i], base_low[i]))
        elif code == CAUCHY:
            sigma_squared = _multiply((scale, 0.0), (scale, 0.0))
            for i in range(count):
                high[i], low[i] = _divide(sigma_squared, _add(sigma_squared, (high[i], low[i])))
        else:
            if code == LAPLACIAN:
                for i in range(count):
                    high[i], low[i] = _root(_fast_two_sum(high[i], low[i]))
            for i in range(count):
                exponent = _multiply((high[i], low[i]), (scale, 0.0))
                high[i], low[i], base_high[i] = _reduced_exp(exponent, step)
            for i in range(count):  # looking up is a loop of its own, as it does not vectorise
                place = np.uint64(base_high[i])
                within = place & np.uint64(2**TABLE_BITS - 1)
                octave = coarse[place >> np.uint64(TABLE_BITS)]
                base_high[i], base_low[i] = fine[0, within] * octave, fine[1, within] * octave
            for i in range(count):
                high[i], low[i] = _multiply((high[i], low[i]), (base_high[i], base_low[i]))
        weight = coef[0, j], coef[1, j]
        for i in range(count):
            term = _multiply((high[i], low[i]), weight)
            out[0, i], out[1, i] = _add((out[0, i], out[1, i]), term)
    return out
