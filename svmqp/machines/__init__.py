"""The machines, for `svmqp.Primal` and `svmqp.Dual`, and the pieces for writing your own."""

from svmqp.machines.base import Classifier, Detector, Machine, Multiclass, Regressor, Term
from svmqp.machines.c_svc import CSVC
from svmqp.machines.declaration import Declaration
from svmqp.machines.epsilon_svr import EpsilonSVR
from svmqp.machines.huber_hinge import HuberHinge
from svmqp.machines.least_squares import LeastSquares
from svmqp.machines.nu_svc import NuSVC
from svmqp.machines.nu_svr import NuSVR
from svmqp.machines.one_class import OneClass
from svmqp.machines.quantile import QuantileRegression
from svmqp.machines.svdd import SVDD

__all__ = [
    "CSVC",
    "SVDD",
    "Classifier",
    "Declaration",
    "Detector",
    "EpsilonSVR",
    "HuberHinge",
    "LeastSquares",
    "Multiclass",
    "NuSVC",
    "NuSVR",
    "OneClass",
    "QuantileRegression",
    "Regressor",
    "Term",
]

_TASKS = (Classifier, Regressor, Detector)
BUILT_IN: dict[str, type[Machine]] = {
    name: kind for name in __all__ if (kind := globals()[name]).__base__ in _TASKS
}
