"""scikit-learn estimators on top of `solve`."""

from svmqp.estimators.svm import SVC, SVR, NuSVC, NuSVR, OneClassSVM

__all__ = ["SVC", "SVR", "NuSVC", "NuSVR", "OneClassSVM"]
