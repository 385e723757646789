"""scikit-learn estimators on top of `solve`."""

from svmqp.estimators.any_machine import MachineClassifier, MachineRegressor
from svmqp.estimators.svm import SVC, SVR, NuSVC, NuSVR, OneClassSVM

__all__ = ["SVC", "SVR", "MachineClassifier", "MachineRegressor", "NuSVC", "NuSVR", "OneClassSVM"]
