"""Run OSQP, or another of CVXPY's solvers, on a standard form. Their quirks stay in this file."""

from __future__ import annotations

import contextlib
import sys
import threading
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, TextIO

import cvxpy as cp
import numpy as np
import osqp
import scipy.sparse as sp

from svmqp.conic.check.point import QPPoint
from svmqp.conic.cones import Power
from svmqp.conic.form import StandardForm
from svmqp.formulations.compilation import declare
from svmqp.support.errors import InputError
from svmqp.support.monitor import Monitor
from svmqp.support.threads import ProcessLock

# What CVXPY's own `problem.solve` asks of OSQP.
CVXPY_DEFAULTS = {"eps_abs": 1e-5, "eps_rel": 1e-5, "max_iter": 10_000, "polishing": True}
# Before polishing, OSQP's own tolerance is enough. On scaled data it gets there in some hundred
# iterations; on unscaled data it may never do so, and more of them would only waste time.
BEFORE_POLISHING = {"eps_abs": 1e-3, "eps_rel": 1e-3, "max_iter": 2000, "polishing": False}

TIME_LIMITS = {
    cp.OSQP: "time_limit",
    cp.CLARABEL: "time_limit",
    cp.HIGHS: "time_limit",
    cp.SCS: "time_limit_secs",
}
LEAST_SECONDS = 1e-3  # the solvers reject a limit of zero
OSQP_INTERRUPTED, SCS_INTERRUPTED = 10, -5  # both catch Ctrl-C themselves
OSQP_NAN = 2143289344.0  # fills its answer where it has none

_one_at_a_time = ProcessLock()  # overlapping OSQP solves can leave the process deaf to Ctrl-C


@dataclass(frozen=True)
class Backend:
    """A solver's name in CVXPY, and the options that the caller gave it."""

    name: str
    options: Mapping[str, Any]

    @classmethod
    def choose(cls, solver: object, options: object) -> Backend:
        name = solver.upper() if isinstance(solver, str) else solver
        if name != cp.OSQP and name not in _installed():
            raise InputError(f"solver must be one of {', '.join(_installed())}, not {solver!r}.")
        if not isinstance(options, Mapping | None):
            raise InputError(f"solver_options must be a dict, not {options!r}.")
        return cls(str(name), dict(options or {}))

    @property
    def is_default(self) -> bool:
        return self.name == cp.OSQP and not self.options

    def solve(
        self, qp: StandardForm, rows: int, monitor: Monitor, *, to_polish: bool
    ) -> QPPoint | None:
        """Return the solver's answer, or None if it gave no numbers, and record the stage."""
        if qp.cones and self.is_default:
            return Backend(cp.CLARABEL, {}).solve(qp, rows, monitor, to_polish=to_polish)
        if self.name == cp.OSQP:
            qp.require_qp("OSQP", "Leave solver_options out, or give them to solver='CLARABEL'")
        options: dict[str, Any] = {"verbose": False}
        if self.name == cp.OSQP:
            options |= BEFORE_POLISHING if to_polish else CVXPY_DEFAULTS
        if self.name in TIME_LIMITS and monitor.seconds_left < np.inf:
            options[TIME_LIMITS[self.name]] = max(monitor.seconds_left, LEAST_SECONDS)
        run = self._run_osqp if self.name == cp.OSQP else self._run_through_cvxpy
        answer, outcome = run(qp, options | dict(self.options), monitor)
        if answer is not None and not (np.isfinite(answer.x).all() and np.isfinite(answer.y).all()):
            answer = None
        monitor.record(
            self.name, rows, f"{outcome}, out of time" if monitor.out_of_time else outcome
        )
        return answer

    def _run_osqp(
        self, qp: StandardForm, options: dict[str, Any], monitor: Monitor
    ) -> tuple[QPPoint | None, str]:
        result = None
        with self._running(options["verbose"]):
            solver = osqp.OSQP()
            P, A = sp.csc_matrix(sp.triu(qp.P, format="csc")), sp.csc_matrix(qp.A)
            solver.setup(P, qp.q, A, qp.l, qp.u, **options)
            result = solver.solve(raise_error=False)
        if result is None:
            return None, "reports 'solver_error'"
        info = result.info
        if info.status_val == OSQP_INTERRUPTED:
            raise KeyboardInterrupt
        monitor.count_step(info.iter)
        if OSQP_NAN in (*result.x[:1], *result.y[:1]):
            return None, f"reports {info.status!r}"
        outcome = f"reports {info.status!r}, residual {max(info.prim_res, info.dual_res):.1e}"
        return QPPoint(qp, result.x, result.y), outcome

    def _run_through_cvxpy(
        self, qp: StandardForm, options: dict[str, Any], monitor: Monitor
    ) -> tuple[QPPoint | None, str]:
        """CVXPY's own `solve` is avoided, since it warns and hides Ctrl-C."""
        declared, verbose, raw = declare(qp), bool(options.pop("verbose")), None
        try:
            with _one_at_a_time:
                compiled = declared.problem.get_problem_data(self.name, solver_opts=dict(options))
        except cp.SolverError as error:
            raise InputError(
                f"{self.name} cannot take this problem ({error}). Leave solver out."
            ) from error
        data, chain, inverse = compiled
        with self._running(verbose):
            raw = chain.solver.solve_via_data(data, False, verbose, options, {})
        if raw is None:
            return None, "reports 'solver_error'"
        if self.name == cp.SCS and raw["info"]["status_val"] == SCS_INTERRUPTED:
            raise KeyboardInterrupt
        result = chain.invert(raw, inverse)
        monitor.count_step(int(result.attr.get(cp.settings.NUM_ITERS) or 0))
        if result.status not in cp.settings.SOLUTION_PRESENT:
            return None, f"reports {result.status!r}"
        y = np.zeros(len(qp.u))
        for name, rows in (("equal", qp.is_equality), ("below", qp.is_inequality)):
            if rows.any():
                y[rows] = result.dual_vars.get(declared.constraints[name].id, np.nan)
        for k, cone in enumerate(qp.cones):
            found = result.dual_vars[declared.constraints[f"cone_{k}"].id]
            found = np.transpose(found) if isinstance(cone, Power) else found
            y[cone.rows] = np.reshape(found, cone.rows.shape)
        x = np.ravel(result.primal_vars[declared.variables["x"].id])
        return QPPoint(qp, x, y), f"reports {result.status!r}"

    @contextlib.contextmanager
    def _running(self, verbose: bool) -> Iterator[None]:
        """Run a solver. If it raises, that ends the block, and only bad options are an error."""
        try:
            with exclusively(muted=not verbose):
                yield
        except Exception as error:
            if self.options:
                raise InputError(
                    f"{self.name} rejected solver_options={self.options} ({error}). "
                    "Check their names and types against its manual."
                ) from error


@contextlib.contextmanager
def exclusively(muted: bool = True) -> Iterator[None]:
    """Let one solver run at a time, and hide what it prints: OSQP does so even when told not to."""
    with _one_at_a_time:
        stream: Any = _MutedInThisThread(sys.stdout) if muted else sys.stdout
        with contextlib.redirect_stdout(stream):
            yield


class _MutedInThisThread:
    """A stream that drops what this thread writes. Other threads keep their output."""

    def __init__(self, stream: TextIO) -> None:
        self._stream, self._thread = stream, threading.get_ident()

    def write(self, text: str) -> int:
        return len(text) if threading.get_ident() == self._thread else self._stream.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


@cache
def _installed() -> list[str]:
    return list(cp.installed_solvers())
