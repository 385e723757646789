"""Double-double kernels against decimal arithmetic."""

from decimal import Decimal, localcontext

import numpy as np
import pytest
from support import KERNELS, blobs

import svmqp
from svmqp.kernels.twofold import twofold_times


def in_decimals(kernel, x, z):
    x, z = (np.array([*map(Decimal, row)]) for row in (x, z))
    squared = ((x - z) ** 2).sum()
    if isinstance(kernel, svmqp.Polynomial):
        return (Decimal(kernel.gamma) * (x @ z) + Decimal(kernel.offset)) ** kernel.degree
    if isinstance(kernel, svmqp.Cauchy):
        return 1 / (1 + squared / Decimal(kernel.sigma) ** 2)
    distance = squared if isinstance(kernel, svmqp.Gaussian) else squared.sqrt()
    return (-Decimal(kernel.gamma) * distance).exp()


@pytest.mark.parametrize(
    "kernel", [*KERNELS[1:], svmqp.Gaussian(gamma=1e-9), svmqp.Gaussian(gamma=1e3)], ids=repr
)
def test_thirty_digits(kernel):
    A = blobs(300)[0] + 3
    B, coef = A[:2], np.array([[0.3, -0.7], [1e-18, 3e-18]])
    found = twofold_times(kernel, A, B, coef, lambda rows: None)
    with localcontext(prec=60):
        weights = [Decimal(high) + Decimal(low) for high, low in coef.T]
        for x, (high, low) in zip(A, found.T, strict=True):
            parts = [in_decimals(kernel, x, z) * w for z, w in zip(B, weights, strict=True)]
            error = abs(Decimal(high) + Decimal(low) - sum(parts))
            assert error <= Decimal("1e-30") * max(sum(map(abs, parts)), 1)
