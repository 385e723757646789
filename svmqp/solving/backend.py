"""Run a CVXPY problem through a solver. The quirks of CVXPY and OSQP stay in this file."""

from __future__ import annotations

import contextlib
import sys
import threading
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import cvxpy as cp
import numpy as np
import osqp
import scipy.sparse as sp

from svmqp.conic.form import StandardForm
from svmqp.formulations import Formulation
from svmqp.formulations.compilation import declare
from svmqp.machines.declaration import Declaration
from svmqp.solving.workspace import ROUGH, Workspace
from svmqp.support.arrays import Vector
from svmqp.support.errors import InputError
from svmqp.support.monitor import Monitor
from svmqp.support.threads import ProcessLock

OSQP_INTERRUPTED, SCS_INTERRUPTED = 10, -5  # both catch Ctrl-C themselves
TIME_LIMITS = {
    cp.OSQP: "time_limit",
    cp.CLARABEL: "time_limit",
    cp.HIGHS: "time_limit",
    cp.SCS: "time_limit_secs",
}
LEAST_SECONDS, MOST_SECONDS = 1e-3, 1e10  # the solvers reject a limit of zero, or of infinity
OSQP_NAN = 2143289344.0  # fills its answer where it has none

# Overlapping OSQP solves can leave the process deaf to Ctrl-C.
one_at_a_time = ProcessLock()
_workspace = Workspace()


@dataclass(frozen=True)
class SolverOutput:
    """What a solver returned, under the formulation's names."""

    values: dict[str, Any]
    multipliers: dict[str, Any]


@dataclass(frozen=True)
class Backend:
    name: str
    options: Mapping[str, Any]

    @classmethod
    def choose(cls, solver: Any, options: Any) -> Backend:
        name = solver.upper() if isinstance(solver, str) else solver
        if name != cp.OSQP and name not in _installed():
            raise InputError(f"solver must be one of {', '.join(_installed())}, not {solver!r}.")
        if not isinstance(options, Mapping | None):
            raise InputError(f"solver_options must be a dict, not {options!r}.")
        return cls(name, dict(options or {}))

    def guess(self, formulation: Formulation, monitor: Monitor) -> SolverOutput | None:
        """A rough answer, for refinement to start from."""
        qp, rows = formulation.lowered, formulation.instance.n
        if not self._is_plain_osqp or qp is None:
            return self.run(formulation.declaration, rows, monitor, rough=True)
        if (found := self._rough_osqp(qp, rows, monitor)) is None:
            return None
        x, y = found
        return SolverOutput(
            {k: x[at].reshape(formulation.variables[k].shape) for k, at in qp.variables.items()},
            {k: y[at].reshape(formulation.constraints[k].shape) for k, at in qp.rows.items()},
        )

    def run_standard(
        self, qp: StandardForm, monitor: Monitor, *, rough: bool
    ) -> tuple[Vector, Vector] | None:
        """x and y of a standard form. None if no numbers came back."""
        if self._is_plain_osqp and rough:
            packed = replace(qp, P=sp.csc_matrix(qp.P), A=sp.csc_matrix(qp.A))  # or OSQP warns
            return self._rough_osqp(packed, len(qp.u), monitor)
        if (answer := self.run(declare(qp), len(qp.u), monitor, rough=rough)) is None:
            return None
        return answer.values["x"], np.concatenate([np.zeros(0), *answer.multipliers.values()])

    @property
    def _is_plain_osqp(self) -> bool:
        return self.name == cp.OSQP and not self.options

    def _rough_osqp(
        self, qp: StandardForm, rows: int, monitor: Monitor
    ) -> tuple[Vector, Vector] | None:
        """Without CVXPY, whose compilation costs as much as these few iterations."""
        seconds = float(np.clip(monitor.seconds_left, LEAST_SECONDS, MOST_SECONDS))
        try:
            with one_at_a_time, contextlib.redirect_stdout(MutedInThisThread(sys.stdout)):
                raw = _workspace.run(qp, seconds)
        except osqp.OSQPException:
            raw = None
        if raw is not None:
            _count_iterations(raw, monitor)
        found = (
            raw is not None
            and np.isfinite(raw.x).all()
            and OSQP_NAN not in (*raw.x[:1], *raw.y[:1])
        )
        status = cp.OPTIMAL if found else "solver_error" if raw is None else raw.info.status
        monitor.record(
            self.name, rows, self.describe(raw, status) + ", out of time" * monitor.out_of_time
        )
        return (raw.x, raw.y) if found else None

    def run(
        self, declared: Declaration, rows: int, monitor: Monitor, *, rough: bool
    ) -> SolverOutput | None:
        """Solve the declared problem and record the stage. None if no numbers came back.

        CVXPY's own `solve` is avoided: it warns, keeps state on the problem, and hides Ctrl-C.
        """
        with one_at_a_time:
            data, chain, inverse = self.compile(declared)
            raw = self.call(data, chain, monitor, rough=rough)
        result = None if raw is None else chain.invert(raw, inverse)
        status = "solver_error" if result is None else result.status
        if result is not None and self.name != cp.OSQP:
            monitor.count_step(int(result.attr.get(cp.settings.NUM_ITERS) or 0))
        late = ", out of time" if monitor.out_of_time else ""
        monitor.record(self.name, rows, self.describe(raw, status) + late)
        if result is None or status not in cp.settings.SOLUTION_PRESENT:
            return None
        answer = _read_answer(declared, result)
        numbers = [*answer.values.values(), *answer.multipliers.values()]
        return answer if all(np.isfinite(value).all() for value in numbers) else None

    def compile(self, declared: Declaration) -> tuple[Any, Any, Any]:
        try:
            if self.name == cp.OSQP:
                return declared.for_osqp
            return declared.problem.get_problem_data(self.name, solver_opts=dict(self.options))
        except cp.SolverError as error:
            raise InputError(
                f"{self.name} cannot take this problem ({error}). Use OSQP."
            ) from error

    def call(self, data: Any, chain: Any, monitor: Monitor, rough: bool) -> Any:
        """The solver's own result, or None if it gave up."""
        options = dict(ROUGH if rough and self.name == cp.OSQP else {})
        if self.name in TIME_LIMITS and monitor.seconds_left < np.inf:
            options[TIME_LIMITS[self.name]] = max(monitor.seconds_left, LEAST_SECONDS)
        options |= self.options
        verbose = bool(options.pop("verbose", False))
        mute: Any = sys.stdout if verbose else MutedInThisThread(sys.stdout)
        try:
            with one_at_a_time, contextlib.redirect_stdout(mute):
                raw = chain.solver.solve_via_data(dict(data), False, verbose, options, {})
        except Exception as error:
            if self.options:
                raise InputError(
                    f"{self.name} rejected solver_options={self.options} ({error}). "
                    "Check their names and types against its manual."
                ) from error
            return None
        if self.name == cp.OSQP:
            _count_iterations(raw, monitor)
        elif self.name == cp.SCS and raw["info"]["status_val"] == SCS_INTERRUPTED:
            raise KeyboardInterrupt
        return raw

    def describe(self, raw: Any, status: str) -> str:
        if self.name != cp.OSQP or status not in cp.settings.SOLUTION_PRESENT:
            return f"reports {status!r}"
        residual = max(raw.info.prim_res, raw.info.dual_res)
        return f"reports {raw.info.status!r}, residual {residual:.1e}"


def _count_iterations(raw: Any, monitor: Monitor) -> None:
    if raw.info.status_val == OSQP_INTERRUPTED:
        raise KeyboardInterrupt
    monitor.count_step(raw.info.iter)


def _read_answer(declared: Declaration, result: Any) -> SolverOutput:
    """Name the numbers of a CVXPY result."""
    values = {
        name: np.reshape(result.primal_vars[variable.id], variable.shape, order="F")
        for name, variable in declared.unknowns.items()
    }
    multipliers = {
        name: np.reshape(result.dual_vars.get(constraint.id, np.nan), constraint.shape, order="F")
        for name, constraint in declared.constraints.items()
    }
    return SolverOutput(values, multipliers)


class MutedInThisThread:
    """OSQP prints even when told not to. Other threads keep their output."""

    def __init__(self, stream: Any) -> None:
        self._stream, self._thread = stream, threading.get_ident()

    def write(self, text: str) -> int:
        return len(text) if threading.get_ident() == self._thread else self._stream.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


@cache
def _installed() -> list[str]:
    return list(cp.installed_solvers())
