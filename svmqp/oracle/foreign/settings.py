"""The problem that a fitted model's settings state."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from svmqp.kernels import Gaussian, Kernel, Linear, Polynomial
from svmqp.problem.machine import Machine
from svmqp.support.arrays import Vector
from svmqp.support.errors import InputError


@dataclass(frozen=True)
class ModelSettings:
    """minimise l2·½‖w‖² + l1·‖w‖₁ + the machine's loss."""

    machine: Machine
    kernel: Kernel = field(default_factory=Linear)
    intercept: str = "free"
    intercept_scaling: float = 1.0
    """With a penalized intercept, b over this is one more weight."""
    l2: float = 1.0
    l1: float = 0.0
    class_factors: Callable[[Any, Vector], Vector] | None = None
    """Each class's factor on C, from the rows' labels and sample weights."""
    split: Literal["pairs", "rest", "joint"] = "pairs"
    """How it treats more than two classes."""
    keeps_numbers: bool = True
    """Whether the machine's C, ε or ν are the model's. A file has none."""
    takes_sample_weight: bool = True
    hides_class_weight: bool = False
    """Class weights were set, and the model does not keep their values."""
    unmodelled: Mapping[str, str] = field(default_factory=dict)
    """Settings that make it another problem than this record states, and why."""
    unknown: tuple[str, ...] = ()
    """Parameters of which we do not know what they do."""
    notes: Mapping[str, str] = field(default_factory=dict)
    """Settings that leave the problem alone, though one might think otherwise."""

    @property
    def is_plain(self) -> bool:
        """Whether the penalty is a machine's own, ½‖w‖²."""
        return (self.l2, self.l1) == (1, 0)

    def factors(self, labels: Any, weights: Vector, count: int) -> Vector:
        return np.ones(count) if self.class_factors is None else self.class_factors(labels, weights)


def libsvm_kernel(name: Any, gamma: float, degree: int, coef0: float) -> Kernel | None:
    """Ours for one of LIBSVM's named kernels; None for a user's own."""
    if name == "sigmoid":
        raise InputError("The sigmoid kernel is not positive semidefinite. Use another kernel.")
    if name in ("poly", "polynomial"):
        if coef0 < 0 or degree < 1:
            raise InputError(
                f"svmqp's polynomial kernel needs coef0 ≥ 0 and degree ≥ 1, which make it "
                f"positive semidefinite, not coef0={coef0:g} and degree={degree:g}. Use such."
            )
        return Polynomial(degree, gamma=gamma, offset=coef0)
    return Linear() if name == "linear" else Gaussian(gamma=gamma) if name == "rbf" else None
