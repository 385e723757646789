"""scikit-learn estimators on top of `solve`."""

from svmqp.estimators.classifiers import SVC, NuSVC
from svmqp.estimators.one_class import OneClassSVM
from svmqp.estimators.regressors import SVR, NuSVR

__all__ = ["SVC", "SVR", "NuSVC", "NuSVR", "OneClassSVM"]
