"""A test kit for the authors of SVM solvers. It does not need pytest."""

from svmqp.testing.case import Case, planted
from svmqp.testing.checks import assert_optimal, check_convergence, check_solver
from svmqp.testing.shrinking import shrink
from svmqp.testing.suite import cases

__all__ = [
    "Case",
    "assert_optimal",
    "cases",
    "check_convergence",
    "check_solver",
    "planted",
    "shrink",
]
