"""A proposed answer to a machine's problem."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from svmqp.data import digits
from svmqp.data.predictor import Predictor
from svmqp.support.arrays import Matrix, Vector
from svmqp.support.extended import from_limbs, to_limbs
from svmqp.terms.instance import Instance


@dataclass(frozen=True, eq=False)
class Point:
    """A candidate primal and dual point, with f(x) = w·φ(x) + b. It need not be optimal."""

    beta: Vector
    b: Vector
    """Each group's multiplier, measured from `instance.origin`. The intercept is their mean."""
    w: Vector | None = None
    """Weights on `instance.features`. None means w = Σβₖφ(x_row(k))."""
    xi: Vector | None = None
    """A solver's own slack, for each term. None means the slack that f implies."""
    limbs: tuple[Matrix, Matrix] | None = None
    """β and b with more digits, as in `support.extended`. The fields above are then rounded."""

    def predictor(self, instance: Instance) -> Predictor:
        """Return the function f that this point defines, with all its digits."""
        coef_limbs = None
        if self.limbs is not None:
            beta, b = self.limbs
            with digits.working_precision(len(beta)):
                coef = instance.row_sums(np.array(from_limbs(beta)))
                coef_limbs = to_limbs([*coef, np.mean(from_limbs(b))], len(beta))
        return Predictor(
            data=instance,
            dual_coef=instance.row_sums(self.beta),
            b=float(self.b.mean()),
            w=self.w,
            coef_limbs=coef_limbs,
        )


def intercept(instance: Instance, b: Vector) -> float:
    """Return the b of f(x) = w·φ(x) + b, from the groups' multipliers."""
    return float(b.mean() + instance.origin)
