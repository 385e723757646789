"""The fit without each row in turn: unchanged, updated on one factorisation, or solved again."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from svmqp.formulations.machine_formulation import MachineFormulation
from svmqp.machines.base import Detector
from svmqp.solving.answers import TermsAnswer
from svmqp.solving.driver import solve
from svmqp.solving.solution import Solution, require_optimum
from svmqp.support.arrays import Vector, read_only, with_rows
from svmqp.support.errors import ConvergenceError, InputError, NotApplicableError
from svmqp.support.monitor import Progress
from svmqp.support.report import Report, Reported, listing, plain_values
from svmqp.support.threads import numerical_work
from svmqp.terms.instance import Instance

BYTES_PER_ENTRY = 56.0  # K, the tableau, four blocks while it is made, and the exchanges
UNWEIGHTED = ("gram", "features", "diagonal")  # what an instance caches that no weight changes
METHODS = {
    "unchanged": "the full fit is optimal without the row",
    "updated": "from the full fit, on one factorisation",
    "refitted": "by a warm-started solve",
}


def leave_one_out(solution: Solution, *, progress: bool | None = None) -> LeaveOneOut:
    """What n refits would give, each without one row and judged on that row.

    class_weight="balanced" is worked out on the rows of each fit. Every fit passes the check
    of `solve`, at the solution's `tol`.

    progress: None shows a bar on long runs in a terminal or notebook.
    """
    require_optimum(solution, "leave_one_out")
    data, fits = solution.evaluation.instance, _Fits(solution)
    decision, predictions, methods = np.empty(data.n), [], []
    with Progress(progress, "rows", data.n) as bar, numerical_work():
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
        from svmqp.sensitivity.tableau import Tableau

        return Tableau(self.full.evaluation)

    def without(self, row: int) -> tuple[Solution, str]:
        """The verified optimum, and how it was found."""
        data, tol = _without(self.data, row), self.full.tol
        if not self.data.included[row] or self._is_unchanged(data):
            return self.full, "unchanged"
        formulation = cast(MachineFormulation, self.full.formulation).on(data)
        for answer in self.tableau.attempts(data) if self.has_memory else ():
            if (fit := Solution(TermsAnswer(formulation, answer), tol)).status == "optimal":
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


class LeaveOneOut(Reported):
    """Each row as the fit without it sees it. Arrays are read-only and run over the user's rows."""

    def __init__(
        self,
        solution: Solution,
        decision: Vector,
        predictions: Sequence[Any],
        methods: NDArray[np.str_],
        had_memory: bool,
    ) -> None:
        self.solution = solution
        self.decision = read_only(decision)
        """The decision value at xᵢ of the fit without row i."""
        self.methods = read_only(methods)
        """How each fit was found: "unchanged", "updated" or "refitted"."""
        self._data, self._had_memory = solution.evaluation.instance, had_memory
        self._degenerate = [row for row, found in enumerate(predictions) if found is None]
        self._predictions = np.zeros(0) if self._degenerate else np.concatenate(predictions)

    @property
    def refits(self) -> int:
        """How many fits took a solve of their own."""
        return int((self.methods == "refitted").sum())

    @property
    def predictions(self) -> NDArray[Any]:
        """What the fit without row i predicts for xᵢ."""
        if self._degenerate:
            raise NotApplicableError(
                f"Without any one of the rows {listing(self._degenerate)}, {self._data.machine!r} "
                "has w = 0 and ρ = 0, so it predicts nothing. A larger nu or another kernel may "
                "give a classifier."
            )
        return read_only(self._predictions)

    @property
    def measure(self) -> str:
        """What `error` is."""
        if self._data.classes is not None:
            return "misclassification rate"
        is_detector = isinstance(self._data.machine, Detector)
        return "share of novelties" if is_detector else "mean squared error"

    @property
    def losses(self) -> Vector:
        """Each row's squared error; or 1 for a wrong label or a novelty, and otherwise 0."""
        data = self._data
        if self.measure == "mean squared error":
            return read_only((self.predictions - data.y) ** 2)
        truth = data.targets
        return read_only(1.0 * (self.predictions != truth))

    @property
    def error(self) -> float:
        """The mean of `losses`, under the fit's own weights: sample weight × class weight."""
        rows = self._data.included
        return float(np.average(self.losses[rows], weights=self._data.weights[rows]))

    def to_frame(self) -> Any:
        """A DataFrame with one row per sample, under the index that X had."""
        import pandas as pd

        data = self._data
        columns = data.task.columns(self.decision, data.y, data.classes)
        if not self._degenerate:
            columns |= {"prediction": self.predictions, "loss": self.losses}
        columns |= {
            "full_decision": self.solution.decision_values,
            "weight": data.weights,
            "method": self.methods,
        }
        return pd.DataFrame(columns, index=data.index)

    def to_dict(self) -> dict[str, Any]:
        """The attributes that apply, as plain Python values."""
        names = "measure", "error", "refits", "decision", "predictions", "losses", "methods"
        return plain_values({name: getattr(self, name) for name in names if hasattr(self, name)})

    def _report(self) -> Report:
        if self._degenerate:
            error = f"none: w = 0 and ρ = 0 without any one of the rows {listing(self._degenerate)}"
        else:
            error = f"{self.error:.6g}"
        fits = [
            (method, f"{count:,}: {meaning}")
            for method, meaning in METHODS.items()
            if (count := int((self.methods == method).sum())) or method == "refitted"
        ]
        if self.refits and not self._had_memory:
            fits.append(("memory", "the factorisation would pass memory_limit; raise it for speed"))
        lines = [("problem", repr(self.solution.formulation)), (self.measure, error)]
        return Report(
            f"Leave-one-out on {self._data.n:,} rows",
            {"": lines, f"Fits, each verified at tol={self.solution.tol:g}": fits},
        )
