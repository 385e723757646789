"""The fit without each row in turn: unchanged, updated on one factorisation, or solved again."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from typing import Any, cast

import numpy as np

from svmqp.formulations.side import MachineFormulation
from svmqp.problem.instance import Instance
from svmqp.results.solution import Solution, require_optimum
from svmqp.sensitivity.omission.result import LeaveOneOut
from svmqp.solving.driver import solve
from svmqp.support.arrays import with_rows
from svmqp.support.errors import ConvergenceError, InputError
from svmqp.support.progress import Progress
from svmqp.support.threads import one_blas_thread

BYTES_PER_ENTRY = 56.0  # K, the tableau, four blocks while it is made, and the exchanges
UNWEIGHTED = ("gram", "features", "diagonal")  # what an instance caches that no weight changes


def leave_one_out(solution: Solution, *, progress: bool | None = None) -> LeaveOneOut:
    """What n refits would give, each without one row and judged on that row.

    class_weight="balanced" is worked out on the rows of each fit. Every fit passes the check
    of `solve`, at the solution's `tol`.

    progress: None shows a bar on long runs in a terminal or notebook.
    """
    require_optimum(solution, "leave_one_out")
    data, fits = solution.evaluation.instance, _Fits(solution)
    decision, predictions, methods = np.empty(data.n), [], []
    with Progress(progress, "rows", data.n) as bar, one_blas_thread(), np.errstate(all="ignore"):
        for row in np.flatnonzero(data.included).tolist():
            _require_solvable(data, row)
        for row in range(data.n):
            fit, method = fits.without(row)
            decision[row] = fit.decision_values[row]
            predictions.append(None if fit.is_degenerate else fit.predictions(decision[[row]]))
            methods.append(method)
            bar.advance()
    return LeaveOneOut(solution, decision, predictions, np.array(methods), fits.has_memory)


class _Fits:
    def __init__(self, full: Solution) -> None:
        self.full, self.data = full, full.evaluation.instance
        terms = self.data.terms
        self.has_memory = BYTES_PER_ENTRY * len(terms) ** 2 <= self.data.memory_limit
        self.pins_b = not terms.constrained or terms.totals(full.evaluation.free).all()

    @cached_property
    def tableau(self) -> Any:
        from svmqp.sensitivity.omission.tableau import Tableau  # Numba is slow to import

        return Tableau(self.full.evaluation)

    def without(self, row: int) -> tuple[Solution, str]:
        """The verified optimum, and how it was found."""
        data, tol = _without(self.data, row), self.full.tol
        if not self.data.included[row] or self._is_unchanged(data):
            return self.full, "unchanged"
        formulation = cast(MachineFormulation, self.full.formulation).on(data)
        for answer in self.tableau.attempts(data) if self.has_memory else ():
            if (fit := Solution(formulation, answer, tol)).status == "optimal":
                return fit, "updated"
        try:
            return solve(formulation, tol=tol, start=self.full, progress=False), "refitted"
        except ConvergenceError as error:
            raise ConvergenceError(f"Without {self.data.row_name(row)}: {error}") from error

    def _is_unchanged(self, data: Instance) -> bool:
        """Whether the conditions that are left are among those that the full fit has met.

        Without a free term, even a row with β = 0 may be an end of b's interval.
        """
        old, new = self.data.terms, data.terms
        if not self.pins_b or self.full.evaluation.point.beta[~new.included].any():
            return False
        return np.array_equal(old.sums, new.sums) and not any(
            ((getattr(old, name) != getattr(new, name)) & new.included).any()
            for name in ("target", "lower", "upper", "ridge", "group")
        )


def _without(data: Instance, row: int) -> Instance:
    rest = replace(data, weights=with_rows(data.weights, np.array([row]), 0.0)).rebalanced()
    vars(rest).update({name: vars(data)[name] for name in UNWEIGHTED if name in vars(data)})
    return rest


def _require_solvable(data: Instance, row: int) -> None:
    start = f"leave_one_out cannot leave out {data.row_name(row)}"
    if data.classes is not None and (data.included & (data.y == data.y[row])).sum() == 1:
        label = data.classes.tolist()[int(data.y[row] > 0)]
        raise InputError(
            f"{start}: it is the only row of class {label!r} with any weight. "
            "Each class needs two rows."
        )
    if data.included.sum() == 1:
        raise InputError(f"{start}: it is the only row with any weight. Give two rows or more.")
    try:
        data.machine.validate(_without(data, row).sample)
    except InputError as error:
        raise InputError(f"{start}. Without it, {error}") from None
