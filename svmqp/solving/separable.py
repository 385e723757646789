"""Decide whether a hard margin exists."""

from __future__ import annotations

import math
from typing import Any

from svmqp.formulations import KernelDual
from svmqp.kernels import Radial
from svmqp.solving.driver import solve
from svmqp.support.errors import ConvergenceError, NotSeparableError
from svmqp.terms.check.separability import conflict_witness, separates


def is_separable(X: Any, y: Any, kernel: Any = None) -> bool:
    """Whether some plane in the kernel's feature space separates the classes.

    True rests on a plane and False on a proof. With neither, ConvergenceError is raised.
    """
    dual = KernelDual(X, y, math.inf, kernel=kernel)
    if isinstance(dual.kernel, Radial):
        return conflict_witness(dual.instance) is None
    try:
        solve(dual)
    except NotSeparableError:
        return False
    except ConvergenceError as error:
        if not separates(error.solution.evaluation):
            raise
    return True
