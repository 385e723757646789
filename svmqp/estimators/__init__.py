"""scikit-learn estimators on top of `solve`."""

from svmqp.estimators.svc import SVC

__all__ = ["SVC"]
