"""The kernels of LIBSVM's model files, with those that can predict but cannot be solved with."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from svmqp.kernels import Kernel, Precomputed
from svmqp.kernels.gram import Gram, compact
from svmqp.kernels.radial import squared_distances
from svmqp.oracle.foreign.settings import libsvm_kernel
from svmqp.support.arrays import Matrix, Rows, dense
from svmqp.support.errors import InputError

PARAMETERS = {
    "linear": (),
    "polynomial": ("degree", "gamma", "coef0"),
    "rbf": ("gamma",),
    "sigmoid": ("gamma", "coef0"),
    "precomputed": (),
}


@dataclass(frozen=True)
class PredictionKernel(Kernel):
    """One of LIBSVM's formulas at any parameters, where it need not be positive semidefinite."""

    kernel_type: str
    gamma: float
    degree: int
    coef0: float

    def gram(self, A: Rows, B: Rows) -> Gram:
        return Gram(*compact(A, B), self._evaluate)

    def _evaluate(self, A: Rows, B: Rows) -> Matrix:
        if self.kernel_type == "rbf":
            return np.exp(-self.gamma * squared_distances(A, B))
        base = self.gamma * dense(A @ B.T) + self.coef0
        # LIBSVM's power is 1 at any degree below 1.
        return np.tanh(base) if self.kernel_type == "sigmoid" else base ** max(self.degree, 0)

    def validate(self, X: Rows) -> None:
        raise InputError(
            f"This {self.kernel_type} kernel can predict, but svmqp cannot solve or audit with it. "
            "Train with a linear, polynomial or RBF kernel with gamma > 0, coef0 ≥ 0 and "
            "degree ≥ 1, which make it positive semidefinite."
        )


def file_kernel(
    kernel_type: str, gamma: float = 1.0, degree: float = 1, coef0: float = 0.0
) -> Kernel:
    """The kernel that a model file states: one that svmqp solves with, wherever there is one."""
    try:
        return libsvm_kernel(kernel_type, gamma, int(degree), coef0) or Precomputed()
    except InputError:
        return PredictionKernel(kernel_type, gamma, int(degree), coef0)
