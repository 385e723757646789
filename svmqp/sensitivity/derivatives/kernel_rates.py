"""How φ, and with it f, moves with the kernel's parameters and with X, while β stays."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from svmqp.kernels import Cauchy, Gaussian, Laplacian, Polynomial, Precomputed
from svmqp.kernels.radial import squared_distances
from svmqp.optimality.evaluation import Evaluation
from svmqp.sensitivity.derivatives.motion import Motion
from svmqp.support.arrays import Matrix, Rows, Vector, dense, squared_norms

STRIP_ENTRIES = 2**20


class KernelRates:
    """δ(w·φ(z)) = φ(z)·`of_w` + `of_scores`(z), for a fixed `dual_coef`."""

    def __init__(self, answer: Evaluation, motion: Motion) -> None:
        self.answer, self.motion, self.kernel = answer, motion, answer.instance.kernel
        data, self.moves = answer.instance, bool(motion.kernel) or motion.X is not None
        # An offset that leaves 0 brings new features, which only K can describe.
        self.grows = "offset" in motion.kernel and not vars(self.kernel)["offset"]
        self._by_features = data.explicit and not self.grows
        self.of_w: Any = 0.0
        if self.moves and self._by_features:
            self.of_w = answer.dual_coef @ self._features(data.X, motion.X)

    def of_scores(self, Z: Rows, rates: Matrix | None) -> Vector:
        """On rows Z that move at these rates, or stay."""
        answer, X = self.answer, self.answer.instance.X
        if isinstance(self.kernel, Precomputed) and rates is not None:
            return rates @ answer.dual_coef
        if not self.moves or isinstance(self.kernel, Precomputed):
            return np.zeros(Z.shape[0])
        if self._by_features:
            return self._features(Z, rates) @ answer.w_features
        used = np.flatnonzero(answer.dual_coef)
        B = dense(X[used])
        dB = np.zeros_like(B) if self.motion.X is None else self.motion.X[used]
        found = []
        for rows in np.array_split(
            np.arange(Z.shape[0]), 1 + Z.shape[0] * max(B.shape) // STRIP_ENTRIES
        ):
            A = dense(Z[rows])
            dA = np.zeros_like(A) if rates is None else rates[rows]
            found.append(
                self._gram(A, dA, B, dB) @ answer.dual_coef[used] if len(used) else np.zeros(len(A))
            )
        return np.concatenate(found)

    def of_diagonal(self, Z: Rows, rates: Matrix | None) -> Vector:
        """δK(z, z)."""
        if isinstance(self.kernel, Precomputed) and rates is not None:
            return rates.diagonal()
        if not isinstance(self.kernel, Polynomial):
            return np.zeros(Z.shape[0])
        return self._of_power(
            squared_norms(Z), 0.0 if rates is None else 2 * (dense(Z) * rates).sum(axis=1)
        )

    def _rate(self, name: str) -> float:
        return self.motion.kernel.get(name, 0.0)

    def _of_power(self, inner: Any, inner_rate: Any) -> Any:
        """δ(γ·inner + offset)^degree."""
        kernel: Any = self.kernel
        base_rate = self._rate("gamma") * inner + kernel.gamma * inner_rate + self._rate("offset")
        return (
            kernel.degree
            * (kernel.gamma * inner + kernel.offset) ** (kernel.degree - 1)
            * base_rate
        )

    def _gram(self, A: Matrix, dA: Matrix, B: Matrix, dB: Matrix) -> Matrix:
        """δK(A, B)."""
        if isinstance(self.kernel, Polynomial):
            return self._of_power(A @ B.T, dA @ B.T + A @ dB.T)
        K, squares, a, b = (
            self.kernel.gram(A, B).block(),
            squared_distances(A, B),
            A - B[0],
            B - B[0],
        )
        apart = 2 * ((a * dA).sum(axis=1)[:, None] + (b * dB).sum(axis=1) - a @ dB.T - dA @ b.T)
        match self.kernel:  # `apart` is δ‖x − z‖²
            case Gaussian(gamma=gamma):
                return -K * (self._rate("gamma") * squares + gamma * apart)
            case Cauchy(sigma=sigma):
                return -K * K * (apart - 2 * squares * self._rate("sigma") / sigma) / sigma**2
            case Laplacian(gamma=gamma):  # rows that coincide part at the speed between them
                distance, speed = np.sqrt(squares), np.sqrt(squared_distances(dA, dB))
                parting = np.where(squares > 0, apart / (2 * distance), speed)
                return -K * (self._rate("gamma") * distance + gamma * parting)
        raise NotImplementedError(self.kernel)

    def _features(self, Z: Rows, rates: Matrix | None) -> Matrix:
        """δφ(z), by the product rule on the monomials of u = (√γ z, √offset)."""
        kernel: Any = self.kernel
        root, U = math.sqrt(kernel.gamma), dense(Z)
        dU = self._rate("gamma") / (2 * root) * U + (0.0 if rates is None else root * rates)
        U = root * U
        if kernel.offset:
            constant, ones = math.sqrt(kernel.offset), np.ones((len(U), 1))
            U, dU = (
                np.hstack([U, constant * ones]),
                np.hstack([dU, self._rate("offset") / (2 * constant) * ones]),
            )
        if kernel.degree == 1:
            return dU
        return np.column_stack(
            [
                math.sqrt(ways)
                * sum(
                    p * dU[:, j] * math.prod(U[:, k] ** (q - (k == j)) for k, q in powers.items())
                    for j, p in powers.items()
                )
                for powers, ways in kernel.expansion(Z.shape[1])
            ]
        )
