"""Kernels K(x, z) = φ(x)·φ(z), their Gram matrices and their feature maps."""

from svmqp.kernels.base import Kernel
from svmqp.kernels.given import Function, Precomputed, as_kernel, check_mercer
from svmqp.kernels.polynomial import Linear, Polynomial
from svmqp.kernels.radial import Cauchy, Gaussian, Laplacian, Radial

__all__ = [
    "Cauchy",
    "Function",
    "Gaussian",
    "Kernel",
    "Laplacian",
    "Linear",
    "Polynomial",
    "Precomputed",
    "Radial",
    "as_kernel",
    "check_mercer",
]
