"""The machines. Each is a loss with its parameters, for `svmqp.Primal` and `svmqp.Dual`."""

from svmqp.machines.c_svc import CSVC
from svmqp.machines.epsilon_svr import EpsilonSVR
from svmqp.machines.nu_svc import NuSVC
from svmqp.machines.one_class import OneClass

__all__ = ["CSVC", "EpsilonSVR", "NuSVC", "OneClass"]
