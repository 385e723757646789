"""The formulations: a machine on data, declared as a CVXPY problem."""

from svmqp.formulations.base import Formulation
from svmqp.formulations.dual import Dual
from svmqp.formulations.hard_margin import HardMarginPrimal
from svmqp.formulations.kernel_dual import KernelDual
from svmqp.formulations.primal import Primal
from svmqp.formulations.soft_margin import SoftMarginPrimal

__all__ = ["Dual", "Formulation", "HardMarginPrimal", "KernelDual", "Primal", "SoftMarginPrimal"]
