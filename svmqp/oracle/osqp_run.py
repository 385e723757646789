"""The iterates of one run of OSQP.

Between solves OSQP keeps x, z and y, so a run can be taken in pieces. But each piece counts its
iterations from 1, and that count decides when ρ is updated. So the updates are made from here, by
OSQP's own estimate and rule, and the last iterate is checked against a run made in one piece.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import osqp
import scipy.sparse as sp

from svmqp.conic.check.point import QPPoint
from svmqp.conic.form import StandardForm
from svmqp.solving.backend import OSQP_INTERRUPTED, OSQP_NAN, exclusively
from svmqp.support.errors import InputError, NotApplicableError

AS_IN_CVXPY = {"eps_abs": 1e-5, "eps_rel": 1e-5, "max_iter": 10_000}
NEVER = 1e-300  # a tolerance that is not met; OSQP rejects 0
ENDLESS = dict.fromkeys(("eps_abs", "eps_rel", "eps_prim_inf", "eps_dual_inf"), NEVER)
RHO_RANGE = 1e-6, 1e6  # OSQP clips ρ to this
MOST_ITERATIONS = 2**31 - 1  # OSQP counts in 32 bits
UNTRACEABLE = {
    "polishing": "polishing is not an iteration. solve(refine=False) gives the polished point",
    "polish": "polishing is not an iteration. solve(refine=False) gives the polished point",
    "time_limit": "a run that the clock ends cannot be repeated. Give iterations",
    "verbose": "the trace is the log. Use its to_frame()",
}


class OSQPRun:
    """A run of OSQP from a cold start, until it stops by itself or for exactly `iterations`."""

    def __init__(self, qp: StandardForm, options: Mapping[str, Any], iterations: int | None):
        _require_traceable(options, iterations)
        defaults = AS_IN_CVXPY if iterations is None else ENDLESS | {"max_iter": iterations}
        self._qp = qp
        self._options = defaults | {k: v for k, v in options.items() if k not in UNTRACEABLE}
        whole = self._set_up({})
        self._settings, self._last = whole.settings, _solve(whole)
        self.length: int = self._last.info.iter
        self.status: str = self._last.info.status

    def points(self, wanted: Iterable[int]) -> Iterator[tuple[int, float, QPPoint]]:
        """Yield (number, seconds, iterate) for the `wanted` numbers, from 1, and for the last.

        The seconds are those of the run in one piece: its setup, and an equal share for each step.
        """
        settings, kept, whole = self._settings, {*wanted, self.length}, self._last.info
        solver = self._set_up(
            ENDLESS | {"adaptive_rho": 0, "check_termination": 0, "warm_starting": True}
        )
        rho, factor = float(np.clip(settings.rho, *RHO_RANGE)), settings.adaptive_rho_tolerance
        interval = settings.adaptive_rho_interval
        updates = range(interval, self.length, interval) if settings.adaptive_rho else range(0)
        done = 0
        for stop in sorted({*kept, *updates}):
            solver.update_settings(max_iter=stop - done)
            result, done = _solve(solver), stop
            estimate = result.info.rho_estimate
            if stop in updates and not rho / factor <= estimate <= rho * factor:
                solver.update_settings(rho=(rho := estimate))
            if stop == self.length:
                self._require_same_end(result)
            if stop in kept:
                seconds = whole.setup_time + whole.solve_time * stop / self.length
                yield stop, seconds, QPPoint(self._qp, np.array(result.x), np.array(result.y))

    def _set_up(self, changes: Mapping[str, Any]) -> osqp.OSQP:
        """Return a new solver with the run's options, and these `changes` to them."""
        qp, solver = self._qp, osqp.OSQP()
        P, A = sp.csc_matrix(sp.triu(qp.P)), sp.csc_matrix(qp.A)
        options = {**self._options, **changes, "polishing": False, "verbose": False}
        try:
            with exclusively():
                solver.setup(P, qp.q, A, qp.l, qp.u, **options)
        except (osqp.OSQPException, TypeError, ValueError) as error:
            cause = "one has the wrong type" if isinstance(error, TypeError) else error
            raise InputError(
                f"OSQP rejected this problem with the options {self._options} ({cause}). Check "
                "their names and types against its manual, and the scale of the data."
            ) from error
        return solver

    def _require_same_end(self, result: Any) -> None:
        """Raise NotApplicableError unless the run in pieces ended where the whole run did."""
        withheld = OSQP_NAN in self._last.x[:1]  # when it claims that there is no optimum
        ends = (np.concatenate([end.x, end.y]) for end in (result, self._last))
        if not withheld and not np.array_equal(next(ends), next(ends), equal_nan=True):
            raise NotApplicableError(
                f"OSQP {osqp.__version__} does not repeat its run step by step with the options "
                f"{self._options}, so its iterates cannot be shown. Try adaptive_rho=0."
            )


def _require_traceable(options: Mapping[str, Any], iterations: int | None) -> None:
    """Raise InputError for options under which a run cannot be repeated in pieces."""
    for name, reason in UNTRACEABLE.items():
        if options.get(name):
            raise InputError(f"trace does not take the option {name}: {reason}.")
    if options.get("adaptive_rho", 1) not in (0, 1) or options.get("adaptive_rho_interval") == 0:
        raise InputError(
            "trace needs ρ fixed (adaptive_rho=0), or updated after a stated number of iterations "
            "(adaptive_rho=1, with adaptive_rho_interval above 0)."
        )
    if iterations is not None and "max_iter" in options:
        raise InputError("Give iterations or the option max_iter, not both.")
    if iterations is not None and iterations > MOST_ITERATIONS:
        raise InputError(f"iterations must be at most {MOST_ITERATIONS:,}.")


def _solve(solver: osqp.OSQP) -> Any:
    with exclusively():
        result = solver.solve(raise_error=False)
    if result.info.status_val == OSQP_INTERRUPTED:
        raise KeyboardInterrupt
    return result
