"""A few iterations of OSQP on a standard form, as a first guess.

Setting OSQP up on a dense dual costs more than iterating. Another C changes only the bounds, so
the last setup is kept. Each run starts cold with a fixed ρ, and so never depends on an earlier one.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import osqp
import scipy.sparse as sp

from svmqp.conic.form import StandardForm

# OSQP only has to find the neighbourhood when refinement follows.
ROUGH = {"eps_abs": 1e-3, "eps_rel": 1e-3, "max_iter": 100, "polishing": False}
FOR_A_DUAL = {"max_iter": 40, "check_termination": 10, "adaptive_rho": 0, "rho": 0.5}
KEPT_ENTRIES = 2**18  # of P: some megabytes


class Workspace:
    """Only one thread may use it at a time."""

    def __init__(self) -> None:
        self._last: tuple[StandardForm, Any] | None = None

    def run(self, qp: StandardForm, seconds: float) -> Any:
        is_dual = qp.sign < 0
        if self._last is not None and _differ_in_bounds_only(self._last[0], qp):
            solver = self._last[1]
            solver.update(l=qp.l, u=qp.u)
        else:
            solver, options = osqp.OSQP(), ROUGH | (FOR_A_DUAL if is_dual else {})
            P = sp.triu(qp.P, format="csc")
            solver.setup(P, qp.q, qp.A, qp.l, qp.u, verbose=False, warm_starting=False, **options)
        self._last = (qp, solver) if is_dual and qp.P.nnz <= KEPT_ENTRIES else None
        solver.update_settings(time_limit=seconds)
        return solver.solve(raise_error=False)


def _differ_in_bounds_only(one: StandardForm, other: StandardForm) -> bool:
    def parts(qp: StandardForm) -> list[Any]:
        matrices = (getattr(M, k) for M in (qp.P, qp.A) for k in ("indptr", "indices", "data"))
        return [qp.q, qp.is_equality, *matrices]

    return all(map(np.array_equal, parts(one), parts(other)))
