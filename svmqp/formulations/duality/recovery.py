"""Recover the primal's solution from the solution of its derived dual."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from svmqp.conic.check.point import QPPoint
from svmqp.conic.form import StandardForm
from svmqp.formulations.planes import multiplier_place, picking, without_cancellation
from svmqp.machines.declaration import Named

VALUE, MULTIPLIER = 0, 1


@dataclass(frozen=True, eq=False)
class Recovery:
    """The affine map (x, y) = matrix @ (the dual's values and multipliers, 1)."""

    parts: tuple[tuple[int, str, int], ...]
    """What the matrix takes, in order: VALUE or MULTIPLIER, its name and its size."""
    matrix: sp.csr_array
    squared: tuple[tuple[int, int], ...]
    """The start and stop in x of each variable, such as w, that the dual holds as a squared sum."""

    def primal_point(
        self, primal: StandardForm, values: Named, multipliers: Named, dual: QPPoint | None = None
    ) -> QPPoint:
        """Return the primal's point. A part that is not given counts as 0.

        With the `dual` point that the parts came from, w has all its digits even if Σαyx cancels.
        """
        given = ((values, multipliers)[kind].get(k, np.zeros(size)) for kind, k, size in self.parts)
        joined = np.concatenate([*(np.ravel(part, order="F") for part in given), [1.0]])
        found = self.matrix @ joined
        if dual is not None:
            sizes, curvature = abs(self.matrix) @ np.abs(joined), primal.P.diagonal()
            for at in (slice(*ends) for ends in self.squared):
                found[at] = without_cancellation(found[at], sizes[at], dual, curvature[at])
        return QPPoint(primal, found[: len(primal.q)], found[len(primal.q) :])

    def linear_map(self, dual: StandardForm) -> sp.csr_array:
        """Return the matrix that takes a change of the dual's (x, y) to that of the primal's."""
        places = [
            dual.variables[name] if kind == VALUE else multiplier_place(dual, name)
            for kind, name, _ in self.parts
        ]
        return self.matrix[:, :-1] @ picking(places, sum(dual.A.shape))
