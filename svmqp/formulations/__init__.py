"""The formulations: the only place where CVXPY problems are declared."""

from svmqp.formulations.base import Formulation
from svmqp.formulations.hard_margin import HardMarginPrimal
from svmqp.formulations.kernel_dual import KernelDual
from svmqp.formulations.soft_margin import SoftMarginPrimal

__all__ = ["Formulation", "HardMarginPrimal", "KernelDual", "SoftMarginPrimal"]
