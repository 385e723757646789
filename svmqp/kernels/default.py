"""The kernel that goes with X."""

from __future__ import annotations

from typing import Any

from svmqp.kernels import Kernel, Linear, Precomputed, as_kernel
from svmqp.support.errors import InputError
from svmqp.support.numbering import KernelValues


def kernel_for(X: Any, kernel: Any) -> Kernel:
    """Linear unless one is given, or X was read from a file of kernel values."""
    if not isinstance(X, KernelValues):
        return Linear() if kernel is None else as_kernel(kernel)
    if kernel is not None and not isinstance(as_kernel(kernel), Precomputed):
        raise InputError(
            "The data file holds precomputed kernel values, to which no other kernel applies. "
            "Choose the precomputed kernel, or read them as features with --zero-based "
            "(zero_based=True in Python)."
        )
    return Precomputed() if kernel is None else as_kernel(kernel)
