"""The formulations: a machine on data or a model of your own, declared as a CVXPY problem."""

from svmqp.formulations.base import Formulation
from svmqp.formulations.dual import Dual
from svmqp.formulations.model import Model
from svmqp.formulations.primal import Primal
from svmqp.formulations.textbook import HardMarginPrimal, KernelDual, SoftMarginPrimal
from svmqp.machines.declaration import Plane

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
