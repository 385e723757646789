"""The formulations: a machine on data or a model of your own, declared as a CVXPY problem."""

from svmqp.formulations.base import Formulation
from svmqp.formulations.dual import Dual
from svmqp.formulations.hard_margin import HardMarginPrimal
from svmqp.formulations.kernel_dual import KernelDual
from svmqp.formulations.model import Model
from svmqp.formulations.plane import Plane
from svmqp.formulations.primal import Primal
from svmqp.formulations.soft_margin import SoftMarginPrimal

__all__ = [
    "Dual",
    "Formulation",
    "HardMarginPrimal",
    "KernelDual",
    "Model",
    "Plane",
    "Primal",
    "SoftMarginPrimal",
]
