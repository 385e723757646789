"""Decide whether a hard margin exists."""

from __future__ import annotations

import math
from typing import Any

from svmqp.formulations import KernelDual
from svmqp.solving.driver import solve
from svmqp.support.errors import ConvergenceError, NotSeparableError
from svmqp.terms.check.separability import conflict_witness, separates


def is_separable(X: Any, y: Any, kernel: Any = None) -> bool:
    """Return whether some plane in the kernel's feature space separates the two classes.

    True rests on such a plane, and False on a proof that there is none.

    Args:
        X: The rows.
        y: One of two labels for each row.
        kernel: A kernel or a function K(A, B). The default is linear.

    Raises:
        ConvergenceError: If neither a plane nor a proof is found.
    """
    dual = KernelDual(X, y, math.inf, kernel=kernel)
    if dual.kernel.is_strictly_positive:
        return conflict_witness(dual.instance) is None
    try:
        solve(dual)
    except NotSeparableError:
        return False
    except ConvergenceError as error:
        if not separates(error.solution.evaluation):
            raise
    return True
